"""Throwaway processes and stores on free loopback ports."""

import contextlib
import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
NODE = "nodejs=24.16.0"
REDIS = "redis-server=8.8.0"

Process = subprocess.Popen[str]
Settings = dict[str, int | str]


class BenchmarkError(Exception):
    """A run that gave no figure."""


def conda_program(package: str, program: str) -> Path:
    """The path of a program from conda-forge, which is installed on first use."""
    folder = ROOT / "target" / "peers" / package.replace("=", "-")
    path = folder / "bin" / program
    if not path.exists():
        create = ["micromamba", "create", "-qy", "-p", str(folder), "-c", "conda-forge", package]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
    return path


class Sandbox:
    """A folder and the processes started in it. Made by `sandbox`."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="compare-")))
        self.data = self.folder / "data"
        self.data.mkdir()
        self.log = stack.enter_context((self.folder / "log").open("a"))
        self.port = _free_port()
        """Where the store that was started last listens."""

    def start(
        self, command: Sequence[object], stop: signal.Signals = signal.SIGTERM, **options: Any
    ) -> Process:
        """Starts a process, which gets the signal `stop` when the sandbox closes."""
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=self.folder,
            text=True,
            stderr=self.log,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": self.log, **options},
        )
        self.stack.callback(_stop, process, stop)
        return process

    def taskyard(self, binary: Path, database: str | None = None) -> Process:
        """Taskyard with its default settings, on SQLite unless a database is given."""
        self.port = _free_port()
        place = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", self.folder / "taskyard"]
        place += ["--database", database] if database else []
        return _when_ready(self.start([binary, "serve", *place]), self._is_listening)

    def redis(self) -> Process:
        """Redis, syncing its log before every reply."""
        program = conda_program(REDIS, "redis-server")
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.data, "--save", ""]
        synced = ["--appendonly", "yes", "--appendfsync", "always"]
        no_rewrite = ["--auto-aof-rewrite-min-size", "2gb"]
        server = self.start([program, *place, *synced, *no_rewrite], signal.SIGKILL)
        return _when_ready(server, self._is_listening)

    def postgres(self, settings: Settings) -> Process:
        """PostgreSQL with synced commits, for the user `bench`."""
        programs = Path(os.environ.get("POSTGRES_BIN", "/usr/lib/postgresql/15/bin"))
        user: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            self.folder.chmod(0o711)
            os.chown(self.data, nobody.pw_uid, nobody.pw_gid)
        setup = ["-U", "bench", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        if self.start([programs / "initdb", "-D", self.data, *setup], **user).wait() != 0:
            raise BenchmarkError("initdb failed")
        options = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on",
            "synchronous_commit": "on",
            "max_connections": 200,
            "jit": "off",
            "shared_buffers": f"{settings['shared_buffers_mb']}MB",
            "max_wal_size": "4GB",
            "random_page_cost": 1.1,
            "plan_cache_mode": settings["plans"],
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        command = [programs / "postgres", "-D", self.data, *flags]
        server = self.start(command, signal.SIGQUIT, **user)
        probe = [programs / "pg_isready", "-q", "-d", self.postgres_url()]
        return _when_ready(server, lambda: self.start(probe).wait() == 0)

    def postgres_url(self) -> str:
        """Where `postgres` listens."""
        return f"postgres://bench@127.0.0.1:{self.port}/postgres"

    def move_postgres_away(self, binary: Path, round_trip: str) -> None:
        """Puts a proxy with this delay before `postgres`. From then on `port` is the proxy's."""
        command = [binary, "bench-process", "proxy", self.postgres_url(), round_trip]
        proxy = self.start(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        port = urlsplit(proxy.stdout.readline()).port if proxy.stdout else None
        if port is None:
            raise BenchmarkError("the proxy did not start")
        self.port = port

    def footprint(self, server: Process) -> dict[str, float]:
        """The memory of a store's processes, with shared pages counted once, and its disk use."""
        resident_kib = 0
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
                if server.pid in (int(process.name), parent):
                    rollup = (process / "smaps_rollup").read_text().split()
                    resident_kib += int(rollup[rollup.index("Pss:") + 1])
        disk = sum(file.stat().st_size for file in self.data.rglob("*") if file.is_file())
        return {"resident_mib": round(resident_kib / 1024), "disk_mib": round(disk / 2**20)}

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextlib.contextmanager
def sandbox() -> Iterator[Sandbox]:
    """A sandbox that is gone afterwards. A failure in it shows the end of its log."""
    with contextlib.ExitStack() as stack:
        box = Sandbox(stack)
        try:
            yield box
        except BenchmarkError as error:
            log = (box.folder / "log").read_text(errors="replace")
            raise BenchmarkError(f"{log[-3000:]}{error}") from error


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _stop(process: Process, first: signal.Signals) -> None:
    for attempt in (first, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, attempt)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)


def _when_ready(server: Process, is_ready: Callable[[], bool]) -> Process:
    deadline = time.monotonic() + 60
    while not is_ready():
        if server.poll() is not None or time.monotonic() > deadline:
            raise BenchmarkError("the store did not start")
        time.sleep(0.05)
    return server
