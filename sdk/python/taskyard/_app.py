"""The app: a set of functions, and the server that they are submitted to."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypedDict, TypeVar, overload

from typing_extensions import Unpack

from . import _wire
from ._calls import Operation, both, run, run_async
from ._context import Spawn
from ._errors import InvalidArgument
from ._handle import Format, Group, Handle
from ._options import DEFAULTS, Defaults, Options
from ._queues import Queues
from ._registry import Registry
from ._schedules import Schedules
from ._service import Service
from ._spec import Shape, Spec, submit_graph, submit_group, submit_many
from ._task import Arguments, AsyncTask, Batch, Definition, Kind, Task
from ._tasks import Tasks
from ._wire import Duration
from ._worker import Settings, Worker

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[[], object])


class ConnectionSettings(TypedDict, total=False):
    token: str | None
    tls_ca: str | os.PathLike[str] | None
    tls_cert: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None
    retry_for: Duration | None
    """How long a call keeps trying while the server is away. Default 30 s."""


class TaskSettings(Defaults, total=False):
    name: str
    """The kind, in place of the function's name."""
    slots: int
    """The most that run at once on one worker."""
    thread: bool
    """Runs a plain function on a thread of the worker, and not in a process."""


_CONNECTION: dict[str, _wire.Field] = {
    **{name: (name, _wire.text) for name in ("server", "token")},
    **{name: (name, os.path.abspath) for name in ("tls_ca", "tls_cert", "tls_key")},
    "retry_for": ("retry_for", _wire.seconds),
}


_BATCH: dict[str, _wire.Field] = {
    "max_tasks": ("max_tasks", _wire.slots),
    "max_wait": ("max_wait", _wire.seconds),
}
_TASK: dict[str, _wire.Field] = {
    **DEFAULTS,
    "name": ("name", _wire.text),
    "slots": ("slots", _wire.slots),
    "thread": ("thread", _wire.flag),
}


class _Decorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R | Spawn]], /
    ) -> AsyncTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R | Spawn], /) -> Task[P, R]: ...


_Results = Sequence[R | Spawn | Exception]


class _BatchDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[list[T]], Coroutine[Any, Any, None] | None], /
    ) -> Kind[[T], None]: ...
    @overload
    def __call__(
        self, function: Callable[[list[T]], Coroutine[Any, Any, _Results[R]] | _Results[R]], /
    ) -> Kind[[T], R]: ...


class App:
    """Whatever is not given comes from `TASKYARD_SERVER`, `TASKYARD_TOKEN` and `TASKYARD_TLS_*`.

    Nothing connects until the first call. It may be used from any thread or loop, and after `fork`.
    """

    def __init__(self, server: str | None = None, **settings: Unpack[ConnectionSettings]) -> None:
        self._service = Service()
        self._registry = Registry(self._service)
        self.tasks = Tasks(self._service)
        self.queues = Queues(self._service)
        self.schedules = Schedules(self._service)
        self.connect(server, **settings)

    def connect(self, server: str | None = None, **settings: Unpack[ConnectionSettings]) -> None:
        """Points the app, and all its tasks and handles, at another server."""
        self._service.configure(_wire.message({"server": server, **settings}, _CONNECTION))

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, R | Spawn]], /
    ) -> AsyncTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R | Spawn], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **settings: Unpack[TaskSettings]) -> _Decorator: ...
    def task(self, function: Any = None, /, **settings: Any) -> Any:
        """Makes a function a kind of task. Its settings hold for every caller of that kind."""

        def decorate(function: Callable[..., Any]) -> Any:
            shape, definition = self._define(function, settings, None)
            return (AsyncTask if definition.mode == "async" else Task)(shape, definition)

        return decorate if function is None else decorate(function)

    def batch(
        self, *, max_tasks: int = 100, max_wait: Duration = 0.05, **settings: Unpack[TaskSettings]
    ) -> _BatchDecorator:
        """Makes a kind whose tasks are single items, of a function that takes a list of them.

        It returns None, or a list with each item's result or exception.
        """
        batch = Batch(**_wire.message({"max_tasks": max_tasks, "max_wait": max_wait}, _BATCH))

        def decorate(function: Callable[..., Any]) -> Any:
            return Kind(*self._define(function, settings, batch))

        return decorate

    def _define(
        self, function: Callable[..., Any], settings: Mapping[str, Any], batch: Batch | None
    ) -> tuple[Shape, Definition]:
        if not callable(function):
            raise InvalidArgument(f"expected a function, not {function!r}; name a kind with name=")
        defaults = _wire.message(settings, _TASK)
        name = defaults.pop("name", None) or function.__name__
        slots, thread = defaults.pop("slots", None), defaults.pop("thread", False)
        definition = Definition(
            name, function, defaults=defaults, slots=slots, thread=thread, batch=batch
        )
        base = {"kind": name, "defaults": defaults or None}
        shape = Shape(self._service, definition, base, {})
        self._registry.add(definition)
        return shape, definition

    def on_start(self, function: F) -> F:
        """Has a function called once in each process that runs tasks, before the first of them."""
        self._registry.on_start.append(function)
        return function

    def worker(self, **settings: Unpack[Settings]) -> Worker:
        """A worker for this app's functions, which has yet to start."""
        return Worker(self._registry, settings)

    def kind(self, name: str) -> Kind[..., Any]:
        """A kind that another program runs. It takes arguments by name, or one JSON value."""
        format = Arguments()
        return Kind(Shape(self._service, format, {"kind": name}, {}), format)

    def handle(self, id: str) -> Handle[Any]:
        """The handle of any task. Its result is plain JSON values."""
        return Handle(self._service, Format(), id)

    def group(self, children: Iterable[Spec[R]], **options: Unpack[Options]) -> Group[R]:
        """Stores these tasks under one parent, all or none. The options are the parent's."""
        return Group(self._service, *run(submit_group(self._service, list(children), options)))

    async def group_async(
        self, children: Iterable[Spec[R]], **options: Unpack[Options]
    ) -> Group[R]:
        operation = submit_group(self._service, list(children), options)
        return Group(self._service, *await run_async(operation))

    def _submit_all(self, specs: Iterable[Spec[Any]]) -> Operation[list[Handle[Any]]]:
        """Stores up to 10,000 tasks, all or none. They may name each other as relatives."""
        return submit_graph(self._service, list(specs))

    def _submit_many(self, specs: Iterable[Spec[Any]]) -> Operation[list[Handle[Any]]]:
        """As a kind's `submit_many`, for tasks of any kinds and options."""
        return submit_many(self._service, ((it._shape, it._payload) for it in specs))

    submit_all, submit_all_async = both(_submit_all)
    submit_many, submit_many_async = both(_submit_many)
