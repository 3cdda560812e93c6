"""The fixtures that pytest finds once this package is installed."""

from collections.abc import Iterator

import pytest

from .testing import Server


@pytest.fixture
def taskyard_config() -> str:
    """The text of the server's configuration file. Override this fixture to give one."""
    return ""


@pytest.fixture
def taskyard_server(taskyard_config: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    """A new, empty Taskyard server, which `TASKYARD_SERVER` names. `.serve(app)` runs an app."""
    with Server(taskyard_config) as server:
        monkeypatch.setenv("TASKYARD_SERVER", server.address)
        yield server
