// Submits a report, prints its progress and saves its file: node caller.js 2030-01

import { report } from "./tasks.js";

const handle = await report.submit({ month: process.argv[2] ?? "2030-01" });
for await (const { state, progress } of handle.watch()) console.log(state, progress?.message ?? "");
console.log(await handle.result());

for (const { name } of (await handle.get()).files) {
  await handle.save(name, name);
  console.log(`saved ${name}`);
}
