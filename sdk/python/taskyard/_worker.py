"""A worker's settings and its life: start, work, drain."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypedDict

from typing_extensions import Self

from . import _capture, _native, _wire
from ._calls import wait
from ._dispatch import Dispatcher
from ._errors import InvalidArgument
from ._options import as_list
from ._registry import Registry
from ._task import Definition
from ._wire import Duration, Message

_CHILD = "from taskyard._child import main; main()"


class Settings(TypedDict, total=False):
    processes: int
    """For plain functions. The default is one for each core, and 0 runs them on threads."""
    threads: int
    """How many functions run on threads at once. Default 16."""
    concurrency: int
    """How many `async def` functions run at once. Default 100."""
    prefetch: int
    """How many more tasks to hold for each process, ready for when it is free. Default 0."""
    max_tasks_per_process: int
    max_memory_mib: int
    """A process that holds more than this after a task is replaced."""
    queues: Sequence[str]
    kinds: Sequence[str]
    name: str
    listen: str
    """HOST:PORT for `/healthz`, `/readyz` and `/metrics`."""
    shutdown_grace: Duration
    """How long a shutdown lets running tasks finish. Default 15 s."""
    stop_grace: Duration
    """From interrupting a plain function until killing its process. Default 10 s."""


_CHECKS = {
    **dict.fromkeys(["processes", "prefetch"], _wire.between(0, 10_000)),
    **dict.fromkeys(["threads", "concurrency"], _wire.slots),
    **dict.fromkeys(["max_tasks_per_process", "max_memory_mib"], _wire.slots),
    **dict.fromkeys(["queues", "kinds"], as_list),
    **dict.fromkeys(["shutdown_grace", "stop_grace"], _wire.seconds),
    **dict.fromkeys(["name", "listen"], _wire.text),
}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _say(text: str) -> None:
    """Safe in a signal handler, and once the terminal has hung up."""
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode())


class Worker:
    """Runs an app's functions: with `run()`, in a `with` block, or in an `async with` block.

    Leaving the block drains it: running tasks may finish for `shutdown_grace`, and the rest are
    stopped, and run again elsewhere.
    """

    def __init__(self, registry: Registry, settings: Settings) -> None:
        given = _wire.message(settings, {name: (name, it) for name, it in _CHECKS.items()})
        defaults = {"processes": _cores(), "threads": 16, "concurrency": 100, "prefetch": 0}
        self.address: str | None = None
        """Where it listens once it has started, with the real port if 0 was asked for."""
        self._registry = registry
        self._settings: Message = defaults | {"stop_grace": 10} | given
        self._shutdown: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._ready: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._stopped: concurrent.futures.Future[None] = concurrent.futures.Future()

    def run(self, on_ready: Callable[[], object] = lambda: None) -> None:
        """Works until SIGTERM, SIGHUP or Ctrl-C, and then drains.

        A further SIGTERM or Ctrl-C ends the process.
        """

        def signalled(number: int, _: object) -> None:
            if not self._shutdown.done():
                self.stop()
                _say("stopping once running tasks finish; signal again to stop at once")
            elif number != signal.SIGHUP:
                _say("stopped before running tasks had finished")
                os._exit(1)

        async def work() -> None:
            if threading.current_thread() is threading.main_thread():
                numbers = [signal.SIGTERM, signal.SIGINT]
                # Not under nohup, nor if the program has its own use for it.
                if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
                    numbers.append(signal.SIGHUP)
                for number in numbers:
                    # The first wakes the loop, and the second works even if a task blocks that.
                    loop.add_signal_handler(number, lambda: None)
                    signal.signal(number, signalled)
            await self._work(on_ready, _capture.configure_logging)

        # Not `asyncio.run`, which would wait for ever for a task that ignores its cancellation.
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(work())

    def stop(self) -> None:
        """Begins to drain. It may be called from any thread."""
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._shutdown.set_result(None)

    def __enter__(self) -> Self:
        def work() -> None:
            with contextlib.closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(self._work_in_background())

        threading.Thread(target=work, name="taskyard-worker", daemon=True).start()
        try:
            self._ready.result()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._stopped.result()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._work_in_background())
        try:
            await asyncio.shield(asyncio.wrap_future(self._ready))
        except BaseException:
            self.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._task
        self._stopped.result()

    async def _work_in_background(self) -> None:
        try:
            await self._work(lambda: self._ready.set_result(None), lambda: None)
        except BaseException as error:
            (self._stopped if self._ready.done() else self._ready).set_exception(error)
        for future in (self._ready, self._stopped):
            if not future.done():
                future.set_result(None)

    async def _work(
        self, on_ready: Callable[[], object], set_up_logging: Callable[[], None]
    ) -> None:
        registry, definitions = self._registry, self._definitions()
        has_processes = self._settings["processes"] > 0
        modes = [it.mode if has_processes or it.mode == "async" else "thread" for it in definitions]
        pooled = {number for number, mode in enumerate(modes) if mode == "process"}
        options = self._options(definitions, modes)
        async with contextlib.AsyncExitStack() as stack:
            pool = self._pool(definitions, pooled)
            stack.push_async_callback(wait, pool.close())
            if pooled:
                await wait(pool.start(self._size(definitions, pooled)))
            if len(pooled) < len(definitions):
                await registry.start()
            set_up_logging()
            dispatcher = Dispatcher(definitions, modes, registry.service)
            stack.callback(dispatcher.close)
            connection = registry.service.connection
            worker = _native.Worker(connection, options, dispatcher.mailbox, pool, pooled)
            stack.callback(worker.shut_down)
            self.address = worker.address()
            self._shutdown.add_done_callback(lambda _: worker.shut_down())
            await wait(worker.ready())
            if not self._shutdown.done():
                on_ready()
            await wait(worker.stopped())

    def _definitions(self) -> list[Definition]:
        if Registry.is_following:
            raise InvalidArgument('start the worker under `if __name__ == "__main__":`')
        known = self._registry.definitions
        names = self._settings.get("kinds") or list(known)
        if not names:
            raise InvalidArgument("the app has no task; decorate a function with `@app.task`")
        for name in names:
            if name not in known:
                raise InvalidArgument(f"the app has no task {name!r}; it has {', '.join(known)}")
            known[name].prepare()
        return [known[name] for name in dict.fromkeys(names)]

    def _size(self, definitions: list[Definition], pooled: set[int]) -> int:
        """No more processes than their kinds' own slots could ever keep busy."""
        most: int = self._settings["processes"]
        return min(most, sum(definitions[number].slots or most for number in pooled))

    def _pool(self, definitions: list[Definition], pooled: set[int]) -> _native.Pool:
        names = [definitions[number].name for number in pooled]
        setup = {
            "argv": sys.argv,
            "directions": self._registry.directions(names),
            "connection": self._registry.service.options,
            "kinds": [it.name for it in definitions],
            "max_tasks": self._settings.get("max_tasks_per_process"),
            "max_memory": self._settings.get("max_memory_mib"),
        }
        command = [sys.executable, "-c", _CHILD, str(os.getpid())]
        grace = timedelta(seconds=self._settings["stop_grace"])
        return _native.Pool(command, json.dumps(setup, default=str), grace)

    def _options(self, definitions: list[Definition], modes: Sequence[str]) -> str:
        settings = self._settings
        kinds = [
            {
                "name": it.name,
                "pool": None if it.batch else mode,
                "slots": it.slots,
                "is_killed": mode == "process",
                "defaults": it.defaults,
                "batch": it.batch and dataclasses.asdict(it.batch),
            }
            for it, mode in zip(definitions, modes, strict=True)
        ]
        pools = {
            "process": settings["processes"] * (1 + settings["prefetch"]),
            "thread": settings["threads"],
            "async": settings["concurrency"],
        }
        passed = settings.keys() & {"name", "listen", "queues", "shutdown_grace", "stop_grace"}
        return json.dumps({"kinds": kinds, "pools": pools} | {it: settings[it] for it in passed})
