import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setImmediate as turn } from "node:timers/promises";

import { currentTask, Permanent, Snooze } from "taskyard";
import { z } from "zod";

import { all, gate, logOf, served, starts, stopped } from "./support.mjs";

const reasons = (task) => task.attempts.map((attempt) => attempt.failure?.reason);

served("a throw or a rejection fails its attempt, and logs its stack", async ({ app, work }) => {
  const shaky = app.task("shaky", { maxAttempts: 5, initialBackoff: 1 }, function shake(_, task) {
    if (task.attempt === 1) throw new RangeError("too far", { cause: new Error("the root") });
    if (task.attempt === 2) return Promise.reject("only text");
    if (task.attempt === 3) return Promise.reject(undefined);
    throw new Permanent("give up");
  });
  await work();
  const handle = await shaky.submit();
  await assert.rejects(handle.result(), /failed: Permanent: give up$/);
  const messages = (await handle.get()).attempts.map((attempt) => attempt.failure.message);
  const expected = ["RangeError: too far", "Error: only text", "Error: undefined"];
  assert.deepEqual(messages, [...expected, "Permanent: give up"]);
  assert.match(await logOf(handle, { attempt: 1 }), /at shake .*handlers\.test.*the root/s);
});

served("what a handler prints reaches its own task's log", async ({ app, work }) => {
  const [both, original] = [gate(), console.log];
  const talk = app.task("talk", async (name) => {
    console.log("%s begins", name);
    if (name === "b") both.open();
    await both;
    console.error({ name });
    currentTask().log("bye");
  });
  const worker = await work();
  for (const [index, handle] of (await talk.submitMany(["a", "b"])).entries()) {
    const name = "ab"[index];
    assert.equal(
      await logOf(handle, { follow: true }),
      `${name} begins\n{ name: '${name}' }\nbye\n`,
    );
  }
  await worker.close();
  assert.equal(console.log, original);
  assert.equal(currentTask(), undefined);
});

served("a cancel or a timeout aborts the signal", async ({ app, work }) => {
  const [seen, began] = [[], gate()];
  const wait = app.task("wait", { maxAttempts: 1 }, (_, task) => {
    began.open();
    return stopped(task).finally(() => seen.push(task.signal.reason.reason));
  });
  await work();
  const handle = await wait.submit();
  await began;
  await handle.cancel();
  assert.equal((await handle.finished()).state, "cancelled");
  const late = await wait.submit(null, { timeout: "1s" });
  assert.deepEqual(reasons(await late.finished()), ["timed_out"]);
  assert.deepEqual(seen, ["cancelled", "timed_out"]);
});

served("a loop that never yields can still tell that it must stop", async ({ app, work }) => {
  const spin = app.task("spin", { timeout: "200ms", maxAttempts: 1 }, (_, task) => {
    for (;;) task.throwIfStopped();
  });
  await work();
  assert.deepEqual(reasons(await (await spin.submit()).finished()), ["timed_out"]);
});

served("a snooze is no failure, and the checkpoint carries over", async ({ app, work }) => {
  const poll = app.task("poll", { maxAttempts: 1 }, (_, task) => {
    const polls = (task.resume()?.polls ?? 0) + 1;
    if (polls === 3) return polls;
    assert.throws(() => task.checkpoint("x".repeat(70_000)), /over the limit/);
    task.checkpoint({ polls });
    throw new Snooze("10ms");
  });
  await work();
  const task = await (await poll.submit()).finished();
  assert.deepEqual([task.result, ...reasons(task)], [3, "snoozed", "snoozed", undefined]);
});

served("a spawn waits with no slot, and gets its children's results", async ({ app, work }) => {
  const square = app.task("square", { queue: "maths" }, (n) => n * n);
  const note = app.task("note", async (_, task) => (await task.dependency("first")).result);
  const parent = app.task("parent", async (count, task) => {
    if (task.spawns > 0) return [await task.childResults(square), await task.childResults(note)];
    const first = square.spec(100, { id: "first" });
    const rest = Array.from({ length: count }, (_, n) => square.spec(n));
    return task.spawn([first, ...rest, note.spec(null, { dependsOn: [first] })]);
  });
  const broken = app.task("broken", (_, task) => task.spawn([square.spec(NaN)]));
  await work({ slots: 1 });
  const squares = Array.from({ length: 12 }, (_, n) => n * n);
  assert.deepEqual(await (await parent.submit(12)).result(), [[10_000, ...squares], [10_000]]);
  await assert.rejects((await broken.submit()).result(), /cannot spawn: input is NaN/);
});

