"""Waits for the Rust part, on a thread or on an event loop.

An operation is written once, as a generator that yields each native call and is sent its answer.
`both` makes a plain method and an async one of it.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import itertools
import os
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from typing import Any, ParamSpec, TypeVar

from ._native import Call, Feed, Mailbox

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

Operation = Generator[Call[Any], Any, T]


class _Answers:
    """Brings one event loop the answers to its calls, with one wake-up for any number."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.mailbox = Mailbox()
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        # In a context of its own, or it would keep the first caller's variables alive.
        contextvars.Context().run(loop.add_reader, self.mailbox.fileno(), self._deliver)

    def _deliver(self) -> None:
        for token, answer in self.mailbox.take():
            future = self.waiting.get(token)
            if future is not None and not future.done():
                future.set_result(answer)


_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Answers]
_by_loop = weakref.WeakKeyDictionary()
_tokens = itertools.count()
os.register_at_fork(after_in_child=_by_loop.clear)


async def wait(call: Call[T]) -> T:
    """Awaits a native call. Cancelling this ends the call."""
    loop = asyncio.get_running_loop()
    answers = _by_loop.get(loop)
    if answers is None:
        answers = _by_loop[loop] = _Answers(loop)
    token = next(_tokens)
    future = answers.waiting[token] = loop.create_future()
    try:
        call.start(answers.mailbox, token)
        answer: T = await future
    except BaseException:
        call.cancel()
        raise
    finally:
        del answers.waiting[token]
    if isinstance(answer, BaseException):
        raise answer
    return answer


def run(operation: Operation[T]) -> T:
    try:
        call = next(operation)
        while True:
            try:
                answer = call.wait()
            except Exception as error:
                call = operation.throw(error)
            else:
                call = operation.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result


async def run_async(operation: Operation[T]) -> T:
    try:
        call = next(operation)
        while True:
            try:
                answer = await wait(call)
            except Exception as error:
                call = operation.throw(error)
            else:
                call = operation.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result


def both(
    operation: Callable[P, Operation[T]],
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    @functools.wraps(operation)
    def plain(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(*args, **kwargs))

    @functools.wraps(operation)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(*args, **kwargs))

    return plain, awaitable


def iterate(feed: Feed[T], read: Callable[[T], U]) -> Iterator[U]:
    try:
        while (item := feed.next().wait()) is not None:
            yield read(item)
    finally:
        feed.close()


async def iterate_async(feed: Feed[T], read: Callable[[T], U]) -> AsyncIterator[U]:
    try:
        while (item := await wait(feed.next())) is not None:
            yield read(item)
    finally:
        feed.close()
