"""The `taskyard` command. `dev` and `worker MODULE:APP` are here, and the rest is Rust's."""

from __future__ import annotations

import argparse
import os
import re
import signal
import sys
from typing import Any, NoReturn

from . import _dev, _native
from ._errors import Error
from ._registry import load
from ._worker import Settings, Worker

_HELP = """\
For Python:
  taskyard dev jobs:app      Run a server, and a worker that reloads
  taskyard worker jobs:app   Run an app's tasks for a server elsewhere"""

_NUMBERS = {
    "processes": "for plain functions; 0 runs them on threads (default: one for each core)",
    "threads": "functions on threads at once (default: 16)",
    "concurrency": "async functions at once (default: 100)",
    "prefetch": "more tasks to hold for each process, for very short ones (default: 0)",
    "max-tasks-per-process": "replace a process after this many tasks",
    "max-memory-mib": "replace a process that holds more than this after a task",
}
_CONNECTION = {
    "server": "HOST:PORT or https://HOST:PORT",
    "token": "a bearer token",
    "tls-ca": "trust this PEM certificate in place of the system's authorities",
    "tls-cert": "a client certificate, as PEM",
    "tls-key": "its private key, as PEM",
}


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h|)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected a duration such as 30s or 5m, not {text!r}")
    return float(match[1]) * {"ms": 0.001, "m": 60, "h": 3600}.get(match[2], 1)


def _names(text: str) -> list[str]:
    return text.split(",")


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"taskyard {command}", description=description, allow_abbrev=False
    )
    add = parser.add_argument
    add("app", metavar="MODULE:APP", help="the app, as in jobs:app")
    for name, help in _NUMBERS.items():
        add(f"--{name}", type=int, metavar="N", help=help)
    for name in ("queue", "kind"):
        help = f"take tasks of these {name}s only"
        add(f"--{name}", dest=f"{name}s", action="extend", type=_names, metavar="NAME", help=help)
    add("--name", help="what `taskyard workers` calls it (default: the host's name)")
    for name, help in [
        ("shutdown-grace", "how long SIGTERM lets running tasks finish (default: 15s)"),
        ("stop-grace", "from interrupting a function until killing its process (default: 10s)"),
    ]:
        add(f"--{name}", type=duration, metavar="DURATION", help=help)
    return parser


def _work(arguments: list[str]) -> int:
    parser = _parser("worker", "Runs an app's tasks. It waits for the server if need be.")
    parser.epilog = "`taskyard worker --config FILE` runs a file's command and url kinds instead."
    parser.add_argument(
        "--listen",
        metavar="ADDRESS",
        default=os.environ.get("TASKYARD_WORKER_LISTEN") or None,
        help="HOST:PORT for /healthz, /readyz and /metrics (default: $TASKYARD_WORKER_LISTEN)",
    )
    for name, help in _CONNECTION.items():
        variable = f"TASKYARD_{name.upper().replace('-', '_')}"
        parser.add_argument(f"--{name}", help=f"{help} (default: the app's, or ${variable})")
    given = {name: it for name, it in vars(parser.parse_args(arguments)).items() if it is not None}
    settings: Any = {name: given.pop(name) for name in given.keys() & Settings.__annotations__}
    target = given.pop("app")
    # So that other apps in the program, and the commands that its tasks run, find the server too.
    os.environ.update({f"TASKYARD_{name.upper()}": value for name, value in given.items()})
    sys.path.insert(0, os.getcwd())
    registry = load(target)
    service = registry.service
    service.configure(service.options | given)
    worker = Worker(registry, settings)

    def announce() -> None:
        if worker.address:
            print(f"listening on {worker.address}")
        kinds = ", ".join(settings.get("kinds") or registry.definitions)
        print(f"working for {service.connection.origin()}: {kinds}", flush=True)

    worker.run(announce)
    return 0


def _develop(arguments: list[str]) -> int:
    server = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser = _parser("dev", "Runs a server, and a worker that restarts when a .py file changes.")
    for add in (server.add_argument, parser.add_argument):
        add("--listen", metavar="ADDRESS", help="HOST:PORT (default: 127.0.0.1:50051)")
        add("--config", "-c", metavar="FILE", help="the server's configuration file")
        add("--data-dir", metavar="DIR", help="where tasks are kept (default: ./taskyard-data)")
        add("--database", metavar="URL", help="a database in place of SQLite")
    parser.parse_args(arguments)
    given, worker = server.parse_known_args(arguments)
    flags = [f"--{name.replace('_', '-')}={it}" for name, it in vars(given).items() if it]
    return _dev.run(flags, worker)


def _names_an_app(arguments: list[str]) -> bool:
    """Whether `worker` is to run Python, and not a configuration's kinds."""
    if any(re.match("-c|--config", word) for word in arguments):
        return False
    before = ["", *arguments]
    return not os.environ.get("TASKYARD_CONFIG") or any(
        not word.startswith("-") and not re.fullmatch("--[^=]+", last)
        for last, word in zip(before, arguments, strict=False)
    )


def main() -> NoReturn:
    if parent := os.environ.pop(_dev.PARENT, None):
        _native.die_with_parent(int(parent))
    command, *arguments = sys.argv[1:] or ["--help"]
    try:
        if command == "dev":
            sys.exit(_develop(arguments))
        if command == "worker" and _names_an_app(arguments):
            sys.exit(_work(arguments))
    except Error as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    launcher = [sys.executable, "-m", "taskyard"]
    if command in ("-h", "--help", "help") and not arguments:
        print(_HELP, end="\n\n", flush=True)
    # Python's handler for Ctrl-C only sets a flag, which the Rust command line never checks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.run_cli(launcher, [command, *arguments]))
