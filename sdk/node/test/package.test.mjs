import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { join } from "node:path";

import * as imported from "taskyard";

import { CLI, HERE, scenario, served, starts, TSC } from "./support.mjs";

const require = createRequire(import.meta.url);

scenario("ESM and CommonJS get the very same classes", () => {
  const required = Object.entries(require("taskyard"));
  assert.ok(required.length > 5);
  for (const [name, value] of required) assert.equal(imported[name], value, name);
});

scenario("types reach callers, in both kinds of module", async (scene) => {
  const words = [TSC, "--project", join(HERE, "types")];
  const tsc = scene.start(process.execPath, words);
  assert.equal(await tsc.ended, 0, tsc.output);
});

served("the command submits, and fails with a status", async ({ scene, server }) => {
  const run = (...words) =>
    scene.start(process.execPath, [CLI, ...words, "--server", server.address]);
  const [good, bad] = [run("submit", "echo", "hello", "--watch"), run("get", "nope")];
  assert.deepEqual([await good.ended, await bad.ended], [0, 1]);
  assert.match(good.output, /hello/);
  assert.match(bad.output, /"nope" does not exist/);
});

scenario("the command's server runs commands, and drains at SIGTERM", async (scene) => {
  const server = await scene.serve('[kinds.slow]\ncommand = ["sh", "-c", "sleep 1; echo woke"]');
  const handle = await new imported.App({ server: server.address }).declare("slow").submit();
  await starts(handle);
  server.process.kill("SIGTERM");
  assert.equal(await server.process.ended, 0, server.process.output);
  await server.start();
  const { state, attempts } = await handle.get();
  assert.deepEqual([state, attempts.length], ["succeeded", 1]);
});

scenario("the command's benchmark starts copies of itself", async (scene) => {
  const bench = scene.start(process.execPath, [CLI, "bench", "single", "--tasks", "100", "--json"]);
  assert.equal(await bench.ended, 0, bench.output);
  assert.match(bench.output, /tasks_per_s/);
});
