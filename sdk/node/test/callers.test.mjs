import assert from "node:assert/strict";

import { App, PartlySubmitted, Permanent, TaskFailed, TaskyardError } from "taskyard";

import { all, gate, lastingPort, logOf, reaches, scenario, served, stopped } from "./support.mjs";

served("a result comes back, with the options that were given", async ({ app, work }) => {
  const double = app.task("double", { queue: "sums" }, ({ n }, task) => [n * 2, task.key]);
  const options = { id: "one", key: "acme", labels: { user: "7" }, priority: 3, title: "Twice" };
  await work();
  const handle = await double.submit({ n: 21 }, { ...options, delay: "10ms" });
  assert.deepEqual(await handle.result(), [42, "acme"]);
  const { id, key, labels, priority, title, queue, input, state, endTime } = await handle.get();
  assert.deepEqual({ id, key, labels, priority, title }, options);
  assert.deepEqual([queue, input, state], ["sums", { n: 21 }, "succeeded"]);
  assert.ok(endTime instanceof Date);
});

served("a kind's options hold for a caller that knows only its name", async ({ app, work }) => {
  app.task("flaky", { queue: "risky", maxAttempts: 2, initialBackoff: 1 }, () => {
    throw new Error("no");
  });
  await work();
  const task = await (await app.declare("flaky").submit()).finished();
  assert.deepEqual([task.queue, task.attempts.length], ["risky", 2]);
});

served("ids and unique keys make a submit safe to repeat", async ({ app }) => {
  const job = app.declare("job");
  assert.equal((await job.submit(1, { id: "a" })).duplicate, false);
  assert.equal((await job.submit(1, { id: "a" })).duplicate, true);
  await assert.rejects(job.submit(2, { id: "a" }), { code: "ALREADY_EXISTS" });

  const debounce = { unique: { key: "user-1", replace: true }, delay: "1h" };
  const [first, second] = [await job.submit(1, debounce), await job.submit(2, debounce)];
  assert.deepEqual([second.id, second.duplicate, (await first.get()).input], [first.id, true, 2]);
});

served("submits at one moment each get their own answer", async ({ app }) => {
  await app.queues.set("small", { concurrency: 1, capacity: 4 });
  const job = app.declare("job", { queue: "small" });
  const answers = await Promise.allSettled(Array.from({ length: 20 }, (_, n) => job.submit(n)));
  const refusals = answers.filter(({ reason }) => reason).map(({ reason }) => reason);
  assert.equal(refusals.length, 15);
  for (const { code, reason, retryAfter } of refusals) {
    assert.deepEqual([code, reason, retryAfter > 0], ["RESOURCE_EXHAUSTED", "QUEUE_FULL", true]);
  }
  for (const [n, { value }] of answers.entries()) {
    if (value) assert.equal((await value.get()).input, n);
  }
});

served("submitMany takes any iterable, at the pace of a full queue", async ({ app, work }) => {
  await app.queues.set("narrow", { concurrency: 2, capacity: 5 });
  const keyOf = app.task("keyOf", { queue: "narrow" }, (_, task) => task.key);
  await work();
  async function* numbers() {
    for (let n = 0; n < 50; n++) yield n;
  }
  const handles = await keyOf.submitMany(numbers(), (n) => ({ key: String(n) }));
  const keys = await Promise.all(handles.map((handle) => handle.result()));
  assert.deepEqual(keys.map(Number), await all(numbers()));
});

served("submitMany says which tasks it stored", async ({ app }) => {
  const job = app.declare("job");
  const inQueue = (queue) => ({ queue });
  const error = await job.submitMany(["default", "nowhere", "default"], inQueue).catch((e) => e);
  assert.ok(error instanceof PartlySubmitted && error.cause instanceof TaskyardError);
  const refused = error.outcomes.map((outcome) => outcome instanceof TaskyardError);
  assert.deepEqual(refused, [false, true, false]);
  await assert.rejects(job.submitMany([1, NaN]), /item 1: input is NaN/);
  assert.equal((await all(app.tasks.list())).length, 2);
});

served("a graph is stored whole, and a step reads those before it", async ({ app, work }) => {
  const square = app.task("square", (n) => n * n);
  const sum = app.task("sum", (_, task) => task.dependencyResults(square));
  await work();
  const squares = [square.spec(2), square.spec(3)];
  const last = sum.spec(null, { dependsOn: squares });
  await assert.rejects(app.submitAll([last]), /a spec of square that is not submitted with it/);
  const broken = [...squares, sum.spec(null, { dependsOn: ["missing"] })];
  await assert.rejects(app.submitAll(broken), TaskyardError);
  assert.deepEqual(await all(app.tasks.list()), []);
  const [total] = await app.submitAll([last, ...squares]);
  assert.deepEqual(await total.result(), [4, 9]);
});

served("a group gives its children's results, or the first failure", async ({ app, work }) => {
  const check = app.task("check", { queue: "checks" }, (n) => {
    if (n === 2) throw new Permanent("two");
    return -n;
  });
  await work();
  const good = await app.group([3, 1, 4].map((n) => check.spec(n)));
  assert.deepEqual(await good.results(), [-3, -1, -4]);
  const bad = await app.group([1, 2, 3].map((n) => check.spec(n)));
  await assert.rejects(bad.results(), new RegExp(`${bad.children[1].id} failed: Permanent: two`));
  const { state, queue, children } = await bad.get();
  assert.deepEqual([state, queue, children.succeeded, children.failed], ["failed", "checks", 2, 1]);
});

