import assert from "node:assert/strict";
import { join } from "node:path";
import { text } from "node:stream/consumers";

import { z } from "zod";

import { logOf, served, until } from "./support.mjs";

/** Runs a program of the environment in which scripts/test-node installs the Python package. */
function python(scene, server, program, ...words) {
  const env = { TASKYARD_SERVER: server.address, PYTHONDONTWRITEBYTECODE: "1" };
  return scene.start(join(process.env.TEST_PYTHON_BIN, program), words, { env, stop: "SIGTERM" });
}

served("Node calls Python's tasks, and spawns them", async ({ app, scene, server, work }) => {
  python(scene, server, "taskyard", "worker", "jobs:app", "--processes", "1");
  await until(async () => (await app.workers()).some(({ kinds }) => kinds.includes("invoice")));
  const invoice = app.declare("invoice");
  const day = "2030-01-01";

  const handle = await invoice.submit({ day, cents: [150, 250] });
  assert.deepEqual(await handle.result(), {
    weekday: "Tuesday",
    total: 400,
    serial: 2n ** 63n + 1n,
  });
  assert.equal((await handle.get()).queue, "python");
  assert.equal(await logOf(handle), "adding up 2\n");
  assert.equal(await text(handle.download("invoice.txt")), "Grüße");
  await assert.rejects((await invoice.submit({ day, cents: ["many"] })).result(), /cents/);

  const totals = app.task("totals", async (_, task) => {
    if (task.spawns === 0) return task.spawn([1, 2].map((n) => invoice.spec({ day, cents: [n] })));
    return (await task.childResults(invoice)).map((result) => result.total);
  });
  await work();
  assert.deepEqual(await (await totals.submit()).result(), [1, 2]);
});

served("Python calls Node's tasks", async ({ app, scene, server, work }) => {
  const input = z.object({ name: z.string(), width: z.number() });
  app.task("thumbnail", { queue: "node", input }, async ({ name, width }, task) => {
    task.log("shrinking to", width);
    await task.upload("thumbnail.txt", name);
    return { queue: task.queue, key: task.key, half: width / 2 };
  });
  await work();
  const caller = python(scene, server, "python", "jobs.py");
  assert.equal(await caller.ended, 0, caller.output);
  const { failure, ...seen } = JSON.parse(caller.output);
  const result = { queue: "node", key: "acme", half: 32 };
  assert.deepEqual(seen, { result, log: "shrinking to 64\n", file: "Grüße" });
  assert.match(failure, /input\.width/);
});
