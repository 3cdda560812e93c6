"""Submits a task, prints its progress and result, and saves its files in the current folder.

docs/api.md says how to generate its stubs and run it.
TASKYARD_SERVER and TASKYARD_TOKEN say where to call, and as whom.
"""

import os
import sys
from pathlib import Path

import grpc
from taskyard.v1.task_pb2 import STATE_SUCCEEDED, Payload, State, Task, TaskSpec
from taskyard.v1.task_service_pb2 import DownloadRequest, SubmitAndWatchRequest
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub

SERVER = os.environ.get("TASKYARD_SERVER", "127.0.0.1:50051")
TOKEN = (("authorization", f"Bearer {os.environ.get('TASKYARD_TOKEN', '')}"),)


def run(tasks: TaskServiceStub, spec: TaskSpec) -> Task:
    """Follows a new task to its end. It carries on even if this program does not."""
    for update in tasks.SubmitAndWatch(SubmitAndWatchRequest(task=spec), metadata=TOKEN):
        task, progress = update.task, update.task.progress
        print(f"{State.Name(task.state)} {progress.done}/{progress.total} {progress.message}")
    return task


def save(tasks: TaskServiceStub, task: Task, name: str) -> None:
    parts = tasks.Download(DownloadRequest(id=task.id, name=name), metadata=TOKEN)
    with Path(name).open("wb") as file:
        file.writelines(part.data for part in parts)
    print(f"saved {name}")


def main(kind: str, payload: str = "{}") -> None:
    spec = TaskSpec(kind=kind, payload=Payload(text=payload, content_type="application/json"))
    with grpc.insecure_channel(SERVER) as channel:
        tasks = TaskServiceStub(channel)
        task = run(tasks, spec)
        if task.state != STATE_SUCCEEDED:
            sys.exit(task.failure.message)
        print(task.result.text)
        for file in task.files:
            save(tasks, task, file.name)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: caller.py KIND [JSON]")
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
