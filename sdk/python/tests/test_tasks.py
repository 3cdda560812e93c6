import os
import uuid

import jobs
import pytest
from conftest import eventually, failure_of, is_gone, under_way
from jobs import app
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import taskyard

pytestmark = pytest.mark.usefixtures("served")
everywhere = pytest.mark.parametrize(
    "task", [jobs.misbehave, jobs.misbehave_on_thread, jobs.misbehave_async], ids=lambda it: it.name
)


def log(handle, **options):
    return "".join(handle.logs(**options))


def test_a_plain_function_runs_in_a_process_that_has_started():
    handle = jobs.whoami.options(key="acme", labels={"user": "7"}).submit()
    facts = handle.result()
    assert facts["starts"] == [facts["pid"]] != [os.getpid()]
    expected = {"id": handle.id, "attempt": 1, "key": "acme", "labels": {"user": "7"}}
    assert expected.items() <= facts.items()
    with pytest.raises(RuntimeError, match="no task is running"):
        jobs.whoami()


def test_a_decorators_options_hold_for_any_caller():
    task = app.kind("export").submit(month="2030-01").wait()
    assert (task.queue, task.result()) == ("exports", {"rows": 100})
    assert len(failure_of(app.kind("misbehave").submit(how="raise")).attempts) == 2


@everywhere
def test_output_and_a_traceback_reach_the_tasks_own_log(task):
    quiet, handle = task.submit("idle"), task.submit("raise")
    assert failure_of(handle).failure.message == "KeyError: 'missing'"
    text = log(handle, attempt=1)
    assert text.startswith("about to raise\non stderr\nWARNING jobs: logged raise\nTraceback")
    assert 'raise KeyError("missing")' in text and "_execute.py" not in text
    assert log(quiet, follow=True) == "about to idle\non stderr\nWARNING jobs: logged idle\n"


def test_a_thread_of_a_task_prints_to_its_log():
    assert log(jobs.print_from_a_thread.submit(), follow=True) == "from a thread\n"


@everywhere
@pytest.mark.parametrize(
    ("how", "cause", "attempts"),
    [
        ("refuse", "no such month", 1),
        ("exit", "SystemExit: 3", 2),
        ("object", "not JSON", 1),
        ("nan", "0 is nan", 1),
        ("huge", "over the limit of 1 MiB", 1),
        (["not text"], "how: Input should be a valid string", 1),
    ],
)
def test_a_failure_names_its_cause_and_spares_the_worker(task, how, cause, attempts):
    failed = failure_of(app.kind(task.name).submit(how=how))
    assert cause in failed.failure.message
    assert (failed.failure.reason, len(failed.attempts)) == ("error", attempts)
    assert task.submit("idle").result() is None


def test_a_crash_costs_one_attempt_and_nobody_elses(tmp_path):
    bystander = jobs.block.submit(str(tmp_path / "go"))
    under_way(bystander)
    handle = jobs.misbehave.submit("crash")
    failed = failure_of(handle)
    assert [it.failure.reason for it in failed.attempts] == ["crashed", "crashed"]
    assert "SIGKILL" in failed.failure.message and "about to crash" in log(handle)
    (tmp_path / "go").touch()
    assert [it.failure for it in bystander.wait().attempts] == [None]


@pytest.mark.parametrize("hold_gil", [0, 100])
def test_a_cancel_ends_the_process_and_what_it_started(hold_gil):
    handle = jobs.block.submit(hold_gil=hold_gil)
    pids = under_way(handle)
    handle.cancel()
    assert handle.wait().state == "cancelled"
    eventually(lambda: is_gone(pids.done) and is_gone(pids.total))
    assert hold_gil or "cleaned up: cancelled" in log(handle)
    assert jobs.add.submit(1).result() == 2


@pytest.mark.parametrize("task", [jobs.block, jobs.block_async, jobs.block_on_thread], ids=str)
def test_a_timeout_stops_a_function(task):
    failed = failure_of(task.options(timeout=0.3, max_attempts=1).submit())
    assert failed.failure.reason == "timed_out"


def test_an_async_function_is_cancelled():
    handle = jobs.block_async.submit()
    under_way(handle)
    handle.cancel()
    assert "cleaned up: cancelled" in log(handle, follow=True)


def test_a_kind_keeps_to_its_slots_and_leaves_the_rest():
    first, second = jobs.block_on_thread.submit_many([{}, {}])
    under_way(first)
    assert jobs.misbehave_on_thread.submit("idle").result() is None
    assert second.info().state == "queued"
    first.cancel()
    under_way(second)
    second.cancel()


def test_a_snooze_is_uncounted_and_keeps_the_checkpoint():
    assert jobs.resumable.submit().result() == jobs.Line(uuid.UUID(int=1), 1)


def test_a_task_spawns_children_and_reads_their_results():
    assert jobs.fan_out.submit(700).result() == sum(range(1, 701))
    handle = jobs.chain.submit()
    assert sorted(handle.result()) == [2, 3, 5]
    assert b"".join(handle.chunks("done.txt")) == b"done"


def test_a_task_reads_a_file_of_its_dependency():
    export = jobs.export.spec("2030-01", rows=2)
    assert jobs.size_of.options(depends_on=[export]).submit("data/rows.bin").result() == 512


@pytest.mark.parametrize("halve", [jobs.halve, jobs.halve_async], ids=str)
def test_each_task_of_a_batch_has_its_own_outcome(halve):
    even, odd = halve.submit_many([8, 3])
    unfit = app.kind(halve.name).submit("eight")
    assert even.result() == (4, 2)
    assert failure_of(odd).failure == taskyard.Failure("error", "odd", True)
    assert "valid integer" in failure_of(unfit).failure.message


def test_a_trace_continues_through_a_task():
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        handle = jobs.submit_another.submit()
    inherited = jobs.whoami.handle(handle.result()).result()["traceparent"]
    assert f"-{span.get_span_context().trace_id:032x}-" in inherited


def test_a_function_runs_in_a_child_of_its_callers_span():
    provider, exported = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    trace.set_tracer_provider(provider)
    with provider.get_tracer("test").start_as_current_span("request") as request:
        handle = jobs.misbehave_async.submit("refuse")
    handle.wait()
    (span,) = (it for it in exported.get_finished_spans() if it.name == "misbehave_async")
    assert span.parent.span_id == request.get_span_context().span_id
    assert span.status.status_code is trace.StatusCode.ERROR
