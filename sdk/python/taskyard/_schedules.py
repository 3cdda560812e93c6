"""Recurring work."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from . import _wire
from ._calls import Operation, both
from ._handle import Format, Handle
from ._service import Service
from ._spec import Spec, messages
from ._wire import Message, read_enum, read_timestamp


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str
    time_zone: str
    status: str
    """`active`, `paused`, `blocked` or `undeclared`."""
    status_message: str
    next_times: list[datetime]
    last_fire_time: datetime | None
    last_task_id: str


def _schedule(it: Message) -> Schedule:
    return Schedule(
        name=it["name"],
        cron=it["cron"],
        time_zone=it.get("timeZone", "UTC"),
        status=read_enum("SCHEDULE_STATUS_", it.get("status")),
        status_message=it.get("statusMessage", ""),
        next_times=list(filter(None, map(read_timestamp, it.get("nextTimes", [])))),
        last_fire_time=read_timestamp(it.get("lastFireTime")),
        last_task_id=it.get("lastTaskId", ""),
    )


class Schedules:
    """`app.schedules`. Each method has an `_async` twin."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def _put(self, schedule: Message) -> Operation[Schedule]:
        reply = yield from self._service.call("PutSchedule", {"schedule": schedule})
        return _schedule(reply["schedule"])

    def _read(self, name: str) -> Operation[Message]:
        reply = yield from self._service.call("GetSchedule", {"name": name})
        schedule: Message = reply["schedule"]
        return schedule

    def _set(
        self,
        name: str,
        cron: str,
        *tasks: Spec[Any],
        time_zone: str = "UTC",
        allow_overlap: bool = False,
        skip_missed: bool = False,
    ) -> Operation[Schedule]:
        """Creates or replaces a schedule. Each firing is a group of `tasks`, whose ids are names."""
        schedule = {"name": name, "cron": cron, "time_zone": time_zone, "tasks": messages(tasks)}
        return self._put({**schedule, "allow_overlap": allow_overlap, "skip_missed": skip_missed})

    def _get(self, name: str) -> Operation[Schedule]:
        return _schedule((yield from self._read(name)))

    def _list(self) -> Operation[list[Schedule]]:
        schedules = yield from self._service.pages("ListSchedules", {}, "schedules")
        return [_schedule(it) for it in schedules]

    def _pause(self, name: str) -> Operation[Schedule]:
        return (yield from self._put({**(yield from self._read(name)), "paused": True}))

    def _resume(self, name: str) -> Operation[Schedule]:
        return (yield from self._put({**(yield from self._read(name)), "paused": False}))

    def _trigger(self, name: str, due_time: datetime | None = None) -> Operation[Handle[Any]]:
        """Fires it now, or as of `due_time` for a backfill, and gives the firing's group."""
        request = _wire.message({"due_time": due_time}, {"due_time": ("due_time", _wire.timestamp)})
        reply = yield from self._service.call("TriggerSchedule", {"name": name, **request})
        return Handle(self._service, Format(), reply["taskId"])

    def _delete(self, name: str) -> Operation[None]:
        yield from self._service.call("DeleteSchedule", {"name": name})

    set, set_async = both(_set)
    get, get_async = both(_get)
    pause, pause_async = both(_pause)
    resume, resume_async = both(_resume)
    trigger, trigger_async = both(_trigger)
    delete, delete_async = both(_delete)
    list, list_async = both(_list)
