"""Kinds of task: how they are submitted, and the functions that run them."""

from __future__ import annotations

import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, ParamSpec, TypeVar

from typing_extensions import Unpack

from . import _tracing
from ._calls import Operation, run, run_async, wait
from ._codec import Codec, Parameters, hints
from ._context import Spawn
from ._errors import InvalidArgument
from ._handle import Format, Handle
from ._options import Options
from ._spec import Shape, Spec, submit_many

P = ParamSpec("P")
R = TypeVar("R")

Mode = Literal["process", "thread", "async"]


@dataclass(frozen=True)
class Batch:
    max_tasks: int
    max_wait: float


class Arguments(Format):
    """The format of a kind whose payload is any JSON object of named arguments, or one value."""

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if len(args) + bool(kwargs) > 1:
            raise InvalidArgument("give either one payload, or arguments by name")
        return args[0] if args else kwargs


class Definition(Arguments):
    """A function that runs a kind, whose annotations are that kind's format."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        defaults: Mapping[str, Any],
        slots: int | None,
        thread: bool,
        batch: Batch | None,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidArgument(f"{name}: a task must return its result, and not yield it")
        self.name, self.function, self.defaults = name, function, defaults
        self.slots, self.batch = slots, batch
        plain: Mode = "thread" if thread else "process"
        self.mode: Mode = "async" if inspect.iscoroutinefunction(function) else plain
        self._parameters = None if batch else Parameters(function, name)

    @functools.cached_property
    def arguments(self) -> Codec:
        if self._parameters:
            return self._parameters.codec
        first = next(iter(inspect.signature(self.function).parameters), "")
        item = _item(hints(self.function).get(first, Any))
        return Codec(item, f"invalid item for {self.name}")

    @functools.cached_property
    def result(self) -> Codec:
        returned = _without(hints(self.function).get("return", Any), (Spawn,))
        if self.batch and returned is not type(None):
            returned = _without(_item(returned), (Spawn, BaseException))
        return Codec(returned, f"invalid result of {self.name}")

    def prepare(self) -> tuple[Codec, Codec]:
        """Refuses annotations that JSON cannot carry, before any task has to find that out."""
        return self.arguments, self.result

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self._parameters:
            return self._parameters.bind(args, kwargs)
        return super().bind(args, kwargs)

    def encode(self, arguments: Any) -> str:
        return self.arguments.encode(arguments)

    def decode_result(self, text: str) -> Any:
        return self.result.decode(text)


def _item(annotation: Any) -> Any:
    """`T`, given `list[T]`."""
    arguments = typing.get_args(annotation)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return arguments[0] if arguments and not is_union else Any


def _without(annotation: Any, endings: tuple[type, ...]) -> Any:
    """A union, less what a function returns in place of a result."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    left = [
        it
        for it in members
        if it not in (typing.NoReturn, getattr(typing, "Never", None))
        and (typing.get_origin(it) or not (isinstance(it, type) and issubclass(it, endings)))
    ]
    return functools.reduce(operator.or_, left) if left else Any


class Kind(Generic[P, R]):
    """Submits tasks of one kind."""

    def __init__(self, shape: Shape, format: Arguments) -> None:
        self._shape, self._format = shape, format
        self._is_alone = not shape.relatives()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def name(self) -> str:
        name: str = self._shape.message["kind"]
        return name

    def options(self, **options: Unpack[Options]) -> Kind[P, R]:
        """The same kind, with these options for the tasks that it submits."""
        return Kind(self._shape.with_options(options), self._format)

    def spec(self, /, *args: P.args, **kwargs: P.kwargs) -> Spec[R]:
        """A task that is not yet submitted, for a graph, a group, a spawn or a schedule."""
        return Spec(self._shape, self._format.encode(self._format.bind(args, kwargs)))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Checks the arguments, and returns once the task is stored."""
        return self.spec(*args, **kwargs).submit()

    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        if not self._is_alone:
            return await self.spec(*args, **kwargs).submit_async()
        # A fast path that does what `spec(...).submit_async()` would.
        format, service = self._format, self._shape.service
        text = format.encode(format.bind(args, kwargs))
        call = service.connection.submit(self._shape.template, text, _tracing.traceparent())
        return Handle(service, format, *await wait(call))

    def submit_many(self, arguments: Iterable[Any]) -> list[Handle[R]]:
        """Submits a task for each mapping of arguments, in order, waiting while the queue is full.

        It stops soon after one is refused, and the error's `submitted` has those that were stored.
        """
        return run(self._submit_many(arguments))

    async def submit_many_async(self, arguments: Iterable[Any]) -> list[Handle[R]]:
        return await run_async(self._submit_many(arguments))

    def _submit_many(self, arguments: Iterable[Any]) -> Operation[list[Handle[R]]]:
        shape, encode = self._shape, self._format.encode
        return submit_many(shape.service, ((shape, encode(each)) for each in arguments))

    def handle(self, id: str) -> Handle[R]:
        """The handle of a task of this kind that was submitted earlier."""
        return Handle(self._shape.service, self._format, id)


class _Decorated(Kind[P, R]):
    def __init__(self, shape: Shape, definition: Definition) -> None:
        super().__init__(shape, definition)
        self.function = definition.function
        functools.update_wrapper(typing.cast(Any, self), definition.function, updated=())


class Task(_Decorated[P, R]):
    """A plain function that `App.task` has decorated. Calling it runs it here and now."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result


class AsyncTask(_Decorated[P, R]):
    """An `async def` that `App.task` has decorated. Awaiting a call runs it here and now."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        call: Coroutine[Any, Any, R] = self.function(*args, **kwargs)
        return call
