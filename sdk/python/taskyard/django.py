"""A backend for Django's Tasks framework: `django.tasks`, or before Django 6 `django-tasks`.

    TASKS = {"default": {"BACKEND": "taskyard.django.TaskyardBackend"}}

Its worker is `taskyard worker taskyard.django:app`, with `DJANGO_SETTINGS_MODULE` set. Another
alias than `default` goes by its own name, as in `taskyard.django:emails`.
"""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Callable
from traceback import format_exception
from typing import TYPE_CHECKING, Any

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.db import close_old_connections, connections
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules

from . import App, Failure, Kind, NotFound, State, TaskInfo, current
from ._options import DEFAULTS

_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
_framework, _base, _signals, _exceptions = (
    importlib.import_module(_PACKAGE + module)
    for module in ("", ".base", ".signals", ".exceptions")
)
if TYPE_CHECKING:
    from django.tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = importlib.import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend

_STATUSES = {
    State.RUNNING: "RUNNING",
    State.SUCCEEDED: "SUCCESSFUL",
    State.FAILED: "FAILED",
    State.CANCELLED: "FAILED",
}

# Django makes a backend for each thread, so what must be shared is kept here, by alias.
_apps: dict[str, App] = {}
_kinds: dict[tuple[str, str], tuple[Any, Kind[..., Any]]] = {}


