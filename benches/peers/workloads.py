"""The workloads of workloads.js, for drivers in Python."""

import asyncio
import json
import math
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

BATCH = 1000
CALLERS = 64
RESULT = {"ok": True}

Payload = dict[str, str]

config: dict[str, Any] = json.loads(os.environ["PEER_CONFIG"])
# Each is 256 bytes as compact JSON.
payloads = [{"data": os.urandom(123).hex()[1:]} for _ in range(BATCH)]


class Producer(Protocol):
    async def submit(self, payload: Payload) -> None: ...
    async def submit_batch(self, batch: list[Payload]) -> None: ...
    async def round_trip(self, payload: Payload) -> None: ...
    async def is_drained(self, n: int) -> bool: ...
    async def stored(self) -> int:
        """How many tasks the store shows as having succeeded."""


def work_until_input_closes() -> None:
    print("ready", flush=True)
    sys.stdin.read()


async def _drained(peer: Producer, n: int) -> None:
    deadline = time.monotonic() + 300
    while not await peer.is_drained(n):
        if time.monotonic() > deadline:
            raise TimeoutError("the tasks did not finish")
        await asyncio.sleep(0.01)


async def _in_batches(peer: Producer) -> None:
    for sent in range(0, config["n"], BATCH):
        await peer.submit_batch(payloads[: config["n"] - sent])


async def _singly(peer: Producer) -> None:
    numbers = iter(range(config["n"]))

    async def caller() -> None:
        for number in numbers:
            await peer.submit(payloads[number % BATCH])

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


async def _throughput(
    peer: Producer, submit_all: Callable[[Producer], Awaitable[None]]
) -> dict[str, float]:
    n, start = config["n"], time.perf_counter()
    await submit_all(peer)
    submitted = time.perf_counter()
    await _drained(peer, n)
    end = time.perf_counter()
    return {
        "tasks_per_s": round(n / (end - start)),
        "submits_per_s": round(n / (submitted - start)),
    }


async def _latency(peer: Producer) -> dict[str, float]:
    samples = []
    for number in range(config["warmup"] + config["n"]):
        start = time.perf_counter()
        await peer.round_trip(payloads[number % BATCH])
        samples.append((time.perf_counter() - start) * 1000)
    await _drained(peer, len(samples))
    timed = sorted(samples[config["warmup"] :])
    return {f"p{p}_ms": round(timed[math.ceil(p / 100 * len(timed)) - 1], 3) for p in (50, 99)}


async def produce(peer: Producer) -> None:
    await peer.stored()  # Connects.
    if config["workload"] == "latency":
        figures = await _latency(peer)
    else:
        submit_all = {"bulk": _in_batches, "single": _singly}[config["workload"]]
        figures = await _throughput(peer, submit_all)
    print(json.dumps({**figures, "stored": await peer.stored()}), flush=True)
