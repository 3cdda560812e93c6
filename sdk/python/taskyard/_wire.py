"""Between Python's values and protobuf JSON."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from ._errors import InvalidArgument

Duration = float | timedelta
"""Seconds, or a `timedelta`."""
Message = dict[str, Any]
Field = tuple[str, Callable[[Any], Any]]
"""A field's dotted path in a message, and how a value is written there."""


def seconds(value: Duration) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"expected seconds or a timedelta, not {value!r}")
    if not 0 <= number < math.inf:
        raise ValueError(f"expected a finite duration of zero or more, not {value!r}")
    return number


def duration(value: Duration) -> str:
    return f"{seconds(value):.9f}s"


def timestamp(value: datetime) -> str:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise TypeError(f"expected a datetime with a time zone, not {value!r}")
    return value.astimezone(timezone.utc).isoformat().replace("+00:00", "Z")


def read_duration(text: str | None) -> timedelta | None:
    return timedelta(seconds=float(text[:-1])) if text else None


def read_timestamp(text: str | None) -> datetime | None:
    if not text:
        return None
    # Python 3.10 reads neither a `Z` nor nanoseconds.
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}+00:00")


def read_enum(prefix: str, name: str | None) -> str:
    return (name or "").removeprefix(prefix).lower()


def exactly(kind: type) -> Callable[[Any], Any]:
    """Passes only values of this type."""

    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"expected {kind.__name__}, not {value!r}")
        return value

    return check


def between(least: int, most: int) -> Callable[[int], int]:
    """Passes only whole numbers in this range."""

    def check(number: int) -> int:
        if isinstance(number, bool) or not isinstance(number, int) or not least <= number <= most:
            raise ValueError(f"expected a whole number from {least:,} to {most:,}, not {number!r}")
        return number

    return check


text, flag = exactly(str), exactly(bool)
count, priority = between(0, 2**32 - 1), between(-(2**31), 2**31 - 1)
slots = between(1, 1_000_000)


def labels(value: Mapping[str, str]) -> dict[str, str]:
    return {text(name): text(label) for name, label in exactly(Mapping)(value).items()}


def message(values: Mapping[str, Any], fields: Mapping[str, Field]) -> Message:
    """Writes keyword arguments as a message. Those that are None are left out."""
    written: Message = {}
    for name, value in values.items():
        if name not in fields:
            raise InvalidArgument(f"{name!r} is not one of {', '.join(fields)}")
        if value is None:
            continue
        path, write = fields[name]
        outer, _, inner = path.rpartition(".")
        try:
            (written.setdefault(outer, {}) if outer else written)[inner] = write(value)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"{name}: {error}") from None
    return written
