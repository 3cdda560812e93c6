import os
import subprocess
import sys
import time
from pathlib import Path

import jobs
import pytest

import taskyard
from taskyard.testing import Server

TASKYARD = str(Path(sys.executable).with_name("taskyard"))
# It only turns a hang into a failure.
PATIENCE = 60


def eventually(check):
    """Asks until the answer is true, for what no stream announces."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return answer


def under_way(handle):
    """The task's progress, once it has reported some."""
    return next(it.progress for it in handle.watch() if it.progress.done)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def failure_of(handle):
    with pytest.raises(taskyard.TaskFailed) as raised:
        handle.result()
    return raised.value.task


@pytest.fixture(scope="module")
def served():
    """`jobs.app`, with a server and a worker that the tests of a module share."""
    with Server() as server:
        server.serve(jobs.app, processes=2)
        yield server


@pytest.fixture
def start(tmp_path):
    """Starts a program that can import `jobs`, and ends it with the test."""
    started = []

    def start(*command, **options):
        variables = os.environ | {"PYTHONPATH": str(jobs.FOLDER)} | options.pop("env", {})
        options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path, **options}
        started.append(subprocess.Popen(list(map(str, command)), env=variables, **options))
        return started[-1]

    yield start
    for process in reversed(started):
        process.kill()
        process.wait()


@pytest.fixture
def serve(start):
    """Starts `taskyard serve` in the test's folder, and gives it with its address."""

    def serve(*flags, listen="127.0.0.1:0"):
        server = start(TASKYARD, "serve", "--listen", listen, *flags)
        return server, server.stdout.readline().split()[-1]

    return serve
