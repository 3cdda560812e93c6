"""What the service says of a task."""

from __future__ import annotations

import base64
import enum
import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar, overload

from ._codec import codec
from ._errors import FailedPrecondition, TaskCancelled, TaskFailed
from ._wire import Message, read_duration, read_enum, read_timestamp

T = TypeVar("T")


class State(str, enum.Enum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    """Zero when unknown."""
    message: str


@dataclass(frozen=True)
class Failure:
    reason: str
    """Such as `error`, `crashed`, `timed_out`, `dependency_failed` or `expired`."""
    message: str
    permanent: bool


@dataclass(frozen=True)
class Attempt:
    number: int
    worker: str
    start_time: datetime | None
    end_time: datetime | None
    failure: Failure | None


@dataclass(frozen=True)
class File:
    name: str
    content_type: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Counts:
    """Tasks by state."""

    waiting: int = 0
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0


@dataclass(frozen=True)
class Link:
    """Shows tasks to an end user, until it expires."""

    url: str
    token: str
    """The same grant as a bearer token, for a page of your own."""
    expire_time: datetime | None
    release_url: str | None
    """A POST here releases the task, with the body as its payload."""


@dataclass(frozen=True)
class TaskInfo:
    """A task as it was at one moment."""

    id: str
    kind: str
    queue: str
    key: str
    title: str
    labels: dict[str, str]
    priority: int
    parent_id: str
    depends_on: list[str]
    state: State
    wait_reason: str
    """Why it is not running, such as `backoff` or `no_worker`. Otherwise empty."""
    progress: Progress
    failure: Failure | None
    attempts: list[Attempt]
    files: list[File]
    children: Counts | None
    spawns: int
    revision: int
    create_time: datetime | None
    start_time: datetime | None
    end_time: datetime | None
    next_run_time: datetime | None
    expire_time: datetime | None
    run_duration: timedelta | None
    raw_payload: bytes
    """Only `Handle.info` and a list with `full` give it."""
    raw_result: bytes
    """Left out by `app.tasks.watch`, and by a list without `full`."""

    @property
    def payload(self) -> Any:
        """The payload as plain JSON values."""
        return json.loads(self.raw_payload or "null")

    @overload
    def result(self) -> Any: ...
    @overload
    def result(self, type: type[T]) -> T: ...
    def result(self, type: Any = Any) -> Any:
        """The result, as `type` if that is given. Raises `TaskFailed` if there will be none."""
        return codec(type, "invalid result").decode(result_text(self))


def result_text(task: TaskInfo) -> str:
    """The task's result as JSON, or else the reason for its having none."""
    if task.state is State.SUCCEEDED:
        try:
            text = task.raw_result.decode() or "null"
            json.loads(text)
        except ValueError:
            # A command's output, say.
            text = json.dumps(task.raw_result.decode(errors="replace"))
        return text
    if not task.state.is_final:
        raise FailedPrecondition(f"task {task.id} is {task.state}, and has no result yet")
    failure = task.failure or Failure("cancelled", "", False)
    if task.state is State.CANCELLED:
        error: TaskFailed = TaskCancelled(f"task {task.id} was cancelled")
    else:
        error = TaskFailed(f"task {task.id} failed: {failure.message or failure.reason}")
    error.task, error.reason = task, failure.reason.upper()
    raise error


def read_counts(counts: Message) -> Counts:
    return Counts(**{state: int(count) for state, count in counts.items()})


def read_file(it: Message) -> File:
    return File(it["name"], it.get("contentType", ""), int(it.get("size", 0)), it["sha256"])


def read_link(origin: str, it: Message) -> Link:
    release = origin + it["releasePath"] if "releasePath" in it else None
    return Link(origin + it["path"], it["token"], read_timestamp(it.get("expireTime")), release)


def read_payload(it: Message) -> bytes:
    return base64.b64decode(it["data"]) if "data" in it else it.get("text", "").encode()


def _read_failure(it: Message | None) -> Failure | None:
    if it is None:
        return None
    reason = read_enum("FAILURE_REASON_", it.get("reason"))
    return Failure(reason, it.get("message", ""), it.get("permanent", False))


def _read_attempt(it: Message) -> Attempt:
    start, end = read_timestamp(it.get("startTime")), read_timestamp(it.get("endTime"))
    return Attempt(it["number"], it.get("worker", ""), start, end, _read_failure(it.get("failure")))


def read_task(it: Message) -> TaskInfo:
    spec, progress = it.get("spec", {}), it.get("progress", {})
    return TaskInfo(
        id=it["id"],
        kind=spec.get("kind", ""),
        queue=spec.get("queue", ""),
        key=spec.get("key", ""),
        title=spec.get("title", ""),
        labels=spec.get("labels", {}),
        priority=spec.get("priority", 0),
        parent_id=spec.get("parentId", ""),
        depends_on=spec.get("dependsOn", []),
        state=State(read_enum("STATE_", it["state"])),
        wait_reason=read_enum("WAIT_REASON_", it.get("waitReason")),
        progress=Progress(
            int(progress.get("done", 0)), int(progress.get("total", 0)), progress.get("message", "")
        ),
        failure=_read_failure(it.get("failure")),
        attempts=[_read_attempt(attempt) for attempt in it.get("attempts", [])],
        files=[read_file(file) for file in it.get("files", [])],
        children=read_counts(it["children"]) if "children" in it else None,
        spawns=it.get("spawns", 0),
        revision=int(it.get("revision", 0)),
        create_time=read_timestamp(it.get("createTime")),
        start_time=read_timestamp(it.get("startTime")),
        end_time=read_timestamp(it.get("endTime")),
        next_run_time=read_timestamp(it.get("nextRunTime")),
        expire_time=read_timestamp(it.get("expireTime")),
        run_duration=read_duration(it.get("runDuration")),
        raw_payload=read_payload(spec.get("payload", {})),
        raw_result=read_payload(it.get("result", {})),
    )
