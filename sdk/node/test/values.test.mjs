import assert from "node:assert/strict";

import { InvalidValue } from "taskyard";
import { z } from "zod";

import { all, served } from "./support.mjs";

const circle = { items: [] };
circle.items.push(circle);
const NOT_JSON = [
  [{ size: 1n }, ".size is a bigint"],
  [[1, NaN], "[1] is NaN"],
  [[undefined], "[0] is undefined"],
  [{ seen: new Map() }, ".seen is an instance of Map"],
  [{ later: Promise.resolve() }, ".later is an instance of Promise"],
  [{ a: { call() {} } }, ".a.call is a function"],
  [{ image: Buffer.from("x") }, ".image is binary data"],
  [{ when: new Date(NaN) }, ".when is an invalid Date"],
  [circle, ".items[0] is a circular reference"],
];

served("what JSON cannot carry is refused by name, as input or result", async ({ app, work }) => {
  const give = app.task("give", (index) => NOT_JSON[index][0]);
  await work();
  for (const [index, [value, fault]] of NOT_JSON.entries()) {
    const error = await give.submit(value).catch((error) => error);
    assert.ok(error instanceof InvalidValue && error.message.startsWith(`input${fault}`), error);
    const { failure, attempts } = await (await give.submit(index)).finished();
    assert.ok(failure.message.includes(`result${fault}`), failure.message);
    assert.equal(attempts.length, 1);
  }
});

served("a value that is too large is a clear error, and harms nothing", async ({ app, work }) => {
  const repeat = app.task("repeat", (length) => "x".repeat(length));
  await work();
  for (const length of [2 << 20, 20 << 20]) {
    await assert.rejects(repeat.submit("x".repeat(length)), /input is over the limit of 1 MiB/);
    await assert.rejects((await repeat.submit(length)).result(), /over the limit/);
  }
  assert.equal(await (await repeat.submit(2)).result(), "xx");
});

served("text and numbers arrive as they were sent", async ({ app, work }) => {
  const same = app.task("same", (input) => input);
  await work();
  const awkward = JSON.parse('{"__proto__": {"a": 1}, "b": ", 12345678901234567890"}');
  for (const value of ['\0"é😀\ud800', 2 ** 60, 0.1 + 0.2, 1e300, "", 0, false, null, awkward]) {
    assert.deepEqual(await (await same.submit(value)).result(), value);
  }
});

served("a whole number that would be rounded is a bigint", async ({ app, server, work }) => {
  app.task("show", ({ big }) => `${typeof big} ${big}`);
  await work();
  const task = { id: "a", kind: "show", payload: { text: '{"big": 9007199254740993}' } };
  await fetch(`http://${server.address}/taskyard.v1.TaskService/Submit`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ task }),
  });
  assert.equal(await app.handle("a").result(), "bigint 9007199254740993");
});

served("a schema checks input before it is sent, and when it arrives", async ({ app, work }) => {
  const input = z.object({ sizes: z.array(z.number()), when: z.coerce.date() });
  const year = app.task("year", { input }, ({ when }) => when.getUTCFullYear());
  await work();
  const when = new Date("2030-05-01");
  await assert.rejects(year.submit({ sizes: [1, "2"], when }), /InvalidValue: input\.sizes\[1\]: /);
  assert.deepEqual(await all(app.tasks.list()), []);
  assert.equal(await (await year.submit({ sizes: [], when })).result(), 2030);

  const { failure, attempts } = await (await app.declare("year").submit({ when })).finished();
  assert.match(failure.message, /input\.sizes: /);
  assert.equal(attempts.length, 1);
});

served("a schema may be async, or supply the whole input", async ({ app, work }) => {
  const input = z
    .string()
    .refine(async (name) => name !== "taken", "is taken")
    .default("nobody");
  const greet = app.task("greet", { input }, (name) => name);
  await work();
  await assert.rejects(greet.submit("taken"), /input: is taken/);
  assert.equal(await (await greet.submit()).result(), "nobody");
});

served("a Date is refused where a handler would take a string for one", async ({ app }) => {
  const when = new Date(0);
  await assert.rejects(app.task("plain", () => {}).submit({ when }), /input\.when is a Date/);
  assert.equal(await (await app.declare("echo").submit(when)).result(), when.toISOString());
});
