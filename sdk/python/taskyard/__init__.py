"""Durable background tasks. `App` is the place to start."""

from pkgutil import extend_path

from ._app import App
from ._context import Context, Spawn, current, current_batch
from ._errors import (
    AlreadyExists,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    Permanent,
    PermissionDenied,
    QueueFull,
    Snooze,
    Stopped,
    TaskCancelled,
    TaskFailed,
    Unauthenticated,
    Unavailable,
)
from ._handle import Group, Handle
from ._model import Attempt, Counts, Failure, File, Link, Progress, State, TaskInfo
from ._native import VERSION as __version__
from ._options import Filter, Options, Unique
from ._queues import Key, Queue, Rate
from ._schedules import Schedule
from ._spec import Spec
from ._task import AsyncTask, Kind, Task
from ._tasks import Summary
from ._worker import Worker

# So that stubs which were generated into a `taskyard/v1` elsewhere on the path still import.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "AlreadyExists",
    "App",
    "AsyncTask",
    "Attempt",
    "Context",
    "Counts",
    "Error",
    "FailedPrecondition",
    "Failure",
    "File",
    "Filter",
    "Group",
    "Handle",
    "InvalidArgument",
    "Key",
    "Kind",
    "Link",
    "NotFound",
    "Options",
    "Permanent",
    "PermissionDenied",
    "Progress",
    "Queue",
    "QueueFull",
    "Rate",
    "Schedule",
    "Snooze",
    "Spawn",
    "Spec",
    "State",
    "Stopped",
    "Summary",
    "Task",
    "TaskCancelled",
    "TaskFailed",
    "TaskInfo",
    "Unauthenticated",
    "Unavailable",
    "Unique",
    "Worker",
    "__version__",
    "current",
    "current_batch",
]
