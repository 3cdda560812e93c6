"""Following and controlling one task."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from . import _wire
from ._calls import Operation, both, iterate, iterate_async, wait
from ._codec import codec
from ._model import Link, TaskInfo, read_link, read_task, result_text
from ._native import Feed
from ._service import Service, parse_task
from ._wire import Duration, Message

R_co = TypeVar("R_co", covariant=True)


class Format:
    """How the payloads and results of a kind are written. This one takes any JSON."""

    def encode(self, arguments: Any) -> str:
        return codec(Any, "invalid payload").encode(arguments)

    def decode_result(self, text: str) -> Any:
        return json.loads(text)


class Handle(Generic[R_co]):
    """A task that has been submitted. Each method that calls the server has an `_async` twin."""

    __slots__ = ("_format", "_service", "duplicate", "id")

    def __init__(self, service: Service, format: Format, id: str, duplicate: bool = False) -> None:
        self._service, self._format = service, format
        self.id = id
        self.duplicate = duplicate
        """No task was made, since its id or its unique key named this earlier one."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def wait(self, timeout: Duration | None = None) -> TaskInfo:
        """Waits for any final state. After a `TimeoutError` the task carries on."""
        call = self._service.start("Wait", {"id": self.id})
        try:
            return parse_task(call.wait(_seconds(timeout)))
        except TimeoutError:
            raise self._late(timeout) from None

    async def wait_async(self, timeout: Duration | None = None) -> TaskInfo:
        call = self._service.start("Wait", {"id": self.id})
        try:
            return parse_task(await asyncio.wait_for(wait(call), _seconds(timeout)))
        except asyncio.TimeoutError:
            raise self._late(timeout) from None

    def _late(self, timeout: Duration | None) -> TimeoutError:
        return TimeoutError(f"task {self.id} has not finished after {_seconds(timeout):g} s")

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the function's return value, or raises `TaskFailed`."""
        result: R_co = self._format.decode_result(result_text(self.wait(timeout)))
        return result

    async def result_async(self, timeout: Duration | None = None) -> R_co:
        result: R_co = self._format.decode_result(result_text(await self.wait_async(timeout)))
        return result

    def watch(self) -> Iterator[TaskInfo]:
        """The task now, and whenever it changes, up to a final state. It resumes after a break."""
        return iterate(self._service.stream("Watch", {"id": self.id}), parse_task)

    def watch_async(self) -> AsyncIterator[TaskInfo]:
        return iterate_async(self._service.stream("Watch", {"id": self.id}), parse_task)

    def logs(self, *, attempt: int = 0, follow: bool = False) -> Iterator[str]:
        """The log of one attempt, by default the latest, in pieces."""
        return iterate(self._log(attempt, follow), _log_text)

    def logs_async(self, *, attempt: int = 0, follow: bool = False) -> AsyncIterator[str]:
        return iterate_async(self._log(attempt, follow), _log_text)

    def _log(self, attempt: int, follow: bool) -> Feed[str]:
        request = {"id": self.id, "attempt": attempt, "follow": follow}
        return self._service.stream("ReadLog", request)

    def chunks(self, name: str) -> Iterator[bytes]:
        """A result file in pieces. It ends in an error unless the whole matches its SHA-256."""
        return iterate(self._service.connection.download(self.id, name), bytes)

    def chunks_async(self, name: str) -> AsyncIterator[bytes]:
        return iterate_async(self._service.connection.download(self.id, name), bytes)

    def _download(self, name: str, to: str | os.PathLike[str] | IO[bytes]) -> Operation[None]:
        """Writes a result file to an open file, or to a path, where it appears only once whole."""
        if not isinstance(to, str | os.PathLike):
            return (yield from self._copy(name, to.write))
        path = Path(to, Path(name).name) if os.path.isdir(to) else Path(to)
        partial = path.with_name(f".{secrets.token_hex(8)}.part")
        try:
            with partial.open("xb") as file:
                yield from self._copy(name, file.write)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _copy(self, name: str, write: Callable[[bytes], object]) -> Operation[None]:
        feed = self._service.connection.download(self.id, name)
        while (chunk := (yield feed.next())) is not None:
            write(chunk)

    def _task(self, method: str, request: Message) -> Operation[TaskInfo]:
        return read_task(
            (yield from self._service.call(method, {"id": self.id, **request}))["task"]
        )

    def _payload(self, arguments: Any) -> Message:
        return {} if arguments is None else {"payload": payload(self._format.encode(arguments))}

    def _info(self) -> Operation[TaskInfo]:
        """The task as it is now, with its payload and result."""
        return self._task("Get", {})

    def _cancel(self) -> Operation[TaskInfo]:
        """Cancels it and its children. A running task stays so until its function has stopped."""
        return self._task("Cancel", {})

    def _retry(self, arguments: Mapping[str, Any] | None = None) -> Operation[TaskInfo]:
        """Reopens a task that failed or was cancelled, with other arguments if they are given."""
        return self._task("Retry", self._payload(arguments))

    def _release(self, arguments: Any = None) -> Operation[TaskInfo]:
        """Lets a held task start, with other arguments if they are given."""
        return self._task("Release", self._payload(arguments))

    def _update(
        self,
        *,
        priority: int | None = None,
        run_time: datetime | None = None,
        delay: Duration | None = None,
    ) -> Operation[TaskInfo]:
        """Changes a task that has yet to run. A `delay` of 0 also ends a backoff."""
        return self._task("Update", changes(priority, run_time, delay))

    def _delete(self) -> Operation[None]:
        """Removes a finished task with its children, logs and files."""
        yield from self._service.call("Delete", {"id": self.id})

    def _share(self, ttl: Duration | None = None, *, may_release: bool = False) -> Operation[Link]:
        """Makes a link that shows the task to an end user, by default for an hour."""
        return share(self._service, {"id": self.id, "may_release": may_release}, ttl)

    download, download_async = both(_download)
    info, info_async = both(_info)
    cancel, cancel_async = both(_cancel)
    retry, retry_async = both(_retry)
    release, release_async = both(_release)
    update, update_async = both(_update)
    delete, delete_async = both(_delete)
    share, share_async = both(_share)


