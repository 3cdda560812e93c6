"""One run of one workload, on Taskyard or on a peer with the best settings found for two cores."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandbox import NODE, ROOT, BenchmarkError, Process, Sandbox, Settings, conda_program, sandbox

DRIVERS = ROOT / "benches" / "peers"
PYTHON_BIN = ROOT / "target" / "peers" / "python" / "bin"
LATENCY_WARM_UP = 100
POSTGRES: Settings = {"pool": 10, "shared_buffers_mb": 512, "plans": "auto"}
SQLITE, LOCAL, AWAY = "SQLite", "PostgreSQL", "PostgreSQL 1 ms away"
"""Where Taskyard stores its tasks. With the last, a peer's PostgreSQL is as far away."""

Figures = dict[str, Any]


@dataclass(frozen=True)
class Peer:
    """A driver in benches/peers, its settings, and those that differ for a workload."""

    driver: str
    store: str
    settings: Settings
    by_workload: dict[str, Settings] = field(default_factory=dict)


PEERS = {
    "bullmq-fsync": Peer(
        "bullmq.js", "redis", {"concurrency": 100}, {"single": {"concurrency": 200}}
    ),
    "graphile": Peer(
        "graphile.js",
        "postgres",
        {"concurrency": 24, "local_queue": 2000, "batch_delay_ms": 0, "refetch_delay_ms": 0}
        | POSTGRES,
        {
            "single": {
                "batch_delay_ms": 50,
                "refetch_delay_ms": 50,
                "pool": 4,
                "plans": "force_generic_plan",
            },
            "backlog": {"shared_buffers_mb": 128},
        },
    ),
    "taskyard-node": Peer("taskyard.js", "taskyard", {"slots": 2000}),
    "taskyard-async": Peer("taskyard_driver.py", "taskyard", {"concurrency": 2000}),
    "taskyard-plain": Peer(
        "taskyard_driver.py",
        "taskyard",
        {"processes": 2, "prefetch": 500},
        {"latency": {"prefetch": 0}},
    ),
    "taskyard-unprefetched": Peer("taskyard_driver.py", "taskyard", {"processes": 2}),
    "celery": Peer(
        "celery_driver.py", "redis", {"workers": 3, "prefetch": 64}, {"latency": {"workers": 1}}
    ),
    "pgqueuer": Peer(
        "pgqueuer_driver.py",
        "postgres",
        {"batch": 100} | POSTGRES,
        {"bulk": {"workers": 2, "batch": 500}},
    ),
    "pg-boss": Peer(
        "pgboss.js",
        "postgres",
        {"concurrency": 2, "batch": 1000, "notify": 1} | POSTGRES,
        {"single": {"concurrency": 1, "batch": 2000, "notify": 0}},
    ),
}


def install_drivers() -> None:
    """Installs the peers' packages at their pinned versions."""
    quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(["npm", "ci", *quiet], cwd=DRIVERS, check=True, stdout=subprocess.DEVNULL)


def build_node_package() -> None:
    """Builds sdk/node, with a release build of its addon."""
    for command in (["ci", "--no-audit", "--no-fund", "--loglevel=error"], ["run", "build"]):
        subprocess.run(["npm", *command], cwd=ROOT / "sdk/node", check=True, stdout=sys.stderr)


def install_python(wheel: Path | None) -> None:
    """Installs the Python peers, and this wheel or else a release build of sdk/python."""
    subprocess.run([sys.executable, "-m", "venv", PYTHON_BIN.parent], check=True)
    install = [str(PYTHON_BIN / "pip"), "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*install, "--requirement", DRIVERS / "requirements.txt"], check=True)
    subprocess.run([*install, "--force-reinstall", wheel or ROOT / "sdk/python"], check=True)


def run(name: str, database: str, workload: str, tasks: int, binary: Path) -> Figures:
    """Runs a peer, or `taskyard` with any options of its benchmark, as in `taskyard --nodes 3`."""
    if name in PEERS:
        return _run_peer(name, database, workload, tasks, binary)
    with sandbox() as box:
        command = [binary, "bench", workload, "--json", "--tasks", tasks, *name.split()[1:]]
        if database != SQLITE:
            _start_postgres(box, POSTGRES, database, binary)
            command += ["--database", box.postgres_url()]
        bench = box.start(command, stdout=subprocess.PIPE)
        figures = _read_figures(bench)
        if bench.wait() != 0:
            raise BenchmarkError("taskyard bench failed")
        return figures


def _start_postgres(box: Sandbox, settings: Settings, database: str, binary: Path) -> Process:
    server = box.postgres(settings)
    if database == AWAY:
        box.move_postgres_away(binary, "1ms")
    return server


def _run_peer(name: str, database: str, workload: str, tasks: int, binary: Path) -> Figures:
    """Runs a peer's store, workers and producer as processes, and checks their counts."""
    peer = PEERS[name]
    settings = peer.settings | peer.by_workload.get(workload, {})
    warm_up = LATENCY_WARM_UP if workload == "latency" else 0
    if peer.driver.endswith(".py"):
        # The server is the wheel's own, which is the one that a Python team has.
        driver, binary = (
            [PYTHON_BIN / "python", "-B", DRIVERS / peer.driver],
            PYTHON_BIN / "taskyard",
        )
    else:
        driver = [conda_program(NODE, "node"), "--max-semi-space-size=64", DRIVERS / peer.driver]
    with sandbox() as box:
        if peer.store == "taskyard" and database == SQLITE:
            store = box.taskyard(binary)
        elif peer.store == "taskyard":
            _start_postgres(box, POSTGRES, database, binary)
            store = box.taskyard(binary, box.postgres_url())
        elif peer.store == "redis":
            store = box.redis()
        else:
            store = _start_postgres(box, settings, database, binary)
        config = settings | {"workload": workload, "n": tasks, "warmup": warm_up, "port": box.port}
        environment = {**os.environ, "NODE_ENV": "production", "PEER_CONFIG": json.dumps(config)}

        def start(role: str) -> Process:
            pipe = subprocess.PIPE
            return box.start([*driver, role], stdin=pipe, stdout=pipe, env=environment)

        workers = []
        for _ in range(0 if workload == "backlog" else int(settings.get("workers", 1))):
            workers.append(start("worker"))
            if _read_line(workers[-1]) != "ready":
                raise BenchmarkError(f"a worker of {name} did not start")
        figures = _read_figures(start("producer"))

        counts = {"store": figures.pop("stored")}
        if workers:
            counts["workers"] = sum(int(it.communicate()[0].split()[-1]) for it in workers)
        else:
            # While the producer is connected: PostgreSQL's buffers count only if they are mapped.
            figures = box.footprint(store)
        for source, count in counts.items():
            if count != tasks + warm_up:
                raise BenchmarkError(f"the {source} counted {count} tasks, not {tasks + warm_up}")
        return {"peer": name, "workload": workload, "n": tasks, **figures, "settings": settings}


def _read_line(process: Process) -> str:
    return process.stdout.readline().strip() if process.stdout else ""


def _read_figures(process: Process) -> Figures:
    line = _read_line(process)
    if not line.startswith("{"):
        raise BenchmarkError("the run gave no figures")
    figures: Figures = json.loads(line)
    return figures
