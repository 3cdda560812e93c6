// The tasks, which the worker and the caller both import.

import { setTimeout as sleep } from "node:timers/promises";

import { App } from "taskyard";
import { z } from "zod";

export const app = new App();

const DAYS = 28;
const input = z.object({ month: z.string().regex(/^\d{4}-\d{2}$/, "must look like 2030-01") });

export const report = app.task("report", { queue: "reports", input }, async ({ month }, task) => {
  async function* lines() {
    yield "day,orders\n";
    for (let day = 1; day <= DAYS; day++) {
      await sleep(50, null, { signal: task.signal }); // Stands for a slow query.
      yield `${month}-${String(day).padStart(2, "0")},${day * 7}\n`;
      task.progress(day, DAYS, `day ${day}`);
    }
  }
  await task.upload(`${month}.csv`, lines());
  return { days: DAYS };
});