class TaskyardBackend(BaseTaskBackend):
    """Its `OPTIONS` are those of `App` and of `App.task`, and `inbox`, a database's alias."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: Any) -> None:
        super().__init__(alias, params)
        options: dict[str, Any] = dict(self.options)
        self._inbox = options.pop("inbox", None)
        # Django promises no retries, so its tasks are not written for them.
        self._settings: Any = {"max_attempts": 1}
        self._settings |= {it: options.pop(it) for it in options.keys() & {*DEFAULTS, "thread"}}
        self.app = _apps.setdefault(alias, App(**options))

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, which is how a worker learns of them."""
        super().validate_task(task)
        if (self.alias, task.module_path) not in _kinds:
            settings = self._settings | {"name": task.module_path, "queue": task.queue_name}
            _kinds[self.alias, task.module_path] = (
                task,
                self.app.task(**settings)(self._runner(task)),
            )

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        result = self._result(task, "", args, kwargs)
        options: Any = {"priority": int(task.priority), "queue": task.queue_name}
        if task.run_after:
            options["run_time"] = task.run_after.astimezone()
        kind = _kinds[self.alias, task.module_path][1].options(**options)
        spec = kind.spec(args=result.args, kwargs=result.kwargs)
        try:
            handle = spec.to_inbox(connections[self._inbox]) if self._inbox else spec.submit()
        except NotFound:
            # The settings name the queue, and no worker has declared it yet.
            self.app.queues.set(task.queue_name)
            handle = spec.submit()
        object.__setattr__(result, "id", handle.id)
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            info = self.app.handle(result_id).info()
        except (NotFound, ValueError):
            raise _exceptions.TaskResultDoesNotExist(result_id) from None
        if (self.alias, info.kind) not in _kinds:
            autodiscover_modules("tasks")
        if (self.alias, info.kind) not in _kinds:
            raise _exceptions.TaskResultDoesNotExist(f"{result_id} is no task of this project's")
        return self._read(info)

    def _read(self, info: TaskInfo) -> Any:
        task = _kinds[self.alias, info.kind][0].using(priority=info.priority, queue_name=info.queue)
        failures = [(it.number, it.failure) for it in info.attempts if it.failure]
        if info.failure and not failures:
            failures = [(0, info.failure)]
        result = self._result(
            task,
            info.id,
            info.payload["args"],
            info.payload["kwargs"],
            status=_base.TaskResultStatus(_STATUSES.get(info.state, "READY")),
            enqueued_at=info.create_time,
            started_at=info.start_time,
            finished_at=info.end_time,
            last_attempted_at=info.attempts[-1].start_time if info.attempts else None,
            errors=[self._error(info.id, number, failure) for number, failure in failures],
            worker_ids=[attempt.worker for attempt in info.attempts],
        )
        if info.state is State.SUCCEEDED:
            object.__setattr__(result, "_return_value", info.result())
        return result

    def _error(self, id: str, attempt: int, failure: Failure) -> Any:
        path = "taskyard.TaskFailed"
        if failure.reason == "error" and (named := re.match(r"([\w.]+)(:|$)", failure.message)):
            path = named[1] if "." in named[1] else f"builtins.{named[1]}"
        log = "".join(self.app.handle(id).logs(attempt=attempt)) if attempt else ""
        start = log.find("Traceback (most recent call last)")
        traceback = failure.message if start < 0 else log[start:]
        return _base.TaskError(exception_class_path=path, traceback=traceback)

    def _result(self, task: Any, id: str, args: Any, kwargs: Any, **known: Any) -> Any:
        fields: dict[str, Any] = dict.fromkeys(["started_at", "finished_at", "last_attempted_at"])
        fields |= {"status": _base.TaskResultStatus.READY, "enqueued_at": timezone.now()}
        fields |= {"errors": [], "worker_ids": [], "backend": self.alias, **known}
        return _base.TaskResult(task=task, id=id, args=args, kwargs=kwargs, **fields)

    def _runner(self, task: Any) -> Callable[..., Any]:
        """The function that a worker calls. It sends Django's signals around the task's own."""

        def run(args: list[Any], kwargs: dict[str, Any]) -> Any:
            result, arguments = self._begin(task, args, kwargs)
            try:
                value = task.func(*arguments, **kwargs)
            except Exception as error:
                self._end(result, None, error)
                raise
            self._end(result, value, None)
            return value

        async def run_async(args: list[Any], kwargs: dict[str, Any]) -> Any:
            result, arguments = await sync_to_async(self._begin)(task, args, kwargs)
            try:
                value = await task.func(*arguments, **kwargs)
            except Exception as error:
                await sync_to_async(self._end)(result, None, error)
                raise
            await sync_to_async(self._end)(result, value, None)
            return value

        runner = run_async if inspect.iscoroutinefunction(task.func) else run
        runner.__module__, runner.__qualname__ = task.func.__module__, task.func.__qualname__
        return runner

    def _begin(self, task: Any, args: list[Any], kwargs: Any) -> tuple[Any, list[Any]]:
        close_old_connections()
        context, now = current(), timezone.now()
        result = self._result(
            task,
            context.id,
            args,
            kwargs,
            status=_base.TaskResultStatus.RUNNING,
            started_at=now,
            last_attempted_at=now,
            worker_ids=["taskyard"] * context.attempt,
        )
        _signals.task_started.send(type(self), task_result=result)
        first = [_base.TaskContext(task_result=result)] if task.takes_context else []
        return result, first + args

    def _end(self, result: Any, value: Any, error: Exception | None) -> None:
        status = _base.TaskResultStatus("FAILED" if error else "SUCCESSFUL")
        ending = {"status": status, "finished_at": timezone.now(), "_return_value": value}
        for name, field in ending.items():
            object.__setattr__(result, name, field)
        if error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            text = "".join(format_exception(error))
            result.errors.append(_base.TaskError(exception_class_path=path, traceback=text))
        _signals.task_finished.send(type(self), task_result=result)
        close_old_connections()


def __getattr__(name: str) -> App:
    """The app of a backend, with the `tasks` module of each installed application imported."""
    if name.startswith("_"):
        raise AttributeError(name)
    if not apps.ready:
        django.setup()
    alias = "default" if name == "app" else name
    backends = _framework.task_backends
    if alias not in backends.settings or not isinstance(backends[alias], TaskyardBackend):
        raise AttributeError(f"TASKS has no TaskyardBackend named {alias!r}")
    autodiscover_modules("tasks")
    return _apps[alias]
