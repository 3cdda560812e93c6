"""The tasks that the tests run."""

import asyncio
import ctypes
import dataclasses
import datetime
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import pydantic

import taskyard

app = taskyard.App()
starts = []


@app.on_start
def note_start() -> None:
    starts.append(os.getpid())


@dataclasses.dataclass
class Line:
    sku: uuid.UUID
    cents: int


class Order(pydantic.BaseModel):
    day: datetime.date
    lines: list[Line]
    note: str = pydantic.Field("", alias="Note")


@app.task
def add(a: int, b: int = 1) -> int:
    return a + b


@app.task
async def add_async(a: int, b: int = 1) -> int:
    return a + b


@app.task
def first_line(order: Order) -> Line:
    return order.lines[0]


@app.task
def same(value: Any) -> Any:
    return value


@app.task(queue="exports", timeout=600, max_attempts=1)
def export(month: str, rows: int = 100) -> dict[str, int]:
    task = taskyard.current()
    task.progress(1, rows, "reading")
    task.upload(__file__)
    task.upload_bytes("data/rows.bin", bytes(range(256)) * rows)
    return {"rows": rows}


@app.task
def whoami() -> dict[str, Any]:
    task = taskyard.current()
    facts = {name: getattr(task, name) for name in ("id", "attempt", "kind", "key", "labels")}
    return {**facts, "pid": os.getpid(), "starts": starts, "traceparent": task.traceparent}


def _misbehave(how: str) -> Any:
    print(f"about to {how}")
    print("on stderr", file=sys.stderr)
    logging.getLogger("jobs").warning("logged %s", how)
    match how:
        case "raise":
            raise KeyError("missing")
        case "refuse":
            raise taskyard.Permanent("no such month")
        case "exit":
            sys.exit(3)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
    return {"object": object(), "nan": [float("nan")], "huge": "x" * 2**20}.get(how)


@app.task(max_attempts=2, backoff=0.01)
def misbehave(how: str) -> Any:
    return _misbehave(how)


@app.task(max_attempts=2, backoff=0.01, thread=True)
def misbehave_on_thread(how: str) -> Any:
    return _misbehave(how)


@app.task(max_attempts=2, backoff=0.01)
async def misbehave_async(how: str) -> Any:
    return _misbehave(how)


@app.task
def block(until: str = "/nonexistent", hold_gil: int = 0) -> int:
    """Says its pid and a subprocess's in its progress, and runs until a file exists."""
    helper = subprocess.Popen(["sleep", "120"])
    try:
        taskyard.current().progress(os.getpid(), helper.pid)
        if hold_gil:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            ctypes.PyDLL(None).sleep(hold_gil)
        while not os.path.exists(until):
            time.sleep(0.01)
        helper.kill()
        return helper.wait()
    finally:
        print("cleaned up:", taskyard.current().stop_reason)


@app.task
async def block_async(hold_gil: int = 0) -> None:
    taskyard.current().progress(1)
    if hold_gil:
        ctypes.PyDLL(None).sleep(hold_gil)
        return
    try:
        await asyncio.Event().wait()
    finally:
        print("cleaned up:", taskyard.current().stop_reason)


@app.task(thread=True, slots=1)
def block_on_thread() -> None:
    task = taskyard.current()
    task.progress(1)
    while not task.stopping:
        time.sleep(0.01)
    raise taskyard.Stopped


@app.task
def print_from_a_thread() -> None:
    thread = threading.Thread(target=print, args=["from a thread"])
    thread.start()
    thread.join()


@app.task
def grow(mib: int) -> int:
    starts.append(b"x" * (mib << 20))
    return os.getpid()


@app.task(max_attempts=1)
def resumable() -> Line:
    task = taskyard.current()
    if line := task.resume(Line):
        return line
    task.checkpoint(Line(uuid.UUID(int=1), task.attempt))
    raise taskyard.Snooze(datetime.timedelta(milliseconds=5))


@app.task
def total() -> int:
    return sum(it.result(int) for it in taskyard.current().dependencies())


@app.task
def fan_out(count: int) -> int | taskyard.Spawn:
    task = taskyard.current()
    if task.spawns:
        return sum(child.result(int) for child in task.children())
    return task.spawn(add_async.spec(number) for number in range(count))


@app.task
async def chain() -> list[Any] | taskyard.Spawn:
    task = taskyard.current()
    if task.spawns:
        await task.upload_bytes_async("done.txt", b"done")
        return [child.result() async for child in task.children_async()]
    return task.spawn(total.options(depends_on=[add.spec(1), add.spec(2)]).spec())


@app.task
def size_of(name: str) -> int:
    task = taskyard.current()
    return sum(map(len, task.handle(task.dependencies()[0]).chunks(name)))


@app.task
def submit_another() -> str:
    return whoami.submit().id


def _halve(numbers: list[int]) -> list[tuple[int, int] | Exception]:
    assert len(taskyard.current_batch()) == len(numbers)
    return [taskyard.Permanent("odd") if it % 2 else (it // 2, len(numbers)) for it in numbers]


@app.batch(max_tasks=3, max_wait=60)
def halve(numbers: list[int]) -> list[tuple[int, int] | Exception]:
    return _halve(numbers)


@app.batch(max_tasks=3, max_wait=60)
async def halve_async(numbers: list[int]) -> list[tuple[int, int] | Exception]:
    return _halve(numbers)


FOLDER = Path(__file__).parent