served("a task can be held, changed, cancelled, retried and deleted", async ({ app }) => {
  const echo = app.declare("echo");
  const held = await echo.submit("question", { hold: true });
  await held.release("answer");
  assert.equal(await held.result(), "answer");

  const late = await echo.submit(1, { delay: "1h" });
  assert.equal((await late.update({ priority: 9 })).priority, 9);
  await late.cancel();
  await assert.rejects(late.result(), (error) => error instanceof TaskFailed);
  await late.retry(2);
  await late.update({ runTime: new Date() });
  assert.equal(await late.result(), 2);
  await late.delete();
  await assert.rejects(late.get(), { code: "NOT_FOUND", reason: "TASK_NOT_FOUND" });
});

served("a filter changes what it names, and a slip never widens it", async ({ app }) => {
  const job = app.declare("job");
  await job.submitMany(["a", "a", "b"], (key) => ({ key }));
  await assert.rejects(app.tasks.cancel({ kind: "job", key: undefined }), /key has no value/);
  await assert.rejects(app.tasks.cancel({ kind: "job", tenant: "a" }), /has no "tenant"/);
  await assert.rejects(app.tasks.cancel({ kind: "job", states: [] }), /at least one state/);
  await assert.rejects(app.tasks.cancel({ kind: "job", labels: {} }), /at least one label/);
  await assert.rejects(app.tasks.cancel({ kind: "job" }, { dryrun: true }), /has no "dryrun"/);
  assert.equal(await app.tasks.cancel({ kind: "job" }, { dryRun: true }), 3);
  assert.equal(await app.tasks.update({ key: "b" }, { priority: 1 }), 1);
  assert.equal(await app.tasks.cancel({ key: "a" }), 2);
  assert.equal(await app.tasks.retry({ states: ["cancelled"] }, { dryRun: true }), 2);
  assert.equal(await app.tasks.delete({ states: ["cancelled"] }), 2);
  const [left, ...others] = await all(app.tasks.list({}, { full: true }));
  assert.deepEqual([left.input, left.priority, others], ["b", 1, []]);
});

served("a wait ends at its timeout or signal, and cancels only if asked", async ({ app, work }) => {
  const handle = await app.task("endless", (_, task) => stopped(task)).submit();
  await work();
  await assert.rejects(handle.result({ timeout: 20 }), { name: "TimeoutError" });
  const leaving = new AbortController();
  const watching = all(handle.watch({ signal: leaving.signal }));
  leaving.abort();
  await assert.rejects(watching, { name: "AbortError" });
  await reaches(handle, (task) => task.state === "running");
  await assert.rejects(handle.result({ signal: leaving.signal, cancelOnAbort: true }));
  assert.equal((await handle.finished()).state, "cancelled");
});

served("a release link takes a callback's body as the input", async ({ app }) => {
  const approval = await app.declare("echo").submit(undefined, { hold: true });
  const { url, releaseUrl } = await approval.share({ ttl: "1h", mayRelease: true });
  assert.equal((await fetch(url)).status, 200);
  await fetch(releaseUrl, { method: "POST", body: "yes" });
  assert.equal(await approval.result(), "yes");
});

scenario("watches, logs and a running task outlive their server", async (scene) => {
  const server = await scene.serve();
  const app = new App({ server: server.address, retryFor: "2m" });
  const restarted = gate();
  const job = app.task("job", async (_, task) => {
    task.log("before");
    task.progress(1, 2, "half");
    await restarted;
    task.log("after");
    return task.attempt;
  });
  await scene.work(app);
  const handle = await job.submit();
  const [updates, log] = [all(handle.watch()), logOf(handle, { follow: true })];
  const many = app.tasks.watch({ kind: "job" });
  assert.equal((await many.next()).value.id, handle.id);
  await reaches(handle, (task) => task.progress?.message === "half");

  await server.kill();
  const meanwhile = app.declare("echo").submit("sent in the outage");
  await server.start();
  assert.equal(await (await meanwhile).result(), "sent in the outage");
  restarted.open();

  assert.equal((await updates).at(-1).result, 1);
  assert.equal(await log, "before\nafter\n");
  for await (const task of many) if (task.state === "succeeded") return;
  assert.fail("the watch ended");
});

scenario("a mistake is named", async () => {
  const app = new App({ server: `127.0.0.1:${await lastingPort()}`, retryFor: 0 });
  const job = app.declare("job");
  await assert.rejects(job.submit(), { name: "TaskyardError", code: "UNAVAILABLE" });
  await assert.rejects(job.submit(1, { attempts: 3 }), /no "attempts"; expected .*maxAttempts/);
  await assert.rejects(job.submit(1, { delay: "soon" }), /delay must be milliseconds, or/);
  await assert.rejects(job.submit(1, { labels: { user: 7 } }), /labels.user must be a string/);
  await assert.rejects(app.startWorker(), /nothing to run/);
  app.task("twice", () => {});
  assert.throws(() => app.task("twice", () => {}), /already has a handler/);
  await assert.rejects(app.startWorker({ signal: AbortSignal.timeout(50) }), /timeout/);
});