served("each task of a batch has its own outcome", async ({ app, work }) => {
  const sizes = [];
  const options = { maxTasks: 4, maxWait: "1h", maxAttempts: 1, input: z.number() };
  const invert = app.batch("invert", options, (items) => {
    sizes.push(items.length);
    return items.map(({ input }) => (input === 0 ? new RangeError("zero") : 1 / input));
  });
  const store = app.batch("store", { maxTasks: 9, maxWait: 1 }, async () => {});
  const short = app.batch("short", { maxTasks: 2, maxWait: "1h", maxAttempts: 1 }, () => [1]);
  await work();
  const handles = await app.declare(invert.kind).submitMany([2, 0, "text", 4]);
  const [half, zero, misfit, quarter] = await Promise.all(handles.map((it) => it.finished()));
  assert.deepEqual([sizes, half.result, quarter.result], [[3], 0.5, 0.25]);
  assert.deepEqual([zero.failure.message, misfit.failure.permanent], ["RangeError: zero", true]);
  assert.equal(await (await store.submit()).result(), null);
  for (const handle of await short.submitMany([1, 2])) {
    await assert.rejects(handle.result(), /an array of 2 outcomes/);
  }
});

served("files go up and come down as streams", async ({ app, scene, work }) => {
  const folder = await scene.folder();
  const piece = randomBytes(1 << 20);
  await writeFile(join(folder, "notes.txt"), "from disk");
  const report = app.task("report", async (_, task) => {
    async function* pieces() {
      for (let n = 0; n < 6; n++) yield piece;
    }
    await task.upload("big.bin", pieces());
    await task.upload("empty.txt", "");
    await task.upload("web.txt", new Response("from a fetch").body);
    await task.uploadFile(join(folder, "notes.txt"));
    return task.upload("a/b.csv", Buffer.from("x,y"));
  });
  await work();
  const handle = await report.submit();
  const { name, size, contentType } = await handle.result();
  assert.deepEqual([name, size, contentType], ["a/b.csv", 3, "text/csv"]);
  const texts = ["empty.txt", "web.txt", "notes.txt"].map((name) => text(handle.download(name)));
  assert.deepEqual(await Promise.all(texts), ["", "from a fetch", "from disk"]);
  assert.ok((await all(handle.download("big.bin"))).length > 1);

  await handle.save("big.bin", join(folder, "saved"));
  const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
  const saved = await readFile(join(folder, "saved"));
  assert.equal(digest(saved), digest(Buffer.concat(Array(6).fill(piece))));
  await assert.rejects(handle.save("nope", join(folder, "nope")), { reason: "FILE_NOT_FOUND" });
  assert.deepEqual((await readdir(folder)).sort(), ["notes.txt", "saved"]);
});

served("a stream that breaks fails its attempt, and leaves no file", async ({ app, work }) => {
  const report = app.task("report", { maxAttempts: 1 }, (isMissing, task) => {
    async function* broken() {
      yield "half";
      await turn();
      throw new Error("the source broke");
    }
    return task.upload("a.txt", isMissing ? createReadStream("missing") : broken());
  });
  await work();
  await assert.rejects((await report.submit(false)).result(), /the source broke/);
  await assert.rejects((await report.submit(true)).result(), /ENOENT/);
});

served("kinds share a worker's slots, and each may have a cap", async ({ app, work }) => {
  const go = gate();
  const capped = app.task("capped", { slots: 1 }, () => go);
  const free = app.task("free", () => go);
  const handles = await capped.submitMany([1, 2, 3]);
  await work({ slots: 3, name: "test" });
  await starts(handles[0]);
  handles.push(...(await free.submitMany([1, 2, 3])));
  await starts(handles[4]);
  const running = await all(app.tasks.list({ states: ["running"] }));
  assert.deepEqual(running.map((task) => task.kind).sort(), ["capped", "free", "free"]);
  const worker = (await app.workers()).find((worker) => worker.name === "test/node");
  assert.deepEqual([worker.slots, worker.running], [3, 3]);
  go.open();
  await Promise.all(handles.map((handle) => handle.result()));
});
