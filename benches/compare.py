"""Measures Taskyard beside other task queues, in turn, and prints a table of medians.

Each run's line of JSON goes to standard error. Run nothing else meanwhile, and let TMPDIR be on
the disk to be measured. Needs Linux, cargo, npm, micromamba and PostgreSQL, whose programs are
looked for in $POSTGRES_BIN or else /usr/lib/postgresql/15/bin.
"""

import argparse
import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from contenders import (
    AWAY,
    LOCAL,
    PEERS,
    SQLITE,
    Figures,
    build_node_package,
    install_drivers,
    install_python,
    run,
)
from sandbox import ROOT, BenchmarkError

TASKS = {"bulk": 100_000, "single": 20_000, "latency": 500, "backlog": 1_000_000}


@dataclass(frozen=True)
class Row:
    """A workload, where Taskyard stores it, whom it meets, and which figures are compared."""

    workload: str
    database: str
    peers: tuple[str, ...]
    figures: tuple[str, ...] = ("tasks_per_s",)
    ours: str = "taskyard"
    tasks: int | None = None
    """In place of the workload's own number, for a slow peer."""


PERCENTILES = ("p50_ms", "p99_ms")
THREE_NODES = "taskyard --nodes 3"
ROWS = {
    "bulk": Row("bulk", SQLITE, ("graphile",)),
    "single": Row("single", SQLITE, ("bullmq-fsync",)),
    "latency": Row("latency", SQLITE, ("bullmq-fsync",), PERCENTILES),
    "bulk-postgres": Row("bulk", LOCAL, ("pg-boss",)),
    "single-postgres": Row("single", LOCAL, ("pg-boss", "graphile")),
    "backlog": Row("backlog", SQLITE, ("graphile",), ("resident_mib", "disk_mib")),
    "bulk-away": Row("bulk", AWAY, ("pg-boss", "graphile", THREE_NODES)),
    "single-away": Row("single", AWAY, ("graphile", THREE_NODES)),
    "latency-away": Row("latency", AWAY, ("graphile", THREE_NODES), PERCENTILES),
    "bulk-node": Row("bulk", SQLITE, ("graphile", "bullmq-fsync"), ours="taskyard-node"),
    "single-node": Row("single", SQLITE, ("bullmq-fsync",), ours="taskyard-node"),
    "latency-node": Row("latency", SQLITE, ("bullmq-fsync",), PERCENTILES, ours="taskyard-node"),
    "bulk-node-away": Row("bulk", AWAY, ("pg-boss", "graphile"), ours="taskyard-node"),
    "single-node-away": Row("single", AWAY, ("graphile",), ours="taskyard-node"),
    "bulk-async": Row("bulk", SQLITE, ("pgqueuer",), ours="taskyard-async", tasks=50_000),
    "single-async": Row("single", SQLITE, ("pgqueuer",), ours="taskyard-async", tasks=10_000),
    "bulk-async-away": Row("bulk", AWAY, ("pgqueuer",), ours="taskyard-async", tasks=50_000),
    "single-async-away": Row("single", AWAY, ("pgqueuer",), ours="taskyard-async", tasks=10_000),
    "bulk-plain": Row("bulk", SQLITE, ("celery",), ours="taskyard-plain", tasks=20_000),
    "single-plain": Row("single", SQLITE, ("celery",), ours="taskyard-plain"),
    "bulk-unprefetched": Row(
        "bulk", SQLITE, ("celery",), ours="taskyard-unprefetched", tasks=20_000
    ),
    "latency-plain": Row("latency", SQLITE, ("celery",), PERCENTILES, ours="taskyard-plain"),
}


def measure(row: Row, binary: Path, pairs: int, tasks: int) -> list[str]:
    """Runs the contenders in turn, so that the machine's drift falls on each alike."""
    runs: dict[str, list[Figures]] = {name: [] for name in (row.ours, *row.peers)}
    for _ in range(pairs):
        for name, results in runs.items():
            results.append(run(name, row.database, row.workload, tasks, binary))
            print(json.dumps(results[-1]), file=sys.stderr)

    lines = []
    for peer in row.peers:
        for figure in row.figures:
            ours, theirs = (median(it[figure] for it in runs[who]) for who in (row.ours, peer))
            workload = row.workload + row.ours.removeprefix("taskyard")
            cells = [workload, row.database, figure, f"{ours:,g}", peer, f"{theirs:,g}"]
            lines.append(f"| {' | '.join(cells)} | {ours / theirs:.2f} |")
    return lines


def arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--pairs", type=int, default=3, help="runs of each contender (default 3)")
    parser.add_argument("--tasks", type=int, help="in place of each workload's own number")
    parser.add_argument("--binary", type=Path, help="in place of fresh builds of it and sdk/node")
    parser.add_argument("--wheel", type=Path, help="in place of a fresh build of sdk/python")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"no row is named {', '.join(sorted(unknown))}")
    if given.pairs < 1 or (given.tasks is not None and given.tasks < 1):
        parser.error("--pairs and --tasks must be at least 1")
    return given


def main() -> None:
    """Prints each row as soon as it is measured."""
    given = arguments()
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    rows = [ROWS[name] for name in given.rows or ROWS]
    in_python = [PEERS[row.peers[0]].driver.endswith(".py") for row in rows]
    if any(in_python):
        install_python(given.wheel)
    if not all(in_python):
        install_drivers()
    if not all(in_python) and not given.binary:
        build = ["cargo", "build", "--release", "--locked", "--target-dir", "target"]
        subprocess.run(build, cwd=ROOT, check=True)
        if any(row.ours == "taskyard-node" for row in rows):
            build_node_package()
    binary = (given.binary or ROOT / "target/release/taskyard").resolve()
    print("| workload | Taskyard on | figure | Taskyard | peer | peer's | ratio |")
    print("|---|---|---|--:|---|--:|--:|", flush=True)
    for row in rows:
        lines = measure(row, binary, given.pairs, given.tasks or row.tasks or TASKS[row.workload])
        print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare: {error}")
    except KeyboardInterrupt:
        sys.exit("compare: interrupted")
