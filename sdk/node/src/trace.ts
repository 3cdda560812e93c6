// Continues traces, through OpenTelemetry if the application has it.

import { AsyncLocalStorage } from "node:async_hooks";
import type * as OpenTelemetry from "@opentelemetry/api";

/** What the running handler was called for: one attempt, or a batch of them. */
export const running = new AsyncLocalStorage<readonly { readonly traceparent: string }[]>();

const api = load();
const tracer = api?.trace.getTracer("taskyard");

function load(): typeof OpenTelemetry | undefined {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- It is optional.
    return require("@opentelemetry/api") as typeof OpenTelemetry;
  } catch {
    return undefined;
  }
}

/** The W3C context for a call: the active span's, or else the running task's, or else none. */
export function outgoing(): string {
  const ids = api?.trace.getActiveSpan()?.spanContext();
  if (ids && api?.isSpanContextValid(ids)) {
    return `00-${ids.traceId}-${ids.spanId}-${ids.traceFlags.toString(16).padStart(2, "0")}`;
  }
  return running.getStore()?.[0]?.traceparent ?? "";
}

interface Traced {
  id: string;
  kind: string;
  queue: string;
  attempt: number;
  traceparent: string;
}

/** Runs `work` in a span that continues the submitter's trace. It gives its failure, if any. */
export function withSpan(task: Traced, work: () => Promise<string | undefined>): Promise<unknown> {
  if (!api || !tracer) return work();
  const parent = task.traceparent ? within(api, task.traceparent) : api.ROOT_CONTEXT;
  const attributes = {
    "messaging.system": "taskyard",
    "messaging.destination.name": task.queue,
    "messaging.message.id": task.id,
    "taskyard.attempt": task.attempt,
  };
  const span = tracer.startSpan(task.kind, { kind: api.SpanKind.CONSUMER, attributes }, parent);
  // As when nothing is exported, and there is no trace to continue.
  if (!api.isSpanContextValid(span.spanContext())) return work();
  return api.context.with(api.trace.setSpan(parent, span), async () => {
    const message = await work();
    if (message !== undefined) span.setStatus({ code: api.SpanStatusCode.ERROR, message });
    span.end();
  });
}

function within({ trace, ROOT_CONTEXT }: typeof OpenTelemetry, traceparent: string) {
  const [, traceId = "", spanId = "", flags = ""] = traceparent.split("-");
  const traceFlags = Number.parseInt(flags, 16);
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags, isRemote: true });
}
