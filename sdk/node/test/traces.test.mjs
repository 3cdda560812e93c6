import assert from "node:assert/strict";

import { SpanStatusCode, trace } from "@opentelemetry/api";
import * as sdk from "@opentelemetry/sdk-trace-node";

import { served, until } from "./support.mjs";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";

served("a trace passes through a task with no tracer at all", async ({ app, scene, server }) => {
  const source = `
    const inner = app.task("inner", (_, task) => task.traceparent);
    const outer = app.task("outer", async () => (await inner.submit()).result());
    await app.startWorker();`;
  scene.script(server, source);
  const caller = scene.script(
    server,
    `process.env.TRACEPARENT = "00-${TRACE}-00f067aa0ba902b7-01";
    await app.declare("outer").submit(null, { id: "traced" });`,
  );
  assert.equal(await caller.ended, 0);
  assert.match(await app.handle("traced").result(), new RegExp(TRACE));
});

served("a handler's span is within its submitter's trace", async ({ app, work }) => {
  const exporter = new sdk.InMemorySpanExporter();
  const spanProcessors = [new sdk.SimpleSpanProcessor(exporter)];
  new sdk.NodeTracerProvider({ spanProcessors }).register();
  const tracer = trace.getTracer("test");
  const job = app.task("job", { maxAttempts: 1 }, () => {
    tracer.startSpan("query").end();
    throw new Error("no");
  });
  await work();
  const request = await tracer.startActiveSpan("request", async (span) => {
    await job.submit();
    return span.spanContext();
  });
  const span = (name) => until(() => exporter.getFinishedSpans().find((it) => it.name === name));
  const [attempt, query] = [await span("job"), await span("query")];
  assert.equal(attempt.spanContext().traceId, request.traceId);
  assert.equal(query.parentSpanContext.spanId, attempt.spanContext().spanId);
  assert.deepEqual(attempt.status, { code: SpanStatusCode.ERROR, message: "Error: no" });
});
