"""Checked by mypy, and never run. Each `type: ignore` is a mistake that it must find."""

from typing_extensions import assert_type

import taskyard

app = taskyard.App()


@app.task
def add(a: int, b: int = 1) -> int:
    return a + b


@app.task(queue="web", timeout=5)
async def fetch(url: str) -> list[str] | taskyard.Spawn:
    return taskyard.current().spawn(add.spec(1))


@app.batch(max_tasks=10)
def insert(rows: list[str]) -> list[int | Exception]:
    return [len(row) for row in rows]


async def use() -> None:
    assert_type(add(1), int)
    assert_type(add.options(key="acme").submit(1, b=2).result(), int)
    assert_type(await (await fetch.submit_async("url")).result_async(), list[str])
    assert_type(insert.submit("row").result(), int)
    assert_type(app.group([add.spec(1)]).results(), list[int])
    assert_type(await add.submit(1).cancel_async(), taskyard.TaskInfo)
    assert_type(app.queues.set("web", concurrency=2), taskyard.Queue)
    add.submit("one")  # type: ignore[arg-type]
    add.options(countdown=5)  # type: ignore[call-arg]
    add.submit(1).update(priority="high")  # type: ignore[arg-type]
