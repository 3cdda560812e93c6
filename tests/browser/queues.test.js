import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { becomes, press, row, scenario, see } from "./support.js";

const QUEUE = `
[queues.exports]
concurrency = 5
rate = { limit = 10, per = "1m" }
`;
const SCHEDULE = `
[schedules.yearly]
cron = "30 2 1 6 *"
time_zone = "Europe/Berlin"
tasks = [{ id = "report", kind = "echo", payload = { text = "9007199254740993" } }]
`;

scenario(
  "a paused queue says why its task waits, until it is resumed",
  QUEUE,
  async ({ page, server }) => {
    await page.goto("/");
    await press(row(page, "exports"), "Pause");
    await see(row(page, "exports"), "paused");
    await server.submit({ id: "a", kind: "echo", queue: "exports" });
    await see(row(page, "exports"), "Queue is paused");
    await press(row(page, "exports"), "Resume");
    await row(page, "exports").locator(".count.succeeded", { hasText: "1" }).waitFor();
    await page.getByRole("img", { name: /Throughput, at most (0\.\d|1) / }).waitFor();
  },
);

scenario(
  "limits change as edited, and clearing cancels what is queued",
  QUEUE,
  async ({ page, server }) => {
    await server.submit(
      { id: "a", kind: "unserved", queue: "exports" },
      { id: "b", kind: "unserved" },
    );
    await page.goto("/");
    await press(row(page, "exports"), "Limits");
    await page.getByLabel("Concurrency", { exact: true }).fill("0");
    await press(page, "Save");
    await see(page.getByRole("alert"), "concurrency");
    await page.getByLabel("Concurrency", { exact: true }).fill("");
    await page.getByLabel("Key capacity").fill("9007199254740993");
    await page.getByLabel("Keep finished tasks for").fill("2d");
    await press(page, "Save");
    await see(row(page, "exports"), "10/m · 9,007,199,254,740,993 queued per key");

    await press(row(page, "exports"), "Clear");
    await press(page, "Cancel 1 task");
    assert.equal((await server.finished("a")).state, "STATE_CANCELLED");
    const { queue } = await server.call("QueueService/GetQueue", { name: "exports" });
    assert.deepEqual(
      [queue.settings.concurrency, queue.settings.retention],
      [undefined, "172800s"],
    );
    assert.equal((await server.call("TaskService/Get", { id: "b" })).task.state, "STATE_QUEUED");
  },
);

scenario("a schedule is paused and run from the page", SCHEDULE, async ({ page, server }) => {
  await page.goto("/#/schedules");
  await see(row(page, "yearly"), /Jun 1|May 31/);
  await press(page, "Pause");
  await see(page, "None while paused");
  const { schedule } = await server.call("ScheduleService/GetSchedule", { name: "yearly" });
  assert.equal(schedule.tasks[0].payload.text, "9007199254740993");
  await press(page, "Run now");
  await becomes(page.getByRole("heading", { level: 1 }), "succeeded");
  await see(page, "1 succeeded");
});

scenario(
  "the limits form shows and keeps ordered and within",
  QUEUE + `[queues.events]\nordered = true\nwithin = "exports"\n`,
  async ({ page, server }) => {
    const settings = async () =>
      (await server.call("QueueService/GetQueue", { name: "events" })).queue.settings;
    await page.goto("/");
    await see(row(page, "events"), "ordered · within exports");
    await press(row(page, "events"), "Limits");
    await page.getByLabel("Concurrency", { exact: true }).fill("7");
    await press(page, "Save");
    await see(row(page, "events"), "7 at once · ordered · within exports");

    await press(row(page, "events"), "Limits");
    await page.getByLabel("Ordered").uncheck();
    await page.getByLabel("Within", { exact: true }).fill("");
    await press(page, "Save");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    const { concurrency, ordered, within } = await settings();
    assert.deepEqual([concurrency, Boolean(ordered), within], [7, false, undefined]);
  },
);

scenario(
  "a schedule that cannot fire says why, and how it last ended",
  `[schedules.stuck]\ncron = "* * * * * *"\ntasks = [{ kind = "unserved" }]\n` + SCHEDULE,
  async ({ page, server }) => {
    await server.finished(
      (await server.call("ScheduleService/TriggerSchedule", { name: "yearly" })).taskId,
    );
    await page.goto("/#/schedules");
    await becomes(row(page, "yearly"), "succeeded");
    await row(page, "stuck").locator(".badge", { hasText: "blocked" }).waitFor();
    assert.notEqual(await row(page, "stuck").locator(".error").innerText(), "");

    await server.kill();
    await writeFile(join(server.dir, "taskyard.toml"), "");
    await server.start();
    await row(page, "yearly").locator(".badge", { hasText: "undeclared" }).waitFor();
    await see(row(page, "yearly"), "None until it is declared again");
  },
);

scenario(
  "a paused key and an expiry are put in words",
  "[queues.default.keys.acme]\npaused = true\n",
  async ({ page, server }) => {
    await server.submit(
      { id: "a", kind: "echo", key: "acme" },
      { id: "b", kind: "unserved", ttl: "0.050s" },
    );
    await page.goto("/#/task?id=a");
    await see(page, "Its key is paused");
    await page.goto("/#/task?id=b");
    await see(page, "Expired before it could start");
  },
);

scenario("every page fits a phone", QUEUE + SCHEDULE, async ({ page, server }) => {
  const name = "x".repeat(200);
  await server.submit({
    id: name,
    kind: "export",
    title: name,
    key: name,
    payload: { json: { name } },
  });
  await page.setViewportSize({ width: 360, height: 700 });
  const pages = {
    queues: "exports",
    tasks: "50%",
    [`task?id=${name}`]: "reading",
    schedules: "yearly",
    workers: "1 of",
    submit: "More options",
  };
  for (const [path, text] of Object.entries(pages)) {
    await page.goto(`/#/${path}`);
    await see(page, text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, path);
  }
});

scenario(
  "a button keeps the keyboard's focus while the page updates",
  QUEUE,
  async ({ page, server }) => {
    await page.goto("/");
    await row(page, "exports").getByRole("button", { name: "Pause" }).focus();
    await server.call("QueueService/UpdateQueue", { name: "archive", allowMissing: true });
    await see(page, "archive");
    await page.keyboard.press("Enter");
    await see(row(page, "exports"), "paused");
  },
);
