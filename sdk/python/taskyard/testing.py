"""A real, throwaway server for tests. pytest has it as the fixture `taskyard_server`."""

from __future__ import annotations

import contextlib

from typing_extensions import Self, Unpack

from . import _native
from ._app import App
from ._worker import Settings, Worker

__all__ = ["Server"]


class Server:
    """Listens on a free loopback port, inside this process, with its data in a temporary folder.

    `config` is the text of a configuration file. Leaving a `with` block closes it.
    """

    def __init__(self, config: str = "") -> None:
        server = _native.Server.start(config).wait()
        self.address = server.address
        """As `HOST:PORT`."""
        self._stack = contextlib.ExitStack()
        self._stack.callback(lambda: server.stop().wait())

    def connect(self, app: App, token: str = "") -> App:
        """Points `app` at this server until that closes. Nothing runs its tasks."""
        self._stack.callback(app._service.configure, app._service.options)
        app.connect(self.address, token=token)
        return app

    def serve(self, app: App, token: str = "", **settings: Unpack[Settings]) -> Worker:
        """Also runs the app's tasks until then.

        Plain functions run on threads, where a test's mocks reach them, unless `processes` is given.
        """
        self.connect(app, token)
        defaults: Settings = {"processes": 0, "shutdown_grace": 0, "stop_grace": 1}
        return self._stack.enter_context(app.worker(**(defaults | settings)))

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
