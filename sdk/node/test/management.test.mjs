import assert from "node:assert/strict";

import { Permanent } from "taskyard";

import { all, served, until } from "./support.mjs";

served("a queue's settings are set, kept and removed", async ({ app }) => {
  const rate = { limit: 5, per: "1m", burst: 2 };
  await app.queues.set("mail", { concurrency: 2, capacity: 0, whenFull: "wait", rate });
  const { settings } = await app.queues.set("mail", { keyConcurrency: 1, retention: "1d" });
  const limits = { concurrency: 2, capacity: 0, whenFull: "wait", keyConcurrency: 1 };
  assert.deepEqual(settings, { ...limits, rate: { ...rate, per: 60_000 }, retention: 86_400_000 });
  const changed = await app.queues.set("mail", {
    rate: null,
    retention: null,
    capacity: undefined,
  });
  assert.deepEqual(changed.settings, limits);

  await app.queues.setKey("mail", "acme", { weight: 3, paused: true });
  const [key] = await app.queues.keys("mail");
  assert.deepEqual([key.key, key.settings], ["acme", { weight: 3, paused: true }]);
  await app.queues.delete("mail");
  const names = (await app.queues.list()).map((queue) => queue.name);
  assert.deepEqual(names, ["default"]);
  await assert.rejects(app.queues.pause("mail"), { code: "NOT_FOUND" });
});

served("a paused queue starts nothing, and drains once it is resumed", async ({ app }) => {
  await app.queues.pause("default");
  const [first] = await app.declare("echo").submitMany([1, 2]);
  assert.equal((await first.get()).waitReason, "queue_paused");
  assert.equal((await app.queues.get("default")).counts.queued, 2);
  await app.queues.resume("default");
  assert.equal((await app.queues.drained("default")).finished.succeeded, 2);
});

served("a schedule fires its steps, and can be paused and triggered", async ({ app, work }) => {
  const extract = app.task("extract", { queue: "nightly" }, ({ rows }) => rows);
  const load = app.task("load", (_, task) => task.dependencyResults());
  await work();
  const first = extract.spec({ rows: 7 });
  const tasks = [first, load.spec(null, { dependsOn: [first] })];
  const made = await app.schedules.set("etl", {
    cron: "* * * * * *",
    timeZone: "Asia/Tokyo",
    tasks,
  });
  assert.deepEqual([made.status, made.kinds], ["active", ["extract", "load"]]);
  assert.ok(made.nextTimes[4] > made.nextTimes[0]);
  await until(async () => (await app.schedules.get("etl")).lastOutcome === "succeeded");

  assert.equal((await app.schedules.pause("etl")).status, "paused");
  const firing = await app.schedules.trigger("etl", new Date("2020-01-01"));
  await firing.result();
  const [step] = await all(app.tasks.list({ parentId: firing.id, kind: "load" }, { full: true }));
  assert.deepEqual(step.result, [7]);
  assert.equal((await app.schedules.resume("etl")).timeZone, "Asia/Tokyo");
  await app.schedules.delete("etl");
  assert.deepEqual(await app.schedules.list(), []);
  await assert.rejects(app.schedules.set("bad", { cron: "often", tasks }), /cron/);
});

served("failures are grouped by cause, and a group's filter selects it", async ({ app, work }) => {
  const load = app.task("load", (message) => Promise.reject(new Permanent(message)));
  await work();
  await load.submitMany(["no order 17", "no order 204", "the disk is full"]);
  await app.queues.drained("default");
  const failed = { states: ["failed"], failureReason: "error", endedAfter: new Date(0) };
  const { total, groups } = await app.tasks.summarize(failed, { groupBy: "failure" });
  assert.deepEqual([total, ...groups.map((group) => group.count)], [3, 2, 1]);
  assert.equal(await app.tasks.retry(groups[0].filter), 2);
});
