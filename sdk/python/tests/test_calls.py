import asyncio
import datetime
import io
import json
import pickle
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import jobs
import pydantic
import pytest
from conftest import failure_of
from jobs import add, app

import taskyard
from taskyard import Rate, State

pytestmark = pytest.mark.usefixtures("served")
idle = app.kind("idle")


class Reading(pydantic.BaseModel):
    level: float | None = None
    key: pydantic.SecretStr | None = None


def test_a_task_is_a_function_and_a_json_object_of_its_arguments():
    handle = add.submit(2, b=3)
    assert handle.result() == add(2, b=3) == 5
    assert (handle.info().kind, handle.info().payload) == ("add", {"a": 2, "b": 3})
    assert app.kind("add").submit(a=7).result() == 8


def test_values_come_back_as_their_annotations_say():
    line = jobs.Line(uuid.uuid4(), 10**40 + 1)
    order = jobs.Order(day=datetime.date(2030, 1, 2), lines=[line], Note="aliased")
    assert jobs.first_line.submit(order).result() == line
    assert jobs.same.submit(["NaN", "\0é", 0.1]).result() == ["NaN", "\0é", 0.1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: add.submit("two"), "add: a: Input should be a valid integer"),
        (lambda: add.submit(), "a: Field required"),
        (lambda: add.submit(1, c=2), "c: Extra inputs"),
        (lambda: add.submit(1, 2, 3), "too many positional"),
        (lambda: add.submit(1, a=2), "multiple values"),
        (lambda: jobs.first_line.submit({"day": "2030-01-01", "lines": [{}]}), "lines.0.sku"),
        (lambda: jobs.same.submit(object()), "not JSON"),
        (lambda: jobs.same.submit({"x": float("inf")}), "value.x is inf"),
        (lambda: jobs.same.submit(Reading(level=float("nan"))), "value.level is nan"),
        (lambda: jobs.same.submit(Reading(key="sesame")), "value.key is a secret"),
        (lambda: add.options(priority=2**40), "priority: expected a whole number"),
        (lambda: jobs.same.submit("x" * 2**20), "over the limit of 1 MiB"),
        (lambda: add.options(delay=-1), "delay"),
        (lambda: add.options(run_time=datetime.datetime.max.replace(tzinfo=None)), "time zone"),
        (lambda: add.options(countdown=1), "'countdown' is not one of"),
        (lambda: add.options(id="no spaces").submit(1), "id"),
        (lambda: app.tasks.cancel(kind="add", key=None), "key: is None"),
        (lambda: app.task(lambda *numbers: 0), "cannot be passed by name"),
        (lambda: app.task(name="add")(lambda: 0), "already the kind of jobs.add"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(taskyard.InvalidArgument, match=cause):
        call()


def test_errors_carry_the_reason_of_the_service():
    assert not add.options(id="once").submit(1).duplicate
    assert add.options(id="once").submit(1).duplicate
    with pytest.raises(taskyard.AlreadyExists) as taken:
        add.options(id="once").submit(2)
    with pytest.raises(taskyard.NotFound) as missing:
        app.handle("nothing").result()
    assert (taken.value.reason, missing.value.reason) == ("ID_TAKEN", "TASK_NOT_FOUND")
    assert pickle.loads(pickle.dumps(taken.value)).reason == "ID_TAKEN"
    with pytest.raises(taskyard.Unavailable):
        taskyard.App("127.0.0.1:1", retry_for=0).kind("add").submit()


def test_submits_that_travel_together_are_answered_alone():
    app.queues.set("small", concurrency=1, capacity=4)

    async def submit():
        small = idle.options(queue="small")
        calls = [small.submit_async(n=n) for n in range(40)]
        return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(submit())
    stored = {n: it for n, it in enumerate(answers) if isinstance(it, taskyard.Handle)}
    assert len(stored) == app.queues.get("small").counts.queued == 5
    assert all(handle.info().payload == {"n": n} for n, handle in stored.items())
    refused = [it for it in answers if isinstance(it, taskyard.QueueFull)]
    assert len(refused) == 35 and refused[0].retry_after > 0


def test_many_threads_and_loops_share_an_app():
    async def on_a_loop(first):
        handles = await asyncio.gather(*(jobs.add_async.submit_async(first + n) for n in range(20)))
        return [await handle.result_async() for handle in handles]

    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda first: asyncio.run(on_a_loop(first)), range(0, 160, 20))
    assert [it for some in results for it in some] == list(range(1, 161))


def test_many_are_stored_in_order_and_a_refusal_says_which_were():
    handles = idle.submit_many({"n": n} for n in range(2500))
    assert [handles[n].info().payload["n"] for n in (0, 2000, 2499)] == [0, 2000, 2499]
    with pytest.raises(taskyard.NotFound, match="absent") as raised:
        app.submit_many([add.spec(1), add.options(queue="absent").spec(2)])
    assert [handle.result() for handle in raised.value.submitted] == [2]


