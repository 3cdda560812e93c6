"""PgQueuer on PostgreSQL. It logs each job's status, and keeps no result."""

import json
import os
import sys
import threading
from datetime import timedelta
from typing import Any

import asyncpg
import uvloop
from pgqueuer import PgQueuer
from pgqueuer.db import AsyncpgDriver, AsyncpgPoolDriver
from pgqueuer.queries import Queries
from workloads import Payload, config, produce, work_until_input_closes

URL = f"postgres://bench@127.0.0.1:{config['port']}/postgres"


async def work() -> None:
    connection, handled = await asyncpg.connect(URL), 0
    if not await connection.fetchval("select to_regclass('pgqueuer')"):
        await Queries(AsyncpgDriver(connection)).install()

    async def noop(job: Any) -> None:
        nonlocal handled
        json.loads(job.payload)
        handled += 1

    def report() -> None:
        work_until_input_closes()
        print(handled, flush=True)
        os._exit(0)

    queuer = PgQueuer(AsyncpgDriver(connection))
    queuer.entrypoint("noop")(noop)
    # It gives no sign of being ready.
    threading.Timer(0.5, report).start()
    await queuer.qm.run(batch_size=config["batch"], dequeue_timeout=timedelta(seconds=1))


class Producer:
    def __init__(self, pool: Any) -> None:
        self.pool, self.queries = pool, Queries(AsyncpgPoolDriver(pool))

    async def submit(self, payload: Payload) -> None:
        await self.queries.enqueue("noop", json.dumps(payload).encode())

    async def submit_batch(self, batch: list[Payload]) -> None:
        bodies = [json.dumps(payload).encode() for payload in batch]
        await self.queries.enqueue(["noop"] * len(batch), bodies, [0] * len(batch))

    async def round_trip(self, payload: Payload) -> None:
        raise NotImplementedError("PgQueuer has no result to wait for")

    async def is_drained(self, n: int) -> bool:
        return await self.pool.fetchval("select max(id) from pgqueuer") is None

    async def stored(self) -> int:
        query = "select count(*) from pgqueuer_log where status = 'successful'"
        return int(await self.pool.fetchval(query))


async def submit() -> None:
    pool = await asyncpg.create_pool(URL, min_size=config["pool"], max_size=config["pool"])
    await produce(Producer(pool))


uvloop.run(work() if sys.argv[1] == "worker" else submit())
