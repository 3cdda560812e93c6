"""Tasks that have yet to be submitted, alone or as a graph."""

from __future__ import annotations

import itertools
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic

from . import _inbox, _native, _tracing, _wire
from ._calls import Operation, run, run_async
from ._errors import Error, InvalidArgument, from_status
from ._handle import Format, Handle, R_co, payload
from ._options import OPTIONS, as_list
from ._service import Service
from ._wire import Message

_CHUNK_TASKS = 2_000
_CHUNK_BYTES = 8 << 20


class Shape:
    """All of a spec but its payload, which many tasks may share."""

    def __init__(
        self, service: Service, format: Format, base: Message, options: Mapping[str, Any]
    ) -> None:
        self.service, self.format, self.base = service, format, base
        self.options = dict(options)
        if options.get("depends_on") is not None:
            self.options["depends_on"] = as_list(options["depends_on"])
        self.message = base | _wire.message(self.options, OPTIONS)
        self.template = _native.Template(json.dumps(self.message))

    def with_options(self, options: Mapping[str, Any]) -> Shape:
        return Shape(self.service, self.format, self.base, {**self.options, **options})

    def relatives(self) -> list[Spec[Any]]:
        named = [*(self.options.get("depends_on") or ()), self.options.get("parent")]
        return [task for task in named if isinstance(task, Spec)]


class Spec(Generic[R_co]):
    """A task with its arguments and options, for a graph, a group, a spawn or a schedule.

    The specs that it names in `depends_on` or `parent` go with it, except through `submit_many`.
    """

    __slots__ = ("_payload", "_shape")

    def __init__(self, shape: Shape, payload: str) -> None:
        self._shape, self._payload = shape, payload

    def __repr__(self) -> str:
        return f"<Spec {self._shape.message['kind']} {self._payload[:80]}>"

    @property
    def id(self) -> str:
        """The id that it was given, or else one that is made now."""
        if not self._shape.message.get("id"):
            self._shape = self._shape.with_options({"id": new_id()})
        id: str = self._shape.message["id"]
        return id

    def submit(self) -> Handle[R_co]:
        """Stores it and its relatives, all or none."""
        return run(self._submit())

    async def submit_async(self) -> Handle[R_co]:
        return await run_async(self._submit())

    def _submit(self) -> Operation[Handle[R_co]]:
        shape = self._shape
        if shape.relatives():
            return (yield from submit_graph(shape.service, [self]))[0]
        connection = shape.service.connection
        answer = yield connection.submit(shape.template, self._payload, _tracing.traceparent())
        return Handle(shape.service, shape.format, *answer)

    def to_inbox(self, connection: Any) -> Handle[R_co]:
        """Inserts it into `taskyard_inbox`, so that it exists only if the transaction commits.

        `connection` is a DB-API connection or cursor, Django's, or a SQLAlchemy session or
        connection. It is not committed here.
        """
        _inbox.insert(connection, self._row())
        return _inbox.InboxHandle(self._shape.service, self._shape.format, self.id)

    async def to_inbox_async(self, connection: Any) -> Handle[R_co]:
        await _inbox.insert_async(connection, self._row())
        return _inbox.InboxHandle(self._shape.service, self._shape.format, self.id)

    def _row(self) -> str:
        if self._shape.relatives():
            raise InvalidArgument("in the inbox, name a task's relatives by their handles or ids")
        shape = self._shape.with_options({"id": self.id})
        return shape.template.inbox_row(self._payload)[1]


def new_id() -> str:
    """Starts with the time, because random ids scatter the database's writes."""
    bits = time.time_ns() // 1_000_000 << 80 | int.from_bytes(os.urandom(10), "big")
    return str(uuid.UUID(int=bits & ~(0xF << 76 | 0x3 << 62) | 0x7 << 76 | 0x2 << 62))


def with_relatives(specs: Iterable[Spec[Any]]) -> list[Spec[Any]]:
    """These specs in order, and then all the others that they name."""
    found = list(specs)
    known = set(map(id, found))
    for spec in found:
        if not isinstance(spec, Spec):
            raise InvalidArgument(f"expected a spec, as from `task.spec(...)`, not {spec!r}")
        for relative in spec._shape.relatives():
            if id(relative) not in known:
                known.add(id(relative))
                found.append(relative)
    return found


def messages(specs: Iterable[Spec[Any]]) -> list[Message]:
    return [it._shape.message | {"payload": payload(it._payload)} for it in with_relatives(specs)]


def submit_graph(service: Service, specs: list[Spec[Any]]) -> Operation[list[Handle[Any]]]:
    tasks = [(spec._shape.template, spec._payload) for spec in with_relatives(specs)]
    ids = yield service.connection.submit_batch(tasks, _tracing.traceparent())
    return [Handle(service, it._shape.format, id) for it, id in zip(specs, ids, strict=False)]


def submit_group(
    service: Service, specs: list[Spec[Any]], options: Mapping[str, Any]
) -> Operation[tuple[str, list[Handle[Any]]]]:
    """Gives the parent's id, and its children."""
    everything = with_relatives(specs)
    first = specs[0]._shape.message if specs else {}
    # The group goes in its children's queue, since the token may allow no other.
    options = {"queue": first.get("queue"), **options}
    parent = Spec[None](Shape(service, Format(), {"kind": "group"}, options), "null")
    shapes = {it: it.with_options({"parent": parent.id}) for it in {it._shape for it in specs}}
    tasks = [(shapes[it._shape].template, it._payload) for it in specs]
    others = with_relatives([*everything, parent])[len(specs) :]
    tasks += [(it._shape.template, it._payload) for it in others]
    ids = yield service.connection.submit_batch(tasks, _tracing.traceparent())
    handles = [
        Handle[Any](service, it._shape.format, id) for it, id in zip(specs, ids, strict=False)
    ]
    return parent.id, handles


def submit_many(
    service: Service, tasks: Iterable[tuple[Shape, str]]
) -> Operation[list[Handle[Any]]]:
    handles: list[Handle[Any]] = []
    try:
        for chunk in _chunks(iter(tasks)):
            specs = [(shape.template, text) for shape, text in chunk]
            answers = yield service.connection.submit_many(specs, _tracing.traceparent())
            handles += [
                Handle(service, shape.format, *answer)
                for (shape, _), answer in zip(chunk, answers, strict=True)
                if len(answer) == 2
            ]
            for refusal in (answer for answer in answers if len(answer) == 3):
                raise from_status(*refusal)
    except Error as error:
        error.submitted = handles
        raise
    return handles


def _chunks(tasks: Iterator[tuple[Shape, str]]) -> Iterator[list[tuple[Shape, str]]]:
    while True:
        chunk, size = [], 0
        for task in itertools.islice(tasks, _CHUNK_TASKS):
            chunk.append(task)
            size += len(task[1])
            if size > _CHUNK_BYTES:
                break
        if not chunk:
            return
        yield chunk
