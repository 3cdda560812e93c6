"""An app's connection to its server."""

from __future__ import annotations

import json
from typing import Any

from . import _native, _tracing
from ._calls import Operation
from ._model import TaskInfo, read_task
from ._wire import Message


class Service:
    """It connects at its first call, and only then reads the `TASKYARD_*` variables."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = {}
        self._connection: _native.Connection | None = None

    def configure(self, options: dict[str, Any]) -> None:
        self.options, self._connection = options, None

    @property
    def connection(self) -> _native.Connection:
        if self._connection is None:
            self._connection = _native.Connection(json.dumps(self.options))
        return self._connection

    def start(self, method: str, request: Message) -> _native.Call[str]:
        return self.connection.call(method, json.dumps(request), _tracing.traceparent())

    def call(self, method: str, request: Message) -> Operation[Message]:
        reply: Message = json.loads((yield self.start(method, request)))
        return reply

    def pages(self, method: str, request: Message, field: str) -> Operation[list[Message]]:
        items: list[Message] = []
        while True:
            page = yield from self.call(method, {**request, "page_size": 1000})
            items += page.get(field, [])
            if "nextPageToken" not in page:
                return items
            request = {**request, "page_token": page["nextPageToken"]}

    def stream(self, method: str, request: Message) -> _native.Feed[str]:
        return self.connection.stream(method, json.dumps(request))


def parse_task(text: str) -> TaskInfo:
    return read_task(json.loads(text))
