"""Carries a W3C trace context from a caller into its task, and on to the tasks that it submits.

OpenTelemetry is used only if the program has imported it.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar

_inherited: ContextVar[str] = ContextVar("traceparent", default="")
_UNTRACED = contextlib.nullcontext()


def traceparent() -> str:
    """The current span's context, or else that of the running task's caller."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is not None and (ids := trace.get_current_span().get_span_context()).is_valid:
        return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"
    return _inherited.get()


def span(kind: str, parent: str) -> contextlib.AbstractContextManager[None]:
    """Surrounds one call of a task's function."""
    return _span(kind, parent) if parent or "opentelemetry.trace" in sys.modules else _UNTRACED


@contextlib.contextmanager
def _span(kind: str, parent: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_inherited.reset, _inherited.set(parent))
        if "opentelemetry.trace" in sys.modules:
            from opentelemetry import trace
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            context = TraceContextTextMapPropagator().extract({"traceparent": parent})
            tracer = trace.get_tracer("taskyard")
            stack.enter_context(
                tracer.start_as_current_span(kind, context, trace.SpanKind.CONSUMER)
            )
        yield
