"""What a function can see and do while it runs as a task."""

from __future__ import annotations

import asyncio
import functools
import itertools
import json
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, overload

from . import _native
from ._calls import wait
from ._codec import codec
from ._errors import InvalidArgument, Permanent
from ._handle import Format, Handle
from ._model import File, TaskInfo, read_file, read_task
from ._options import HasId, id_of
from ._service import Service, parse_task
from ._spec import Spec, messages

T = TypeVar("T")

_passes = itertools.count()


class Link(Protocol):
    """The way to an attempt, whose requests are in `src/attempt.rs`."""

    def tell(self, *request: str | bytes) -> None: ...
    def ask(self, *request: str | bytes) -> str: ...


@dataclass(frozen=True)
class Spawn:
    """What `Context.spawn` gives, for the function to return."""

    children: tuple[str, ...]


class Context:
    """One attempt at a task. `taskyard.current()` gives it."""

    def __init__(self, link: Link, service: Service) -> None:
        self._link, self._service = link, service

    @functools.cached_property
    def _facts(self) -> Any:
        return json.loads(self._link.ask("describe"))

    async def _ask_async(self, *request: str | bytes) -> str:
        if isinstance(self._link, _native.Attempt):
            return await wait(self._link.call(*request))
        return await asyncio.to_thread(self._link.ask, *request)

    @property
    def id(self) -> str:
        """The task's id, which is the same for each attempt."""
        return str(self._facts["id"])

    @property
    def attempt(self) -> int:
        """The attempt's number, from 1."""
        return int(self._facts["attempt"])

    @property
    def spawns(self) -> int:
        """How many earlier attempts ended with a `spawn`."""
        return int(self._facts["spawns"])

    @property
    def kind(self) -> str:
        return str(self._facts["kind"])

    @property
    def queue(self) -> str:
        return str(self._facts["queue"])

    @property
    def key(self) -> str:
        return str(self._facts["key"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._facts["labels"])

    @property
    def depends_on(self) -> list[str]:
        return list(self._facts["depends_on"])

    @property
    def traceparent(self) -> str:
        """The W3C trace context of whoever submitted it. Empty if there was none."""
        return str(self._facts["traceparent"])

    @property
    def stop_reason(self) -> str | None:
        """`cancelled`, `timed_out`, `interrupted` or `worker_lost`, once it is to stop."""
        return self._link.ask("stop_reason") or None

    @property
    def stopping(self) -> bool:
        """Whether it is to stop. A function on a thread must look, since nothing interrupts it."""
        return self.stop_reason is not None

    def progress(self, done: int, total: int = 0, message: str = "") -> None:
        """Says how far it is. `total` is zero when unknown. It is cheap enough for every row."""
        done, total = (min(max(int(number), 0), 2**63 - 1) for number in (done, total))
        self._link.tell("progress", str(done), str(total), str(message))

    def log(self, line: object) -> None:
        """Adds a line to this task's log alone."""
        self._link.tell("log", f"{line}\n")

    def checkpoint(self, state: object) -> None:
        """Leaves up to 64 KiB of JSON for the next attempt to `resume` from."""
        try:
            self._link.ask("checkpoint", codec(Any, "invalid checkpoint").encode(state))
        except InvalidArgument as error:
            raise Permanent(str(error)) from None

    @overload
    def resume(self) -> Any: ...
    @overload
    def resume(self, type: type[T]) -> T | None: ...
    def resume(self, type: Any = Any) -> Any:
        """The checkpoint that an earlier attempt left, as `type` if that is given, or None."""
        text = self._facts["checkpoint"]
        return None if text is None else codec(type, "invalid checkpoint").decode(text)

    def upload(self, path: str | os.PathLike[str], name: str | None = None) -> File:
        """Adds a file on disk to the task's result files, by default under its own name."""
        return _file(self._link.ask(*_upload(path, name)))

    async def upload_async(self, path: str | os.PathLike[str], name: str | None = None) -> File:
        return _file(await self._ask_async(*_upload(path, name)))

    def upload_bytes(self, name: str, data: bytes) -> File:
        """Adds `data` as the result file `name`."""
        return _file(self._link.ask("upload", name, data))

    async def upload_bytes_async(self, name: str, data: bytes) -> File:
        return _file(await self._ask_async("upload", name, data))

    def dependency(self, id: str) -> TaskInfo:
        """A task that this one waited for, by its id, or its name in a spawn or a schedule."""
        return parse_task(self._link.ask("dependency", id))

    async def dependency_async(self, id: str) -> TaskInfo:
        return parse_task(await self._ask_async("dependency", id))

    def dependencies(self) -> list[TaskInfo]:
        """All the tasks that it waited for, in the order of `depends_on`."""
        return [self.dependency(id) for id in self.depends_on]

    async def dependencies_async(self) -> list[TaskInfo]:
        return [await self.dependency_async(id) for id in self.depends_on]

    def children(self) -> Iterator[TaskInfo]:
        """Its children with their results, newest first. After a spawn, only the latest round."""
        name = str(next(_passes))
        while page := json.loads(self._link.ask("children", name)):
            yield from map(read_task, page)

    async def children_async(self) -> AsyncIterator[TaskInfo]:
        name = str(next(_passes))
        while page := json.loads(await self._ask_async("children", name)):
            for child in page:
                yield read_task(child)

    def handle(self, task: str | HasId) -> Handle[Any]:
        """The handle of a dependency or a child, with which to download its files."""
        return Handle(self._service, Format(), id_of(task))

    def spawn(self, *children: Spec[Any] | Iterable[Spec[Any]]) -> Spawn:
        """Ends the attempt by giving the task children, as in `return task.spawn(specs)`.

        The task waits for them, and then runs again with `spawns` one higher and its checkpoint.
        """
        specs = [it for each in children for it in ([each] if isinstance(each, Spec) else each)]
        return Spawn(tuple(json.dumps(message) for message in messages(specs)))


def _upload(path: str | os.PathLike[str], name: str | None) -> tuple[str, str, bytes]:
    return "upload_file", name or os.path.basename(path), os.fsencode(os.path.abspath(path))


def _file(reply: str) -> File:
    return read_file(json.loads(reply))


class Running:
    """The attempts that the calling code is part of: one, or a batch."""

    here: ContextVar[list[Context] | None] = ContextVar("taskyard", default=None)
    in_process: list[Context] | None = None
    """Set in a pool's process, where any thread works for the one task."""

    @classmethod
    def get(cls) -> list[Context] | None:
        return cls.here.get() or cls.in_process


def current() -> Context:
    """The attempt that the calling function is running."""
    contexts = current_batch()
    if len(contexts) > 1:
        raise RuntimeError("a batch runs several tasks; use taskyard.current_batch()")
    return contexts[0]


def current_batch() -> list[Context]:
    """The attempts of the calling batch function, in the order of its items."""
    contexts = Running.get()
    if contexts is None:
        raise RuntimeError("no task is running here; submit the function rather than call it")
    return list(contexts)
