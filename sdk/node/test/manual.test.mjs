import assert from "node:assert/strict";
import { cp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";

import { CHECKOUT, HERE, served, TSC } from "./support.mjs";

served("each whole program in the manual runs as it stands", async ({ scene, server }) => {
  const page = await readFile(join(CHECKOUT, "docs/node.md"), "utf8");
  const programs = [...page.matchAll(/```js\n(.*?)```/gs)].map(([, source]) => source);
  const outputs = [/Hello, Ada!/, /6 words/, /\[ 1, 4, 9 \]/, /pass 1/];
  assert.equal(programs.length, outputs.length);
  for (const [index, source] of programs.entries()) {
    const env = { TASKYARD_SERVER: server.address, NODE_TEST_CONTEXT: undefined };
    const run = scene.start(process.execPath, ["--input-type=module", "--eval", source], { env });
    assert.equal(await run.ended, 0, run.output);
    assert.match(run.output, outputs[index]);
  }
});

served("the example follows its task, and saves its file", async ({ scene, server }) => {
  // Here, from where it finds the packages.
  const cwd = join(HERE, "example");
  await cp(join(CHECKOUT, "examples/node"), cwd, { recursive: true });
  scene.defer(() => rm(cwd, { recursive: true }));
  const env = { TASKYARD_SERVER: server.address };
  const node = (...words) => scene.start(process.execPath, words, { cwd, env });

  const strict = ["--ignoreConfig", "--strict", "--checkJs", "--noEmit", "--module", "nodenext"];
  const tsc = node(TSC, ...strict, "--types", "node", "worker.js", "caller.js");
  assert.equal(await tsc.ended, 0, tsc.output);

  await node("worker.js").says(/working/);
  const [good, bad] = [node("caller.js", "2030-03"), node("caller.js", "March")];
  assert.deepEqual([await good.ended, await bad.ended], [0, 1], good.output);
  assert.match(good.output, /running day \d+.*days: 28.*saved 2030-03.csv/s);
  assert.match(await readFile(join(cwd, "2030-03.csv"), "utf8"), /2030-03-28,196\n$/);
  assert.match(bad.output, /input.month: must look like 2030-01/);
});
