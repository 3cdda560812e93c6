"""`taskyard dev`: a server, and a worker that restarts when the code changes."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

PARENT = "TASKYARD_DEV_PARENT"
"""The variable by which the server and the worker know to end if this process is killed."""

_INTERVAL = 0.3
_SKIPPED = {"__pycache__", "node_modules", "site-packages", "taskyard-data", "target"}


def _interrupt(*_: object) -> None:
    # A closing terminal may hang up twice, and the second must not cut the drain short.
    signal.signal(signal.SIGHUP, lambda *_: None)
    raise KeyboardInterrupt


def run(server_flags: list[str], worker_flags: list[str]) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    try:
        serve = ["serve", "--shutdown-delay=0s", *server_flags]
        with _running(serve, stdout=subprocess.PIPE) as server:
            line = server.stdout.readline() if server.stdout else ""
            if not line:
                return server.wait() or 1
            print(line, end="", flush=True)
            # A task that is cut off by a reload runs again, so there is little to wait for.
            graces = ["--shutdown-grace=1s", "--stop-grace=1s"]
            worker = ["worker", f"--server={line.split()[-1]}", *graces, *worker_flags]
            while server.poll() is None:
                _work_until_changed(worker, server)
            return server.returncode or 1
    except KeyboardInterrupt:
        return 0


def _work_until_changed(arguments: list[str], server: subprocess.Popen[str]) -> None:
    sources, has_ended = _sources(), False
    with _running(arguments) as worker:
        while server.poll() is None:
            time.sleep(_INTERVAL)
            if changed := _sources().items() ^ sources.items():
                return _say(f"{os.path.relpath(min(changed)[0])} changed; restarting the worker")
            if not has_ended and (has_ended := worker.poll() is not None):
                _say("the worker has ended; it starts again when a file changes")


@contextlib.contextmanager
def _running(arguments: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    # Cached bytecode can miss an edit within one second.
    variables = {PARENT: str(os.getpid()), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    # In a session of its own, so that after Ctrl-C the worker stops before the server does.
    process = subprocess.Popen(
        [sys.executable, "-m", "taskyard", *arguments],
        env=os.environ | variables,
        start_new_session=True,
        text=True,
        **options,
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait()
        finally:
            process.kill()


def _sources() -> dict[str, tuple[int, int]]:
    """When each Python file under this folder was changed, and its size."""
    found = {}
    for folder, folders, files in os.walk("."):
        is_environment = "pyvenv.cfg" in files and folder != "."
        folders[:] = [
            it for it in folders if not (is_environment or it[0] == "." or it in _SKIPPED)
        ]
        for path in (os.path.join(folder, file) for file in files if file.endswith(".py")):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                found[path] = (status.st_mtime_ns, status.st_size)
    return found


def _say(text: str) -> None:
    print(f"taskyard dev: {text}", file=sys.stderr, flush=True)
