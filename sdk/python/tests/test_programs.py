"""Whole programs, as their users start them."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import jobs
import pytest
from conftest import PATIENCE, TASKYARD, eventually, under_way

import taskyard

EXAMPLES = Path(__file__).parents[3] / "examples"
GREETER = """
import taskyard

app = taskyard.App()

@app.task
def greet(name: str) -> str:
    return f"{GREETING} {name}"
"""


def listening(start, *command, **options):
    """Starts a web server on a socket that is already bound, and gives a client of it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [word.format(listener.fileno()) for word in command]
        server = start(sys.executable, "-m", *words, pass_fds=[listener.fileno()], **options)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    return server, httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)


def test_dev_serves_and_reloads(start, tmp_path):
    source = tmp_path / "greeter.py"
    source.write_text(GREETER + "GREETING = 'hello'")
    dev = start(TASKYARD, "dev", "greeter:app", "--listen", "127.0.0.1:0", "--processes", "1")
    address = dev.stdout.readline().split()[-1]
    submit = [TASKYARD, "submit", "greet", '{"name": "you"}', "--watch", "--server", address]
    assert subprocess.check_output(submit, text=True).strip() == '"hello you"'
    assert "Taskyard" in httpx.get(f"http://{address}/", trust_env=False).text

    source.write_text(GREETER + "GREETING = 'hi'")
    greet = taskyard.App(address).kind("greet")
    eventually(lambda: greet.submit(name="you").result() == "hi you")
    dev.send_signal(signal.SIGINT)
    dev.stdout.read()
    assert dev.wait() == 0


def test_dev_drains_when_its_terminal_hangs_up(start, tmp_path):
    flags = ["--listen=127.0.0.1:0", "--processes=1", "--shutdown-grace=1h"]
    dev = start(TASKYARD, "dev", "jobs:app", *flags, stderr=subprocess.PIPE)
    block = taskyard.App(dev.stdout.readline().split()[-1]).kind("block")
    handle = block.submit(until=str(tmp_path / "go"))
    under_way(handle)
    changes = handle.watch()
    next(changes)
    dev.send_signal(signal.SIGHUP)
    assert any("stopping" in line for line in dev.stderr)
    dev.send_signal(signal.SIGHUP)
    (tmp_path / "go").touch()
    assert [it.failure for it in list(changes)[-1].attempts] == [None]
    assert dev.wait() == 0


def test_a_script_can_be_its_own_worker(start, tmp_path, taskyard_server):
    main = """
GREETING = "hello"
if __name__ == "__main__":
    with app.worker(processes=1):
        print(greet.submit("me").result())
"""
    (tmp_path / "script.py").write_text(GREETER + main)
    assert start(sys.executable, "script.py").communicate()[0] == "hello me\n"


def test_a_watch_and_a_worker_outlast_the_server(serve, start, tmp_path):
    server, address = serve()
    start(TASKYARD, "worker", "jobs:app", "--server", address, "--processes=1")
    handle = taskyard.App(address).kind("block").submit(until=str(tmp_path / "go"))
    under_way(handle)
    updates = handle.watch()
    assert next(updates).state == "running"
    server.kill()
    server.wait()
    (tmp_path / "go").touch()
    serve(listen=address)
    assert [it.failure for it in list(updates)[-1].attempts] == [None]


def test_an_app_that_was_used_before_a_fork_works_after_it(start, tmp_path, taskyard_server):
    (tmp_path / "site_.py").write_text("""
import asyncio, taskyard
echo = taskyard.App().kind("echo")
echo.submit("before the fork").result()

def application(environ, respond):
    respond("200 OK", [])
    handles = [echo.submit(1), asyncio.run(echo.submit_async(2))]
    return [repr([(handle.result(), handle.duplicate) for handle in handles]).encode()]
""")
    command = ["gunicorn", "--preload", "--workers=2", "--no-control-socket", "--bind=fd://{}"]
    server, client = listening(start, *command, "site_")
    with client:
        assert {client.get("/").text for _ in range(6)} == {"[(1, False), (2, False)]"}
    server.terminate()
    assert server.wait() == 0


@pytest.mark.parametrize("wait", ["handle.result()", "asyncio.run(handle.result_async())"])
def test_ctrl_c_ends_a_wait(start, taskyard_server, wait):
    program = f"""
import asyncio, os, signal, threading, taskyard
handle = taskyard.App().kind("idle").submit()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    {wait}
except KeyboardInterrupt:
    print(handle.cancel().state)
"""
    assert start(sys.executable, "-c", program).communicate()[0] == "cancelled\n"


def test_generated_stubs_still_import(start, tmp_path):
    (tmp_path / "taskyard/v1").mkdir(parents=True)
    (tmp_path / "taskyard/v1/task_pb2.py").write_text("print('stub')")
    program = "from taskyard.v1 import task_pb2; from taskyard import App"
    assert start(sys.executable, "-c", program).communicate()[0] == "stub\n"


def test_the_command_can_start_itself():
    bench = [TASKYARD, "bench", "latency", "--tasks", "5", "--json"]
    assert json.loads(subprocess.check_output(bench))["p50_ms"] > 0


def test_the_fastapi_example_streams_progress_and_the_file(start, taskyard_server):
    variables = {"PYTHONPATH": str(EXAMPLES / "fastapi")}
    start(TASKYARD, "worker", "exports:app", "--processes=1", env=variables).stdout.readline()
    _, client = listening(start, "uvicorn", "web:web", "--fd={}", env=variables)
    with client:
        assert "EventSource" in client.get("/").text
        id = client.post("/exports", params={"rows": 30}).json()["id"]
        events = client.get(f"/exports/{id}/events").text.split("data: ")[1:]
        last = json.loads(events[-1])
        assert (last["state"], last["done"], last["total"]) == ("succeeded", 30, 30)
        assert len(client.get(f"/exports/{id}/file").text.splitlines()) == 31
        assert client.get("/exports/absent/events").status_code == 404


def test_a_django_project_enqueues_and_reads_results(start, serve, tmp_path):
    (tmp_path / "shop.toml").write_text("inbox = true\ndatabase = 'sqlite://shop.db'")
    _, address = serve("--config", "shop.toml")
    variables = {"DJANGO_SETTINGS_MODULE": "shop.settings", "TASKYARD_SERVER": address}
    start(TASKYARD, "worker", "taskyard.django:app", "--processes=1", env=variables)
    assert start(sys.executable, "-m", "shop.check", env=variables).wait() == 0


def test_a_type_checker_sees_arguments_and_results(tmp_path):
    sample = jobs.FOLDER / "typed.py"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, sample]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
