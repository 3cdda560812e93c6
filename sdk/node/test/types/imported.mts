// Never run. It must compile, and each line that expects an error must have one.

import { App, type Task } from "taskyard";
import { z } from "zod";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function is<Expected>(): <Actual>(
  value: Actual,
  ...same: Same<Actual, Expected> extends true ? [] : [never]
) => void;

const app = new App({ token: process.env.TOKEN });

const resize = app.task("resize", { slots: 8 }, async (input: { url: string }, task) => {
  is<AbortSignal>()(task.signal);
  return { width: input.url.length, at: new Date() };
});
const handle = await resize.submit({ url: "a" }, { key: "acme", delay: "5s" });
is<{ width: number; at: string }>()(await handle.result());
for await (const update of handle.watch()) is<number | undefined>()(update.result?.width);
// @ts-expect-error The input is of another type.
await resize.submit({ url: 1 });
// @ts-expect-error It needs an input.
await resize.submit();
// @ts-expect-error So does each of many.
await resize.submitMany([{ uri: "a" }]);
// @ts-expect-error That is no option.
await resize.submit({ url: "a" }, { attempts: 3 });
// @ts-expect-error That is no duration.
await resize.submit({ url: "a" }, { delay: "soon" });
// @ts-expect-error A retry's input is checked too.
await handle.retry(7);

const input = z.object({ size: z.string().transform(Number), fit: z.boolean().default(true) });
const parsed = app.task("parsed", { input }, (given) => {
  is<{ size: number; fit: boolean }>()(given);
});
is<null>()(await (await parsed.submit({ size: "1" })).result());
// @ts-expect-error A caller gives what the schema takes, and not what it makes.
await parsed.submit({ size: 1 });

const tick = app.task("tick", () => 1);
const remote = app.declare<{ month: string }, { rows: number }>("export");
is<Task<{ month: string }, { rows: number }>>()(remote);
const [ticked, exported] = await app.submitAll([tick.spec(), remote.spec({ month: "2030-01" })]);
is<number>()(await ticked.result());
is<{ rows: number }>()(await exported.result());

is<number[]>()(await (await app.group([tick.spec(), tick.spec()])).results());

const parent = app.task("parent", async (_: void, task) =>
  task.spawns === 0 ? task.spawn([tick.spec()]) : task.childResults(tick),
);
is<number[]>()(await (await parent.submit()).result());

const each = app.batch("each", { maxTasks: 9, input: z.string() }, async (items) =>
  items.map((item) => (item.input ? item.input.length : new Error("empty"))),
);
is<number>()(await (await each.submit("a")).result());
