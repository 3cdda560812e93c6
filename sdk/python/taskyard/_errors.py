"""What calls raise, and what a task raises to end its attempt."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any


class Error(Exception):
    """A call failed."""

    reason: str = ""
    """The service's reason, such as `QUEUE_FULL` or `ID_TAKEN`. Empty if it gave none."""
    retry_after: float | None = None
    """In how many seconds the service suggests trying again."""
    submitted: Sequence[Any] = ()
    """From `submit_many`: the handles of the tasks that were stored all the same."""


class InvalidArgument(Error, TypeError, ValueError):
    """An argument or option does not fit. The message names it."""


class NotFound(Error):
    """There is no such task, queue, schedule or file."""


class AlreadyExists(Error):
    """Another task has that id."""


class PermissionDenied(Error):
    """The token may not do that."""


class QueueFull(Error):
    """The queue or the key is at its capacity."""


class FailedPrecondition(Error):
    """The present state forbids it, as when deleting a task that is running."""


class Unavailable(Error):
    """The service could not be reached for as long as `retry_for`."""


class Unauthenticated(Error):
    """The token is missing or wrong."""


class TaskFailed(Error):
    """The task ended with no result. Its `reason` is the failure's, such as `TIMED_OUT`."""

    task: Any = None
    """Its last `TaskInfo`."""


class TaskCancelled(TaskFailed):
    """The task was cancelled."""


_BY_CODE: dict[int, type[Error]] = {
    3: InvalidArgument,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    8: QueueFull,
    9: FailedPrecondition,
    14: Unavailable,
    16: Unauthenticated,
}


def from_status(
    message: str, code: int, reason: str, retry_after: float | None = None
) -> Exception:
    """The exception for a gRPC status code. The Rust part calls this."""
    if reason == "PERMANENT":
        return Permanent(message)
    error = _BY_CODE.get(code, Error)(message)
    error.reason, error.retry_after = reason, retry_after
    return error


class Permanent(Exception):
    """Raise this to fail the task at once, because trying again cannot help."""


class Snooze(Exception):
    """Raise this to run the task again after `delay`, without counting a failure.

    With `hold_similar`, no task of the same queue, kind and key starts until then either.
    """

    def __init__(self, delay: float | timedelta, *, hold_similar: bool = False) -> None:
        super().__init__(delay)
        self.seconds = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
        self.hold_similar = hold_similar


class Stopped(BaseException):
    """Raised inside a plain function whose attempt is to stop, so that it can clean up."""


# So that tracebacks and failures show their public names.
for _class in (Error, *Error.__subclasses__(), TaskCancelled, Permanent, Snooze, Stopped):
    _class.__module__ = "taskyard"