class Group(Handle[None], Generic[R_co]):
    """A parent that finishes once all its children have. Its progress counts them."""

    __slots__ = ("children",)

    def __init__(self, service: Service, id: str, children: list[Handle[R_co]]) -> None:
        super().__init__(service, Format(), id)
        self.children = children

    def results(self, timeout: Duration | None = None) -> list[R_co]:
        """Waits for them all, and gives their results in order, or the first one's `TaskFailed`."""
        self.wait(timeout)
        return [child.result() for child in self.children]

    async def results_async(self, timeout: Duration | None = None) -> list[R_co]:
        await self.wait_async(timeout)
        return [await child.result_async() for child in self.children]


def payload(text: str) -> Message:
    return {"text": text, "content_type": "application/json"}


def changes(priority: int | None, run_time: datetime | None, delay: Duration | None) -> Message:
    def after(delay: Duration) -> str:
        return _wire.timestamp(datetime.now(timezone.utc) + timedelta(seconds=_wire.seconds(delay)))

    fields: dict[str, _wire.Field] = {
        "priority": ("priority", _wire.priority),
        "delay": ("run_time", after),
        "run_time": ("run_time", _wire.timestamp),
    }
    return _wire.message({"priority": priority, "delay": delay, "run_time": run_time}, fields)


def share(service: Service, request: Message, ttl: Duration | None) -> Operation[Link]:
    request = request | _wire.message({"ttl": ttl}, {"ttl": ("ttl", _wire.duration)})
    return read_link(service.connection.origin(), (yield from service.call("Share", request)))


def _seconds(timeout: Duration | None) -> float | None:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else timeout


def _log_text(reply: str) -> str:
    text: str = json.loads(reply).get("text", "")
    return text
