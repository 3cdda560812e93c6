"""One of a pool's processes. `src/channel.rs` describes what it and the worker say."""

from __future__ import annotations

import asyncio
import functools
import json
import os
import resource
import signal
import sys
import traceback
from typing import Any, cast

from . import _capture, _native
from ._context import Context, Running
from ._errors import InvalidArgument, Stopped
from ._execute import Job, describe
from ._registry import Registry

_SHUTDOWN = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Link:
    def __init__(self, channel: _native.Channel, job: int, place: int) -> None:
        self.tell = functools.partial(channel.tell, job, place)
        self.ask = functools.partial(channel.ask, job, place)


class _Interruption:
    """Raises `Stopped` within the function once the worker signals, and nowhere else."""

    def __init__(self) -> None:
        self._is_inside = self._was_signalled = False
        signal.signal(signal.SIGUSR1, self._signalled)

    def _signalled(self, *_: object) -> None:
        self._was_signalled = True
        if self._is_inside:
            raise Stopped

    def __enter__(self) -> None:
        if self._was_signalled:
            raise Stopped
        self._is_inside = True

    def __exit__(self, *_: object) -> None:
        self._is_inside = False


def _resident_mib() -> float:
    try:
        with open("/proc/self/statm", "rb") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize() / 2**20
    except FileNotFoundError:
        # macOS gives the peak, in bytes.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _leave_shutdown_to_the_worker() -> None:
    """systemd signals every process of a service, and this one must finish its task."""

    def restore() -> None:
        for number in _SHUTDOWN:
            signal.signal(number, signal.SIG_DFL)

    for number in _SHUTDOWN:
        # Not SIG_IGN, which the programs that a task runs would inherit.
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore)


def _prepare(setup: Any) -> Registry:
    sys.argv[:] = setup["argv"]
    registry = Registry.follow(setup["directions"])
    registry.service.configure(setup["connection"])
    for function in registry.on_start:
        if asyncio.iscoroutine(started := function()):
            asyncio.run(started)
    _capture.configure_logging()
    for name in setup["directions"]["origins"]:
        registry.definitions[name].prepare()
    return registry


def main() -> None:
    _native.die_with_parent(int(sys.argv[1]))
    _leave_shutdown_to_the_worker()
    interruption = _Interruption()
    channel = _native.Channel()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Or a kill would lose what is in the buffer.
    cast(Any, sys.stdout).reconfigure(line_buffering=True)
    if (first := channel.next([])) is None:
        return
    setup = json.loads(first[1][0])
    try:
        registry = _prepare(setup)
    except Exception as error:
        if not isinstance(error, InvalidArgument):
            traceback.print_exc()
        channel.next([("failed", describe(error))])
        return

    frames: list[tuple[str, ...]] = [("ready",)]
    definitions = [registry.definitions.get(name) for name in setup["kinds"]]
    max_tasks, max_memory, ran = setup["max_tasks"], setup["max_memory"], 0
    while (received := channel.next(frames)) is not None:
        number, (kind, *words) = received
        definition, payloads = definitions[int(kind)], words[::2]
        assert definition, "the worker sends only the kinds that it had checked"
        links = (_Link(channel, number, place) for place in range(len(payloads)))
        contexts = [Context(cast(Any, link), registry.service) for link in links]
        job = Job(definition, contexts, payloads, words[1])
        Running.in_process = job.contexts
        outcomes = job.run(interruption)
        Running.in_process = None
        frames = [("tell", str(place), *outcome) for place, outcome in enumerate(outcomes)]
        ran += len(payloads)
        if (max_tasks and ran >= max_tasks) or (max_memory and _resident_mib() > max_memory):
            frames.insert(0, ("retire",))
