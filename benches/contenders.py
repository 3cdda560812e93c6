"""One run of one workload, on Taskyard or on a peer with the best settings found for two cores."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sandbox import NODE, ROOT, BenchmarkError, Process, Settings, conda_program, sandbox

DRIVERS = ROOT / "benches" / "peers"
LATENCY_WARM_UP = 100
POSTGRES: Settings = {"pool": 10, "shared_buffers_mb": 512, "plans": "auto"}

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


def run_taskyard(binary: Path, database: str, workload: str, tasks: int) -> Figures:
    """Runs `taskyard bench`, on SQLite or on a PostgreSQL that is set up as the peers' is."""
    with sandbox() as box:
        command = [binary, "bench", workload, "--json", "--tasks", tasks]
        if database == "PostgreSQL":
            box.postgres(POSTGRES)
            command += ["--database", box.postgres_url()]
        bench = box.start(command, stdout=subprocess.PIPE)
        figures = _read_figures(bench)
        if bench.wait() != 0:
            raise BenchmarkError("taskyard bench failed")
        return figures


def run_peer(name: str, workload: str, tasks: int) -> Figures:
    """Runs a peer's store, worker and producer as three processes, and checks their counts."""
    peer = PEERS[name]
    settings = peer.settings | peer.by_workload.get(workload, {})
    warm_up = LATENCY_WARM_UP if workload == "latency" else 0
    driver = [conda_program(NODE, "node"), "--max-semi-space-size=64", DRIVERS / peer.driver]
    with sandbox() as box:
        store = box.redis() if peer.store == "redis" else box.postgres(settings)
        config = settings | {"workload": workload, "n": tasks, "warmup": warm_up, "port": box.port}
        environment = {**os.environ, "NODE_ENV": "production", "PEER_CONFIG": json.dumps(config)}

        def start(role: str) -> Process:
            pipe = subprocess.PIPE
            return box.start([*driver, role], stdin=pipe, stdout=pipe, env=environment)

        worker = None if workload == "backlog" else start("worker")
        if worker and _read_line(worker) != "ready":
            raise BenchmarkError(f"the worker of {name} did not start")
        figures = _read_figures(start("producer"))

        counts = {"store": figures.pop("stored")}
        if worker:
            counts["worker"] = int(worker.communicate()[0].split()[-1])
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
