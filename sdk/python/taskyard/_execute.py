"""One call of a function, from its attempts' payloads to their outcomes, wherever it runs."""

from __future__ import annotations

import asyncio
import contextlib
import traceback
from collections.abc import Sequence
from typing import Any

from . import _capture, _tracing
from ._context import Context, Running, Spawn
from ._errors import InvalidArgument, Permanent, Snooze, Stopped
from ._task import Definition

Outcome = tuple[str, ...]
"""A request that ends an attempt."""


class Job:
    """One attempt, or the several of a batch."""

    __slots__ = ("_arguments", "_definition", "_places", "_traceparent", "contexts", "outcomes")

    def __init__(
        self,
        definition: Definition,
        contexts: list[Context],
        payloads: Sequence[str],
        traceparent: str,
    ) -> None:
        self._definition, self._traceparent = definition, traceparent
        self.outcomes: list[Outcome] = [()] * len(contexts)
        self._arguments: list[Any] = []
        self._places: list[int] = []
        for place, payload in enumerate(payloads):
            if payload == "null" and not definition.batch:
                payload = "{}"
            try:
                self._arguments.append(definition.arguments.decode(payload))
                self._places.append(place)
            except InvalidArgument as error:
                self.outcomes[place] = ("failure", str(error), "permanent")
            except Exception as error:
                self.outcomes[place] = _failure(error, contexts[place])
        self.contexts = [contexts[place] for place in self._places]
        """Of the attempts whose payloads fit."""

    def run(self, guard: contextlib.AbstractContextManager[None] | None = None) -> list[Outcome]:
        """`guard` surrounds the function alone."""
        if self.contexts:
            token = Running.here.set(self.contexts)
            try:
                with _tracing.span(self._definition.name, self._traceparent), guard or _NO_GUARD:
                    returned = self._call()
                self._succeed(returned)
            except BaseException as error:
                self._fail(error)
            finally:
                Running.here.reset(token)
        return self.outcomes

    async def run_async(self) -> list[Outcome]:
        if self.contexts:
            Running.here.set(self.contexts)
            try:
                with _tracing.span(self._definition.name, self._traceparent):
                    returned = await self._call()
                self._succeed(returned)
            except BaseException as error:
                self._fail(error)
        return self.outcomes

    def _call(self) -> Any:
        _capture.install()
        if self._definition.batch:
            return self._definition.function(list(self._arguments))
        return self._definition.function(**self._arguments[0])

    def _succeed(self, returned: Any) -> None:
        count = len(self._places)
        if not self._definition.batch:
            returned = [returned]
        elif returned is None:
            returned = [None] * count
        elif not isinstance(returned, list | tuple) or len(returned) != count:
            raise TypeError(f"a batch of {count} must return None, or a list of {count} results")
        for place, context, value in zip(self._places, self.contexts, returned, strict=True):
            self.outcomes[place] = self._outcome(value, context)

    def _outcome(self, value: Any, context: Context) -> Outcome:
        if isinstance(value, Spawn):
            return ("spawn", *value.children)
        if isinstance(value, BaseException) and self._definition.batch:
            return _failure(value, context)
        try:
            return ("result", self._definition.result.encode(value))
        except InvalidArgument as error:
            return ("failure", str(error), "permanent")

    def _fail(self, error: BaseException) -> None:
        for place, context in zip(self._places, self.contexts, strict=True):
            self.outcomes[place] = _failure(error, context)


_NO_GUARD = contextlib.nullcontext()


def _failure(error: BaseException, context: Context) -> Outcome:
    if isinstance(error, Snooze):
        return ("snooze", repr(error.seconds), "similar" if error.hold_similar else "")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    context._link.tell("log", "".join(traceback.format_exception(type(error), error, frames)))
    if isinstance(error, Stopped | asyncio.CancelledError):
        # After a stop, the worker reports that in place of this.
        return ("failure", "the function was cancelled from within", "")
    if type(error) is Permanent:
        return ("failure", str(error), "permanent")
    return ("failure", describe(error), "permanent" if isinstance(error, Permanent) else "")


def describe(error: BaseException) -> str:
    """Its type and message, as the last line of a traceback has them."""
    kind = type(error)
    is_plain = kind.__module__ in ("builtins", "__main__", "__taskyard_main__")
    name = kind.__qualname__ if is_plain else f"{kind.__module__}.{kind.__qualname__}"
    try:
        message = str(error)
    except Exception:
        message = "<its message cannot be shown>"
    return f"{name}: {message}" if message else name
