import asyncio
import signal
import subprocess
import threading

import httpx
import jobs
import pytest
from conftest import TASKYARD, eventually, is_gone, under_way

import taskyard
from taskyard.testing import Server


@pytest.fixture
def work(start, taskyard_server):
    """Starts `taskyard worker jobs:app`, and waits until it works."""
    taskyard_server.connect(jobs.app)

    def work(*flags, **options):
        worker = start(TASKYARD, "worker", "jobs:app", "--processes=1", *flags, **options)
        assert worker.stdout.readline().startswith("working for")
        return worker

    return work


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_a_signal_lets_a_running_task_finish(work, tmp_path, name):
    worker = work(stderr=subprocess.PIPE)
    handle = jobs.block.submit(str(tmp_path / "go"))
    process = under_way(handle).done
    # As systemd does, which signals every process of a service.
    subprocess.run(["sh", "-c", f"kill -{name} {worker.pid} {process}"], check=True)
    assert any("stopping" in line for line in worker.stderr)
    worker.send_signal(signal.SIGHUP)
    later = jobs.add.submit(1)
    eventually(lambda: later.info().wait_reason == "no_worker")
    (tmp_path / "go").touch()
    assert [it.failure for it in handle.wait().attempts] == [None]
    assert worker.wait() == 0 and is_gone(process)


def test_probes_and_metrics_answer_while_a_task_holds_the_gil(start, taskyard_server):
    taskyard_server.connect(jobs.app)
    worker = start(TASKYARD, "worker", "jobs:app", "--processes=1", "--listen=127.0.0.1:0")
    address = worker.stdout.readline().removeprefix("listening on ").strip()
    jobs.add.submit(1).result()
    under_way(jobs.block_async.submit(hold_gil=100))
    with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as client:
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        ended = 'taskyard_worker_attempts_total{pool="process",kind="add",outcome="succeeded"} 1'
        eventually(lambda: ended in client.get("/metrics").text)
        running = 'taskyard_worker_running{pool="async",kind="block_async"} 1'
        assert running in client.get("/metrics").text


def test_a_task_that_outlasts_the_grace_is_handed_back(work):
    worker = work("--shutdown-grace=0")
    handles = [jobs.block.submit(), jobs.block_async.submit()]
    for handle in handles:
        under_way(handle)
    worker.send_signal(signal.SIGINT)
    assert worker.wait() == 0
    for task in (handle.info() for handle in handles):
        assert (task.state, task.attempts[0].failure.reason) == ("queued", "interrupted")


def test_processes_die_with_their_worker(work):
    worker = work()
    pids = under_way(jobs.block.submit(hold_gil=100))
    worker.kill()
    eventually(lambda: is_gone(pids.done) and is_gone(pids.total))


@pytest.mark.parametrize("taskyard_config", ['lease = "2s"'])
def test_a_task_that_holds_the_gil_keeps_its_lease(work):
    work()
    assert [it.failure for it in jobs.block_async.submit(hold_gil=4).wait().attempts] == [None]


def test_a_process_is_replaced_by_count_and_by_memory(taskyard_server):
    taskyard_server.serve(jobs.app, processes=1, max_tasks_per_process=3, max_memory_mib=300)
    pids = [jobs.grow.submit(mib).result() for mib in (0, 0, 0, 0, 300, 0)]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 3, 5]


def test_a_prefetched_task_can_be_cancelled_while_it_waits(taskyard_server):
    taskyard_server.serve(jobs.app, processes=1, prefetch=1)
    first = jobs.block.submit()
    under_way(first)
    second = jobs.add.submit(1)
    next(it for it in second.watch() if it.state == "running")
    second.cancel()
    assert (second.wait().state, first.info().state) == ("cancelled", "running")


def test_forty_kinds_share_one_set_of_slots(taskyard_server):
    app, together = taskyard.App(), threading.Barrier(2, timeout=60)

    def meet() -> int:
        together.wait()
        return threading.get_ident()

    kinds = [app.task(name=f"kind-{number}")(meet) for number in range(40)]
    taskyard_server.serve(app, threads=2)
    assert len({handle.result() for handle in [kind.submit() for kind in kinds]}) <= 4
    listed = subprocess.check_output([TASKYARD, "workers", "--json"], text=True)
    assert [line.count("kind-") for line in listed.splitlines() if "kind-" in line] == [40]


@pytest.mark.parametrize("taskyard_config", ["[queues.exports]"])
def test_a_decorators_options_hold_before_any_worker_has_connected(taskyard_server):
    taskyard_server.connect(jobs.app)
    assert jobs.export.submit("2030-01").info().queue == "exports"


def test_a_worker_shares_the_loop_of_its_program(taskyard_server):
    app = taskyard.App()

    async def main():
        loop = asyncio.get_running_loop()

        @app.task
        async def is_here() -> bool:
            return asyncio.get_running_loop() is loop

        async with app.worker():
            return await (await is_here.submit_async()).result_async()

    assert asyncio.run(main())


def test_a_worker_that_cannot_work_says_why(start, tmp_path):
    def error(*words):
        worker = start(TASKYARD, "worker", *words, stderr=subprocess.PIPE)
        text = worker.communicate()[1]
        assert worker.returncode == 1
        return text

    (tmp_path / "broken.py").write_text("from jobs import app\napp.on_start(lambda: 1 / 0)")
    with Server("[tokens]\nonly = { secret = 'right', roles = ['admin'] }") as server:
        at = ["--server", server.address, "--processes=1"]
        assert "refused the worker" in error("jobs", *at, "--token=wrong")
        assert "did not start: ZeroDivisionError" in error("broken:app", *at)
        assert "cannot listen on" in error("jobs", *at, "--listen", server.address)
        assert "no module 'absent'" in error("absent:app", *at)
        assert "no taskyard.App named 'add'" in error("jobs:add", *at)

        app = taskyard.App()
        app.task(name="local")(lambda: None)
        with pytest.raises(taskyard.InvalidArgument, match="top of a module"):
            server.serve(app, processes=1)
