"""Queues, their limits, and the limits of single keys."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast

from typing_extensions import Unpack

from . import _wire
from ._calls import Operation, both
from ._model import Counts, read_counts
from ._service import Service
from ._wire import Duration, Field, Message, count, duration, flag, text


@dataclass(frozen=True)
class Rate:
    """At most `limit` starts in each `per`, with up to `burst` of them at once."""

    limit: int
    per: Duration = 1
    burst: int = 1


class _Limits(TypedDict, total=False):
    paused: bool | None
    concurrency: int | None
    rate: Rate | None
    capacity: int | None


class KeySettings(_Limits, total=False):
    weight: int | None


class QueueSettings(_Limits, total=False):
    max_concurrency: int | None
    keep_alive: Duration | None
    when_full: Literal["reject", "wait"] | None
    key_concurrency: int | None
    key_rate: Rate | None
    key_capacity: int | None
    retention: Duration | None
    ordered: bool | None
    within: str | None


@dataclass(frozen=True)
class Queue:
    name: str
    settings: QueueSettings
    counts: Counts


@dataclass(frozen=True)
class Key:
    key: str
    settings: KeySettings
    counts: Counts


def _rate(rate: Rate) -> Message:
    _wire.exactly(Rate)(rate)
    return {"limit": count(rate.limit), "per": duration(rate.per), "burst": count(rate.burst)}


def _when_full(word: str) -> str:
    if word not in ("reject", "wait"):
        raise ValueError(f"expected 'reject' or 'wait', not {word!r}")
    return f"WHEN_FULL_{word.upper()}"


_WRITERS = {
    **dict.fromkeys(["paused", "ordered"], flag),
    **dict.fromkeys(["rate", "key_rate"], _rate),
    **dict.fromkeys(["keep_alive", "retention"], duration),
    "when_full": _when_full,
    "within": text,
}


def _update(settings: Mapping[str, Any], names: Mapping[str, object]) -> Message:
    fields: dict[str, Field] = {name: (name, _WRITERS.get(name, count)) for name in names}
    written = _wire.message(settings, fields)
    mask = ",".join(re.sub("_(.)", lambda it: it[1].upper(), name) for name in settings)
    return {"settings": written, "update_mask": mask or None}


def _read_settings(settings: Message) -> Any:
    read: Message = {}
    for name, value in settings.items():
        name = re.sub("[A-Z]", lambda it: f"_{it[0].lower()}", name)
        writer = _WRITERS.get(name)
        if writer is _rate:
            value = Rate(value["limit"], float(value.get("per", "1s")[:-1]), value.get("burst", 1))
        elif writer is duration:
            value = _wire.read_duration(value)
        elif writer is _when_full:
            value = _wire.read_enum("WHEN_FULL_", value)
        read[name] = value if writer else int(value)
    return read


def _queue(it: Message) -> Queue:
    return Queue(
        it["name"], _read_settings(it.get("settings", {})), read_counts(it.get("counts", {}))
    )


def _key(it: Message) -> Key:
    settings = cast(KeySettings, _read_settings(it.get("settings", {})))
    return Key(it.get("key", ""), settings, read_counts(it.get("counts", {})))


class Queues:
    """`app.queues`. Each method has an `_async` twin."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def _set(self, name: str, /, **settings: Unpack[QueueSettings]) -> Operation[Queue]:
        """Creates a queue, or changes the settings that are given. None removes one."""
        request = _update(settings, QueueSettings.__annotations__)
        request |= {"name": name, "allow_missing": True}
        return _queue((yield from self._service.call("UpdateQueue", request))["queue"])

    def _get(self, name: str) -> Operation[Queue]:
        return _queue((yield from self._service.call("GetQueue", {"name": name}))["queue"])

    def _list(self) -> Operation[list[Queue]]:
        return [_queue(it) for it in (yield from self._service.pages("ListQueues", {}, "queues"))]

    def _delete(self, name: str) -> Operation[None]:
        yield from self._service.call("DeleteQueue", {"name": name})

    def _drained(self, name: str) -> Operation[Queue]:
        """Waits until nothing in the queue runs and, unless it is paused, nothing is unfinished."""
        return _queue(json.loads((yield self._service.start("Drained", {"name": name}))))

    def _set_key(self, queue: str, key: str, /, **settings: Unpack[KeySettings]) -> Operation[Key]:
        """Changes the settings of one key, which replace the queue's `key_*` limits."""
        request = _update(settings, KeySettings.__annotations__) | {"queue": queue, "key": key}
        return _key((yield from self._service.call("UpdateKey", request))["key"])

    def _keys(self, queue: str) -> Operation[list[Key]]:
        """The keys that have settings, or queued or running tasks."""
        keys = yield from self._service.pages("ListKeys", {"queue": queue}, "keys")
        return [_key(it) for it in keys]

    set, set_async = both(_set)
    get, get_async = both(_get)
    delete, delete_async = both(_delete)
    drained, drained_async = both(_drained)
    set_key, set_key_async = both(_set_key)
    keys, keys_async = both(_keys)
    list, list_async = both(_list)
