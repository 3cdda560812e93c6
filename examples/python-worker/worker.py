"""A worker on plain grpcio for the kind `shout`. docs/handlers.md says how to run it."""

import os
import queue
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator

import grpc
from taskyard.v1.task_pb2 import FAILURE_REASON_INTERRUPTED, Failure, Payload, Progress
from taskyard.v1.worker_service_pb2 import Assignment, Hello, Report, WorkRequest
from taskyard.v1.worker_service_pb2_grpc import WorkerServiceStub

SLOTS = 4
RESULT_BYTES = 1 << 20
SHUTDOWN_GRACE = 20  # Seconds in which running tasks may finish, after SIGTERM or Ctrl-C.
STOP_GRACE = 5  # Seconds in which the rest must then stop.

stops: dict[str, threading.Event] = {}  # Every attempt that is not settled yet.
outcomes: dict[str, Report] = {}  # Kept until settled, since a stream may break.
outbox: queue.Queue[Report | None] = queue.Queue()  # None sends a message with no report.
draining, interrupting = threading.Event(), threading.Event()
lease = 1.0


def shout(task: Assignment, stop: threading.Event) -> str:
    words = (task.payload.text or task.payload.data.decode()).split()
    for done in range(1, len(words) + 1):
        if stop.wait(0.1):  # The slow part.
            raise InterruptedError("asked to stop")
        progress = Progress(done=done, total=len(words))
        outbox.put(Report(attempt_id=task.attempt_id, progress=progress))
    return " ".join(words).upper()


def attempt(task: Assignment, stop: threading.Event) -> Report:
    """The outcome, kept small: one too large for a request would break every stream."""
    try:
        text = shout(task, stop)
        if len(text.encode()) > RESULT_BYTES:
            message = "the result is over the limit of 1 MiB; store it as a result file"
            return Report(failure=Failure(message=message, permanent=True))
        return Report(result=Payload(text=text))
    except BaseException as error:  # noqa: BLE001 - any error, even sys.exit, is the task's failure
        if interrupting.is_set():
            return Report(failure=Failure(reason=FAILURE_REASON_INTERRUPTED))
        return Report(failure=Failure(message=repr(error)[:4096]))


def run(task: Assignment, stop: threading.Event) -> None:
    report = attempt(task, stop)
    report.attempt_id = task.attempt_id
    outcomes[task.attempt_id] = report
    outbox.put(report)


def requests(hello: Hello, reports: queue.Queue[Report | None]) -> Iterator[WorkRequest]:
    yield WorkRequest(hello=hello, drain=draining.is_set())
    for outcome in list(outcomes.values()):
        reports.put(outcome)
    while reports is outbox and not is_drained():
        try:
            report = reports.get(timeout=min(lease / 5, 1))
        except queue.Empty:
            report = None  # A heartbeat.
        yield WorkRequest(reports=[report] if report else [], drain=draining.is_set())


def is_drained() -> bool:
    return draining.is_set() and not stops


def work(server: WorkerServiceStub, hello: Hello) -> None:
    """Follows one stream until it ends."""
    global lease, outbox
    outbox = queue.Queue()  # A new one, so that the broken stream's thread takes nothing from it.
    token = os.environ.get("TASKYARD_TOKEN")
    metadata = (("authorization", f"Bearer {token}"),) if token else ()
    for response in server.Work(requests(hello, outbox), metadata=metadata):
        lease = response.lease.ToTimedelta().total_seconds()
        for task in response.assignments:
            stops[task.attempt_id] = stop = threading.Event()
            threading.Thread(target=run, args=(task, stop), daemon=True).start()
        for order in response.stops:
            stops.get(order.attempt_id, threading.Event()).set()
        for attempt_id in response.settled:
            stops.pop(attempt_id, threading.Event()).set()
            outcomes.pop(attempt_id, None)


def shut_down() -> None:
    """Takes no more tasks, and hands back those that outlast the grace."""
    draining.set()
    outbox.put(None)
    time.sleep(SHUTDOWN_GRACE)
    interrupting.set()
    for stop in list(stops.values()):
        stop.set()
    time.sleep(STOP_GRACE)
    os._exit(1)


def connect(address: str) -> grpc.Channel:
    options = [("grpc.max_reconnect_backoff_ms", 1000), ("grpc.keepalive_time_ms", 10_000)]
    if address.startswith("https://"):
        credentials = grpc.ssl_channel_credentials()
        return grpc.secure_channel(address.removeprefix("https://"), credentials, options)
    return grpc.insecure_channel(address.removeprefix("http://"), options)


def main() -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: threading.Thread(target=shut_down, daemon=True).start())
    server = WorkerServiceStub(connect(sys.argv[1] if sys.argv[1:] else "127.0.0.1:50051"))
    code = grpc.StatusCode
    refusals = code.UNAUTHENTICATED, code.PERMISSION_DENIED, code.INVALID_ARGUMENT
    worker_id = str(uuid.uuid4())
    while not is_drained():
        hello = Hello(worker_id=worker_id, name="python", kinds=["shout"], slots=SLOTS)
        hello.resume.extend(stops)
        try:
            work(server, hello)
        except grpc.RpcError as error:
            if error.code() in refusals:
                sys.exit(f"the server refused the worker: {error.details()}")
            print(f"trying again: {error.details()}", file=sys.stderr)
            time.sleep(min(lease / 5, 1))


if __name__ == "__main__":
    main()
