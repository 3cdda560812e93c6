"""Uses the backend through Django's own interface alone."""

import asyncio
import contextlib
import datetime
import importlib
import time

import django
import pytest
from django.db import transaction
from django.utils import timezone

from .tasks import divide, greet

exceptions = importlib.import_module(
    "django.tasks.exceptions" if django.VERSION >= (6,) else "django_tasks.exceptions"
)


def finished(result):
    while not result.is_finished:
        time.sleep(0.02)
        # One in the inbox does not exist at first.
        with contextlib.suppress(exceptions.TaskResultDoesNotExist):
            result.refresh()
    return result


django.setup()
result = finished(greet.enqueue("you", mark="!"))
assert (result.status, result.return_value) == ("SUCCESSFUL", f"you! 1 {result.id}")
found = greet.get_result(result.id)
assert (found.args, found.task.queue_name, found.task.priority) == (["you"], "mail", 5)

assert finished(asyncio.run(divide.using(queue_name="bulk").aenqueue(1, 4))).return_value == 0.25
(error,) = finished(divide.enqueue(1, 0)).errors
assert error.exception_class is ZeroDivisionError and "a / b" in error.traceback

later = divide.using(run_after=timezone.now() + datetime.timedelta(days=1)).enqueue(1, 1)
finished(divide.enqueue(1, 1))
assert divide.get_result(later.id).status == "READY"

atomic = divide.using(backend="atomic")
with transaction.atomic():
    dropped = atomic.enqueue(1, 2)
    transaction.set_rollback(True)
with transaction.atomic():
    kept = atomic.enqueue(1, 2)
assert finished(kept).return_value == 0.5
with pytest.raises(exceptions.TaskResultDoesNotExist):
    dropped.refresh()
