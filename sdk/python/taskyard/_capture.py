"""Copies what a task prints and logs into that task's own log."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from typing import Any, TextIO

from ._context import Running

_EMIT = logging.StreamHandler.emit.__code__


def _record(text: str) -> None:
    for context in Running.get() or ():
        context._link.tell("log", text)


class _Tee:
    """Stands in for `sys.stdout` or `sys.stderr`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        # What `logging` writes here has been recorded by the handler below.
        if isinstance(text, str) and sys._getframe(1).f_code is not _EMIT:
            _record(text)
        return self.stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if Running.get():
            try:
                _record(self.format(record) + "\n")
            except Exception:
                self.handleError(record)
        # This handler's presence is all that keeps `logging` from using its last resort.
        fallback = logging.lastResort if logging.root.handlers == [self] else None
        if fallback and record.levelno >= fallback.level:
            fallback.handle(record)


_handler = _Handler()
_handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))


def install() -> None:
    """Called before each task, since a test runner or a task may have replaced any of these."""
    if type(sys.stdout) is not _Tee and sys.stdout:
        sys.stdout = _Tee(sys.stdout)
    if type(sys.stderr) is not _Tee and sys.stderr:
        sys.stderr = _Tee(sys.stderr)
    if _handler not in logging.root.handlers:
        logging.root.addHandler(_handler)


def configure_logging() -> None:
    """Shows `INFO` and above, unless the program has set up logging itself."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
