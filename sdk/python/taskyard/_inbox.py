"""Writes a task to the inbox table, inside a transaction of the caller's."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ._errors import InvalidArgument, NotFound
from ._handle import Handle, R_co
from ._model import TaskInfo
from ._wire import Duration

_INSERT = "INSERT INTO taskyard_inbox (task) VALUES ({})"
_PAUSE = 0.05
_LONGEST_ARRIVAL = 30.0


def _statement(connection: Any, row: str) -> tuple[Any, Any]:
    """What to pass to the `execute` of this driver."""
    drivers = {kind.__module__.partition(".")[0] for kind in type(connection).__mro__}
    if "sqlalchemy" in drivers:
        import sqlalchemy

        return sqlalchemy.text(_INSERT.format(":task")), {"task": row}
    if "asyncpg" in drivers:
        return _INSERT.format("$1"), row
    return _INSERT.format("?" if drivers & {"sqlite3", "aiosqlite"} else "%s"), (row,)


def insert(connection: Any, row: str) -> None:
    if hasattr(connection, "execute"):
        if inspect.iscoroutine(done := connection.execute(*_statement(connection, row))):
            done.close()
            raise InvalidArgument("this connection is async; use to_inbox_async")
    else:
        with contextlib.closing(connection.cursor()) as cursor:
            insert(cursor, row)


async def insert_async(connection: Any, row: str) -> None:
    if hasattr(connection, "execute"):
        await connection.execute(*_statement(connection, row))
    else:
        async with connection.cursor() as cursor:
            await insert_async(cursor, row)


class InboxHandle(Handle[R_co]):
    """Its task exists only once the server has read the row, so a wait allows for that."""

    __slots__ = ()

    def wait(self, timeout: Duration | None = None) -> TaskInfo:
        for left in _tries(timeout):
            with contextlib.suppress(NotFound):
                return super().wait(left)
            time.sleep(_PAUSE)
        raise self._absent(timeout)

    async def wait_async(self, timeout: Duration | None = None) -> TaskInfo:
        for left in _tries(timeout):
            with contextlib.suppress(NotFound):
                return await super().wait_async(left)
            await asyncio.sleep(_PAUSE)
        raise self._absent(timeout)

    def _absent(self, timeout: Duration | None) -> Exception:
        message = (
            f"task {self.id} has not come from the inbox; was its transaction committed, does the "
            "server have `inbox = true`, and is the row's `error` empty?"
        )
        if timeout is not None:
            return TimeoutError(message)
        error = NotFound(message)
        error.reason = "TASK_NOT_FOUND"
        return error


def _tries(timeout: Duration | None) -> Iterator[float | None]:
    """What is left of the timeout, for as long as the task may yet arrive."""
    limit = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    start, spent = time.monotonic(), 0.0
    while spent <= (_LONGEST_ARRIVAL if limit is None else limit):
        yield None if limit is None else limit - spent
        spent = time.monotonic() - start
