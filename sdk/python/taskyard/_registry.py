"""An app's functions, and how another process finds them again."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from ._errors import InvalidArgument
from ._service import Service
from ._task import Definition
from ._wire import Message

_MAIN = "__taskyard_main__"


class Registry:
    _all: ClassVar[weakref.WeakSet[Registry]] = weakref.WeakSet()
    is_following: ClassVar[bool] = False
    """This process is importing a worker's modules, so it must not start a worker too."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.definitions: dict[str, Definition] = {}
        self.on_start: list[Callable[[], object]] = []
        self.target: str | None = None
        """As in `jobs:app`, if the app was loaded by that name."""
        self._all.add(self)

    def add(self, definition: Definition) -> None:
        known = self.definitions.get(definition.name)
        # The same function comes again when its module is reloaded.
        if known and _origin(known.function) != _origin(definition.function):
            raise InvalidArgument(
                f"{definition.name!r} is already the kind of {'.'.join(_origin(known.function))}; "
                "give one of them a `name`"
            )
        self.definitions[definition.name] = definition

    async def start(self) -> None:
        """Runs the `on_start` functions."""
        for function in self.on_start:
            if inspect.isawaitable(started := function()):
                await started

    def directions(self, kinds: list[str]) -> Message:
        """What `follow` needs to find these kinds in a new process."""
        origins = {kind: _origin(self.definitions[kind].function) for kind in kinds}
        if self.target:
            return {"path": sys.path, "target": self.target, "modules": [], "origins": origins}
        modules = [module for module, _ in [*origins.values(), *map(_origin, self.on_start)]]
        main = sys.modules["__main__"]
        for kind, (module, name) in origins.items():
            if "<locals>" in name or (module == "__main__" and not hasattr(main, "__file__")):
                raise InvalidArgument(
                    f"another process cannot import {kind!r}; define it at the top of a module, "
                    "or run it on a thread with `thread=True`"
                )
        script = [getattr(main, "__file__", None), main.__package__] * ("__main__" in modules)
        return {"path": sys.path, "script": script, "modules": modules, "origins": origins}

    @classmethod
    def follow(cls, directions: Message) -> Registry:
        """Imports the functions again, as `multiprocessing` does when it spawns."""
        sys.path[:] = directions["path"]
        cls.is_following = True
        if "target" in directions:
            load(directions["target"])
        if directions.get("script"):
            _import_main(*directions["script"])
        for module in directions["modules"]:
            importlib.import_module(module)
        cls.is_following = False
        wanted = {kind: tuple(origin) for kind, origin in directions["origins"].items()}
        for registry in sorted(cls._all, key=lambda it: it.target is None):
            found = {kind: _origin(it.function) for kind, it in registry.definitions.items()}
            if wanted.items() <= found.items():
                return registry
        raise InvalidArgument(f"importing its modules does not define all of {', '.join(wanted)}")


def _origin(function: Callable[..., Any]) -> tuple[str, str]:
    module = getattr(function, "__module__", "")
    return "__main__" if module == _MAIN else module, getattr(function, "__qualname__", "")


def _import_main(path: str, package: str | None) -> None:
    """Under another name, so that what is behind `if __name__ == "__main__"` does not run."""
    loader = importlib.machinery.SourceFileLoader(_MAIN, path)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(_MAIN, loader))
    module.__file__, module.__package__, module.__spec__ = path, package, None
    sys.modules["__main__"] = sys.modules[_MAIN] = module
    loader.exec_module(module)


def load(target: str) -> Registry:
    """The functions of the app that `module:name` names. The name defaults to `app`."""
    module, _, name = target.partition(":")
    module = module.removesuffix(".py").strip("./").replace("/", ".")
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InvalidArgument(f"there is no module {module!r} here or on the path") from None
    registry = getattr(getattr(imported, name or "app", None), "_registry", None)
    if not isinstance(registry, Registry):
        raise InvalidArgument(f"{module} has no taskyard.App named {name or 'app'!r}")
    registry.target = target
    return registry
