"""The options of a task, and the fields of a filter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Protocol, TypedDict

from . import _wire
from ._errors import InvalidArgument
from ._wire import Duration, Field, count, duration, flag, labels, text, timestamp


class HasId(Protocol):
    """A `Handle`, a `Spec` or a `TaskInfo`."""

    @property
    def id(self) -> str: ...


class HasName(Protocol):
    """A `Task` or a `Kind`."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Unique:
    """While a task of the same kind, queue and unique key has not started, no other is made."""

    key: str
    replace: bool = False
    """That task takes the new arguments and times. With a `delay`, this is a debounce."""
    until_finished: bool = False
    """The key is held until the task has finished."""


class Defaults(TypedDict, total=False):
    """What a decorator sets for every task of its kind."""

    queue: str
    timeout: Duration
    ttl: Duration
    max_attempts: int
    backoff: Duration
    max_backoff: Duration
    max_snoozes: int


class Options(Defaults, total=False):
    """What a caller sets for one task."""

    id: str
    key: str
    priority: int
    labels: Mapping[str, str]
    title: str
    delay: Duration
    run_time: datetime
    expire_time: datetime
    unique: str | Unique
    hold: bool
    depends_on: Iterable[str | HasId]
    parent: str | HasId
    always_run: bool
    on_finish: str | HasName


class Filter(TypedDict, total=False):
    """Matches the tasks that meet every field that is given."""

    queue: str
    kind: str | HasName
    key: str
    states: Iterable[str]
    labels: Mapping[str, str]
    parent: str | HasId
    created_after: datetime
    created_before: datetime
    ended_after: datetime
    ended_before: datetime
    depends_on: str | HasId
    failure_reason: str
    failure_contains: str
    failure_group: str


def id_of(task: str | HasId) -> Any:
    return text(getattr(task, "id", task))


def _name_of(kind: str | HasName) -> Any:
    return text(getattr(kind, "name", kind))


def as_list(values: Any) -> list[Any]:
    """A lone string would otherwise be taken for its letters."""
    return [values] if isinstance(values, str) or hasattr(values, "id") else list(values)


def _unique(unique: str | Unique) -> _wire.Message:
    return asdict(unique) if isinstance(unique, Unique) else {"key": text(unique)}


DEFAULTS: dict[str, Field] = {
    "queue": ("queue", text),
    "timeout": ("timeout", duration),
    "ttl": ("ttl", duration),
    "max_attempts": ("retry.max_attempts", count),
    "backoff": ("retry.initial_backoff", duration),
    "max_backoff": ("retry.max_backoff", duration),
    "max_snoozes": ("retry.max_snoozes", count),
}

OPTIONS: dict[str, Field] = {
    **DEFAULTS,
    "id": ("id", text),
    "key": ("key", text),
    "priority": ("priority", _wire.priority),
    "labels": ("labels", labels),
    "title": ("title", text),
    "delay": ("delay", duration),
    "run_time": ("run_time", timestamp),
    "expire_time": ("expire_time", timestamp),
    "unique": ("unique", _unique),
    "hold": ("hold", flag),
    "depends_on": ("depends_on", lambda tasks: [id_of(task) for task in tasks]),
    "parent": ("parent_id", id_of),
    "always_run": ("always_run", flag),
    "on_finish": ("on_finish", _name_of),
}

_FILTER: dict[str, Field] = {
    "queue": ("queue", text),
    "kind": ("kind", _name_of),
    "key": ("key", text),
    "states": ("states", lambda states: [f"STATE_{text(it).upper()}" for it in as_list(states)]),
    "labels": ("labels", labels),
    "parent": ("parent_id", id_of),
    "created_after": ("created_after", timestamp),
    "created_before": ("created_before", timestamp),
    "ended_after": ("ended_after", timestamp),
    "ended_before": ("ended_before", timestamp),
    "depends_on": ("depends_on", id_of),
    "failure_reason": ("failure_reason", lambda reason: f"FAILURE_REASON_{text(reason).upper()}"),
    "failure_contains": ("failure_contains", text),
    "failure_group": ("failure_group", text),
}


def filter_message(where: Filter) -> _wire.Message:
    """None is refused, since a variable that is unset must not widen a cancel or a link."""
    message = _wire.message(where, _FILTER)
    for name, value in where.items():
        if value is None or (name == "states" and not message["states"]):
            raise InvalidArgument(f"{name}: is {value!r}; leave it out to match any")
    return message
