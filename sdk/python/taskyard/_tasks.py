"""Finding, following and changing the tasks that match a filter."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from typing_extensions import Unpack

from ._calls import Operation, both, iterate, iterate_async
from ._handle import changes, share
from ._model import Link, TaskInfo
from ._native import Feed
from ._options import Filter, filter_message
from ._service import Service, parse_task
from ._wire import Duration, Message


@dataclass(frozen=True)
class Summary:
    @dataclass(frozen=True)
    class Group:
        name: str
        """For a group of failures, give this as a filter's `failure_group` to select them."""
        count: int
        example_id: str

    total: int
    groups: list[Group]
    """The largest first."""


class Tasks:
    """`app.tasks`. Each method has an `_async` twin, and those that change tasks count them."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def list(self, *, full: bool = False, **where: Unpack[Filter]) -> Iterator[TaskInfo]:
        """Newest first, fetched a page at a time. With `full`, with payloads and results."""
        return iterate(self._list(full, where), parse_task)

    def list_async(self, *, full: bool = False, **where: Unpack[Filter]) -> AsyncIterator[TaskInfo]:
        return iterate_async(self._list(full, where), parse_task)

    def _list(self, full: bool, where: Filter) -> Feed[str]:
        request = {"filter": filter_message(where), "full": full, "page_size": 500}
        return self._service.stream("List", request)

    def watch(self, **where: Unpack[Filter]) -> Iterator[TaskInfo]:
        """The unfinished tasks, and then every change, without end. It resumes after a break."""
        return iterate(self._watch(where), parse_task)

    def watch_async(self, **where: Unpack[Filter]) -> AsyncIterator[TaskInfo]:
        return iterate_async(self._watch(where), parse_task)

    def _watch(self, where: Filter) -> Feed[str]:
        return self._service.stream("WatchMany", {"filter": filter_message(where)})

    def _count(self, method: str, where: Filter, request: Message) -> Operation[int]:
        reply = yield from self._service.call(method, {"filter": filter_message(where), **request})
        return int(reply.get("count", 0))

    def _summarize(
        self,
        by: Literal["state", "queue", "kind", "key", "failure"] = "state",
        *,
        limit: int = 50,
        **where: Unpack[Filter],
    ) -> Operation[Summary]:
        """Counts the tasks in groups. Failures that differ only in numbers and ids are one."""
        request = {"filter": filter_message(where), "group_by": f"GROUP_BY_{by.upper()}"}
        reply = yield from self._service.call("Summarize", {**request, "limit": limit})
        groups = [
            Summary.Group(it.get("name", ""), int(it["count"]), it.get("exampleId", ""))
            for it in reply.get("groups", [])
        ]
        return Summary(int(reply.get("total", 0)), groups)

    def _cancel(self, *, dry_run: bool = False, **where: Unpack[Filter]) -> Operation[int]:
        return self._count("Cancel", where, {"dry_run": dry_run})

    def _retry(self, *, dry_run: bool = False, **where: Unpack[Filter]) -> Operation[int]:
        return self._count("Retry", where, {"dry_run": dry_run})

    def _delete(self, *, dry_run: bool = False, **where: Unpack[Filter]) -> Operation[int]:
        return self._count("Delete", where, {"dry_run": dry_run})

    def _update(
        self,
        *,
        priority: int | None = None,
        run_time: datetime | None = None,
        delay: Duration | None = None,
        dry_run: bool = False,
        **where: Unpack[Filter],
    ) -> Operation[int]:
        request = {"dry_run": dry_run, **changes(priority, run_time, delay)}
        return self._count("Update", where, request)

    def _share(self, ttl: Duration | None = None, **where: Unpack[Filter]) -> Operation[Link]:
        """A link to all that match, later ones too. Name a key, a label or a parent."""
        return share(self._service, {"filter": filter_message(where)}, ttl)

    summarize, summarize_async = both(_summarize)
    cancel, cancel_async = both(_cancel)
    retry, retry_async = both(_retry)
    delete, delete_async = both(_delete)
    update, update_async = both(_update)
    share, share_async = both(_share)