def test_a_graph_is_stored_whole_or_not_at_all():
    earlier = add.submit(100)
    assert jobs.total.options(depends_on=[add.spec(1), earlier]).spec().submit().result() == 103
    with pytest.raises(taskyard.NotFound):
        app.submit_all([add.options(id="half").spec(1), add.options(queue="absent").spec(1)])
    with pytest.raises(taskyard.NotFound):
        app.handle("half").info()


def test_a_group_counts_its_children_and_gives_their_results():
    group = app.group((add.spec(n) for n in range(3)), title="sums")
    assert group.results() == [1, 2, 3]
    assert (group.info().title, group.info().children.succeeded) == ("sums", 3)


def test_a_task_can_be_updated_cancelled_retried_and_deleted():
    handle = add.options(delay=datetime.timedelta(hours=1)).submit(1)
    with pytest.raises(TimeoutError, match=handle.id):
        handle.result(timeout=0.01)
    with pytest.raises(TimeoutError, match=handle.id):
        asyncio.run(handle.result_async(timeout=0.01))
    assert handle.update(priority=4).priority == 4
    assert handle.update(delay=7200).wait_reason == "delayed"
    assert asyncio.run(handle.cancel_async()).state is State.CANCELLED
    with pytest.raises(taskyard.TaskCancelled):
        handle.result()
    handle.retry({"a": 9})
    handle.update(delay=0)
    assert handle.result() == 10
    handle.delete()
    with pytest.raises(taskyard.NotFound):
        handle.info()


def test_a_unique_task_is_debounced_and_a_held_one_released():
    held = add.options(hold=True, unique=taskyard.Unique("sum", replace=True))
    first, second = held.submit(1), held.submit(2)
    assert (second.id, second.duplicate) == (first.id, True)
    first.release()
    assert first.result() == 3


def test_a_link_can_release_a_task():
    handle = add.options(hold=True).submit(1)
    link = handle.share(60, may_release=True)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(link.release_url, json.dumps({"a": 5}).encode()).close()
    assert handle.result() == 6


def test_files_are_downloaded_whole(tmp_path):
    handle = jobs.export.submit("2030-01", rows=5000)
    updates = list(handle.watch())
    assert updates[-1].progress == taskyard.Progress(1, 5000, "reading")
    assert {file.name for file in updates[-1].files} == {"jobs.py", "data/rows.bin"}
    handle.download("data/rows.bin", tmp_path)
    assert (tmp_path / "rows.bin").read_bytes() == bytes(range(256)) * 5000
    asyncio.run(handle.download_async("jobs.py", copy := io.BytesIO()))
    assert copy.getvalue() == (jobs.FOLDER / "jobs.py").read_bytes()
    with pytest.raises(taskyard.NotFound):
        handle.download("absent", tmp_path / "absent")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.bin"]


def test_a_filter_lists_follows_and_changes_tasks():
    ids = {it.id for it in idle.options(key="acme").submit_many([{}, {}])}
    assert {it.id for it in app.tasks.list(key="acme", states=[State.QUEUED])} == ids
    for none in ([], iter([])):
        with pytest.raises(taskyard.InvalidArgument, match="leave it out"):
            app.tasks.cancel(key="acme", states=none)
    changes = app.tasks.watch(key="acme")
    assert {next(changes).id, next(changes).id} == ids
    assert app.tasks.cancel(key="acme", dry_run=True) == app.tasks.cancel(key="acme") == 2
    assert next(it for it in changes if it.state.is_final).id in ids
    assert app.tasks.retry(key="acme", kind=idle) == 2


def test_failures_are_summarized_and_selected():
    failed = [failure_of(app.kind("add").options(key="bad").submit(a=it)) for it in "xy"]
    (group,) = app.tasks.summarize("failure", key="bad").groups
    assert (group.count, group.example_id) == (2, failed[-1].id)
    assert app.tasks.delete(failure_group=group.name, failure_reason="error", key="bad") == 2


def test_queues_and_keys_have_settings():
    settings = {"key_concurrency": 2, "rate": Rate(5, 60), "when_full": "wait", "paused": True}
    assert app.queues.set("limited", **settings).settings == settings
    assert "key_concurrency" not in app.queues.set("limited", key_concurrency=None).settings
    app.queues.set_key("limited", "acme", weight=3)
    assert [(it.key, it.settings) for it in app.queues.keys("limited")] == [("acme", {"weight": 3})]
    assert app.queues.drained("limited").counts == taskyard.Counts()
    app.queues.delete("limited")
    assert "limited" not in [queue.name for queue in app.queues.list()]


def test_a_schedule_fires_a_graph():
    first = add.options(id="first").spec(4)
    last = jobs.total.options(id="last", depends_on=first).spec()
    assert len(app.schedules.set("yearly", "@yearly", last, time_zone="Asia/Tokyo").next_times) == 5
    assert app.schedules.pause("yearly").status == "paused"
    firing = app.schedules.trigger("yearly")
    assert jobs.total.handle(f"{firing.id}:last").result() == 5
    assert app.schedules.resume("yearly").status == "active"
    app.schedules.delete("yearly")
    assert app.schedules.list() == []


def test_an_expired_task_says_so():
    assert failure_of(idle.options(ttl=0.01).submit()).failure.reason == "expired"
