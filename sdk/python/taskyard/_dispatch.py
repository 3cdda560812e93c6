"""Runs the attempts that stay in the worker's own process: on its event loop, or on threads."""

from __future__ import annotations

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable, Sequence

from . import _native
from ._context import Context
from ._execute import Job, Outcome
from ._service import Service
from ._task import Definition

Attempts = list[_native.Attempt]


class _Threads:
    """Daemon threads, since a function that never returns must not hold up the exit."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._count = 0

    def run(self, work: Callable[[], None]) -> None:
        """The worker's slots bound how many there are."""
        self._work.put(work)
        if not self._idle.acquire(blocking=False):
            self._count += 1
            threading.Thread(
                target=self._serve, name=f"taskyard-{self._count}", daemon=True
            ).start()

    def _serve(self) -> None:
        while work := self._work.get():
            contextvars.Context().run(work)
            self._idle.release()

    def close(self) -> None:
        for _ in range(self._count):
            self._work.put(None)


class Dispatcher:
    def __init__(
        self, definitions: Sequence[Definition], modes: Sequence[str], service: Service
    ) -> None:
        self.mailbox = _native.Mailbox()
        self._definitions, self._modes, self._service = definitions, modes, service
        self._loop = asyncio.get_running_loop()
        self._threads = _Threads()
        self._running: dict[int, tuple[asyncio.Task[None], Attempts]] = {}
        self._loop.add_reader(self.mailbox.fileno(), self._receive)

    def _receive(self) -> None:
        for number, event in self.mailbox.take():
            if isinstance(event, str):
                # Later, since a task that is cancelled before its first step never runs at all.
                self._loop.call_soon(self._stop, number)
            elif self._modes[number] == "thread":
                self._start_thread(number, event)
            else:
                running = (self._loop.create_task(self._run(number, event)), event)
                for attempt in event:
                    self._running[attempt.serial] = running

    def _job(self, kind: int, attempts: Attempts) -> Job:
        contexts = [Context(attempt, self._service) for attempt in attempts]
        payloads = [attempt.payload for attempt in attempts]
        return Job(self._definitions[kind], contexts, payloads, attempts[0].traceparent)

    def _start_thread(self, kind: int, attempts: Attempts) -> None:
        self._threads.run(lambda: _finish(attempts, self._job(kind, attempts).run()))

    async def _run(self, kind: int, attempts: Attempts) -> None:
        try:
            _finish(attempts, await self._job(kind, attempts).run_async())
        finally:
            for attempt in attempts:
                self._running.pop(attempt.serial, None)

    def _stop(self, serial: int) -> None:
        """A batch is cancelled once the last of its attempts is to stop."""
        if running := self._running.pop(serial, None):
            task, attempts = running
            others = any(attempt.serial in self._running for attempt in attempts)
            if not others:
                task.cancel()

    def close(self) -> None:
        self._loop.remove_reader(self.mailbox.fileno())
        self._threads.close()
        for task, _ in list(self._running.values()):
            task.cancel()


def _finish(attempts: Attempts, outcomes: list[Outcome]) -> None:
    for attempt, outcome in zip(attempts, outcomes, strict=True):
        attempt.tell(*outcome)
