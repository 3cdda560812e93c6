"""The Python side of python.test.mjs: tasks for Node to call, and a caller of Node's tasks."""

import datetime
import json

import taskyard

app = taskyard.App()


@app.task(queue="python", max_attempts=1)
def invoice(day: datetime.date, cents: list[int]) -> dict[str, int | str]:
    print("adding up", len(cents))
    taskyard.current().upload_bytes("invoice.txt", "Grüße".encode())
    return {"weekday": f"{day:%A}", "total": sum(cents), "serial": 2**63 + 1}


if __name__ == "__main__":
    thumbnail = app.kind("thumbnail")
    handle = thumbnail.options(key="acme").submit(name="Grüße", width=64)
    result = handle.result(timeout=90)
    refused = thumbnail.submit(name="a", width="wide").wait(timeout=90)
    seen = {
        "result": result,
        "log": "".join(handle.logs()),
        "file": b"".join(handle.chunks("thumbnail.txt")).decode(),
        "failure": refused.failure and refused.failure.message,
    }
    print(json.dumps(seen))
