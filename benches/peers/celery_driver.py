"""Celery, with Redis as its broker (database 0) and its result backend (database 1)."""

import asyncio
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from celery import Celery, signals
from workloads import CALLERS, RESULT, Payload, config, produce, work_until_input_closes

IS_WORKER = sys.argv[1] == "worker"
URL = f"redis://127.0.0.1:{config['port']}"

# A producer that knows the backend subscribes to every result, which only latency needs.
needs_results = IS_WORKER or config["workload"] == "latency"
app = Celery("bench", broker=f"{URL}/0", backend=f"{URL}/1" if needs_results else None)
app.conf.update(
    task_acks_late=True,
    broker_pool_limit=CALLERS,
    worker_prefetch_multiplier=config["prefetch"],
    worker_enable_remote_control=False,
    worker_disable_rate_limits=True,
    worker_redirect_stdouts=False,
)
handled = 0


def handle(_: Payload) -> dict[str, bool]:
    global handled
    handled += 1
    return RESULT


noop = app.task(name="noop")(handle)


def report() -> None:
    work_until_input_closes()
    print(handled, flush=True)
    os._exit(0)


def on_ready(**_: Any) -> None:
    threading.Thread(target=report, daemon=True).start()


class Producer:
    def __init__(self) -> None:
        self.results: Any = redis.Redis.from_url(f"{URL}/1")
        self.threads = ThreadPoolExecutor(CALLERS)

    async def submit(self, payload: Payload) -> None:
        await asyncio.get_running_loop().run_in_executor(self.threads, noop.delay, payload)

    async def submit_batch(self, batch: list[Payload]) -> None:
        with app.producer_or_acquire() as producer:  # It has no call for a batch.
            for payload in batch:
                noop.apply_async((payload,), producer=producer)

    async def round_trip(self, payload: Payload) -> None:
        noop.delay(payload).get(timeout=30)

    async def is_drained(self, n: int) -> bool:
        return bool(self.results.dbsize() >= n)

    async def stored(self) -> int:
        keys = self.results.keys()
        results = self.results.mget(keys) if keys else []
        return sum(json.loads(result)["status"] == "SUCCESS" for result in results)


if IS_WORKER:
    signals.worker_ready.connect(on_ready)
    # Several solo workers are faster than one with a pool of processes.
    alone = ["--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    name = f"--hostname=bench{os.getpid()}@localhost"
    app.worker_main(["--quiet", "worker", "--concurrency=1", "--loglevel=ERROR", name, *alone])
else:
    asyncio.run(produce(Producer()))
