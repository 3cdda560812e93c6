"""Drives the server at the given address with Google's own client of long-running operations."""

import sys
from contextlib import contextmanager

import grpc
from google.api_core import exceptions, operation, operations_v1
from google.longrunning import operations_pb2, operations_pb2_grpc
from taskyard.v1 import task_pb2, task_service_pb2, task_service_pb2_grpc

TOKEN = [("authorization", "Bearer sesame")]
channel = grpc.insecure_channel(sys.argv[1])
tasks = task_service_pb2_grpc.TaskServiceStub(channel)
client = operations_v1.OperationsClient(channel)


def start(task_id, kind, payload, **fields):
    spec = task_pb2.TaskSpec(id=task_id, kind=kind, payload={"text": payload}, **fields)
    tasks.Submit(task_service_pb2.SubmitRequest(task=spec), metadata=TOKEN)
    first = client.get_operation(f"operations/{task_id}", metadata=TOKEN)
    return operation.from_gapic(
        first, client, task_pb2.Task, grpc_metadata=TOKEN, metadata_type=task_pb2.Task
    )


def wait(name, deadline, **fields):
    request = operations_pb2.WaitOperationRequest(name=name, **fields)
    stub = operations_pb2_grpc.OperationsStub(channel)
    return stub.WaitOperation(request, metadata=TOKEN, timeout=deadline)


def listed(task_filter):
    return [it.name for it in client.list_operations("operations", task_filter, metadata=TOKEN)]


@contextmanager
def raises(expected):
    try:
        yield
    except expected:
        return
    raise AssertionError(f"no {expected}")


held = start("held", "echo", "hello", hold=True)
assert not held.done()
assert held.metadata.wait_reason == task_pb2.WAIT_REASON_HELD
assert not wait("operations/held", 30, timeout={"nanos": 50_000_000}).done
with raises(exceptions.FailedPrecondition):
    client.delete_operation("operations/held", metadata=TOKEN)
tasks.Release(task_service_pb2.ReleaseRequest(id="held"), metadata=TOKEN)
assert wait("operations/held", 30).done
assert held.result(timeout=30).result.text == "hello"
assert not held.metadata.HasField("result")

failed = start("failed", "sleep", "not JSON")
assert "invalid payload" in failed.exception(timeout=30).message
failure = task_pb2.Failure()
assert failed.operation.error.details[0].Unpack(failure) and failure.permanent

cancelled = start("cancelled", "sleep", '{"seconds": 600}')
assert cancelled.cancel()
wait("operations/cancelled", 30)
assert cancelled.cancelled()

assert listed('{"kind": "sleep"}') == ["operations/cancelled", "operations/failed"]
batch = task_service_pb2.SubmitBatchRequest(tasks=[{"kind": "echo"}] * 120)
tasks.SubmitBatch(batch, metadata=TOKEN)
assert len(set(listed(""))) == 123

client.delete_operation("operations/held", metadata=TOKEN)
with raises(exceptions.NotFound):
    client.get_operation("operations/held", metadata=TOKEN)
with raises(exceptions.Unauthenticated):
    client.get_operation("operations/failed")
print("all held")
