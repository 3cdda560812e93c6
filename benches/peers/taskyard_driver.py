"""Taskyard's own Python package: an `async def`, or a plain function in processes."""

import asyncio
import atexit
import os
import sys
from pathlib import Path

import taskyard
from workloads import RESULT, Payload, config, produce, work_until_input_closes

app = taskyard.App(f"127.0.0.1:{config['port']}")
handled = 0


@app.task
def plain(data: str) -> dict[str, bool]:
    global handled
    handled += 1
    return RESULT


@app.task
async def on_loop(data: str) -> dict[str, bool]:
    global handled
    handled += 1
    return RESULT


noop: taskyard.Kind[..., dict[str, bool]] = plain if "processes" in config else on_loop


@app.on_start
def leave_a_count() -> None:
    atexit.register(lambda: Path(f"{os.getpid()}.count").write_text(str(handled)))


class Producer:
    async def submit(self, payload: Payload) -> None:
        await noop.submit_async(**payload)

    async def submit_batch(self, batch: list[Payload]) -> None:
        await noop.submit_many_async(batch)

    async def round_trip(self, payload: Payload) -> None:
        noop.submit(**payload).result()

    async def is_drained(self, n: int) -> bool:
        return await self.stored() >= n

    async def stored(self) -> int:
        return (await app.queues.get_async("default")).counts.succeeded


if __name__ == "__main__" and sys.argv[1] == "worker":
    settings = {
        name: config[name] for name in config.keys() & {"processes", "prefetch", "concurrency"}
    }
    with app.worker(kinds=[noop.name], **settings):
        work_until_input_closes()
    print(handled + sum(int(count.read_text()) for count in Path().glob("*.count")))
elif __name__ == "__main__":
    asyncio.run(produce(Producer()))
