"""A worker on plain grpcio for the kind `shout`. docs/handlers.md says how to run it."""

import queue
import sys
import threading
import time
import uuid
from collections.abc import Iterator

import grpc
from taskyard.v1.task_pb2 import Failure, Payload, Progress
from taskyard.v1.worker_service_pb2 import Assignment, Hello, Report, WorkRequest
from taskyard.v1.worker_service_pb2_grpc import WorkerServiceStub

stops: dict[str, threading.Event] = {}  # Every attempt that is not settled yet.
outcomes: dict[str, Report] = {}  # Kept until settled, since a stream may break.
outbox: queue.Queue[Report] = queue.Queue()
lease = 1.0


def shout(task: Assignment, stop: threading.Event) -> str:
    words = task.payload.text.split()
    for done in range(1, len(words) + 1):
        if stop.wait(0.1):  # The slow part.
            raise InterruptedError("asked to stop")
        progress = Progress(done=done, total=len(words))
        outbox.put(Report(attempt_id=task.attempt_id, progress=progress))
    return " ".join(words).upper()


def run(task: Assignment, stop: threading.Event) -> None:
    try:
        report = Report(attempt_id=task.attempt_id, result=Payload(text=shout(task, stop)))
    except Exception as error:  # noqa: BLE001 - any error is the task's failure
        report = Report(attempt_id=task.attempt_id, failure=Failure(message=repr(error)))
    outcomes[task.attempt_id] = report
    outbox.put(report)


def requests(hello: Hello, reports: queue.Queue[Report]) -> Iterator[WorkRequest]:
    yield WorkRequest(hello=hello)
    yield WorkRequest(reports=list(outcomes.values()))
    while True:
        try:
            yield WorkRequest(reports=[reports.get(timeout=lease / 5)])
        except queue.Empty:
            yield WorkRequest()  # A heartbeat.


address = sys.argv[1] if sys.argv[1:] else "127.0.0.1:50051"
server = WorkerServiceStub(grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 1000)]))
worker_id = str(uuid.uuid4())
while True:
    outbox = queue.Queue()  # A new one, so that the broken stream's thread takes nothing from it.
    hello = Hello(worker_id=worker_id, name="python", kinds=["shout"], slots=4, resume=list(stops))
    try:
        for response in server.Work(requests(hello, outbox), wait_for_ready=True):
            lease = response.lease.ToTimedelta().total_seconds()
            for task in response.assignments:
                stops[task.attempt_id] = stop = threading.Event()
                threading.Thread(target=run, args=(task, stop), daemon=True).start()
            for order in response.stops:
                stops.get(order.attempt_id, threading.Event()).set()
            for attempt_id in response.settled:
                stops.pop(attempt_id, threading.Event()).set()
                outcomes.pop(attempt_id, None)
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise
    time.sleep(0.2)
