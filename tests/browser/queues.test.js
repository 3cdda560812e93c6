import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import {
  ADMIN,
  TOKENS,
  becomes,
  field,
  mainPath,
  many,
  press,
  row,
  scenario,
  see,
  signIn,
} from "./support.js";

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

mainPath(
  "a paused queue says why its task waits, until it is resumed",
  QUEUE,
  async ({ page, server, open }) => {
    await open("/");
    await press(row(page, "exports"), "Pause");
    await see(row(page, "exports"), "paused");
    await server.submit({ id: "a", kind: "echo", queue: "exports" });
    await see(row(page, "exports"), "Queue is paused");
    await press(row(page, "exports"), "Resume");
    await row(page, "exports").locator(".count.succeeded", { hasText: "1" }).waitFor();
    await page.getByRole("img", { name: "Finished per minute, at most 1" }).waitFor();
  },
);

mainPath(
  "limits change as edited, and clearing cancels what is queued",
  QUEUE,
  async ({ page, server, open }) => {
    await server.submit(
      { id: "a", kind: "unserved", queue: "exports" },
      { id: "b", kind: "unserved" },
    );
    await open("/");
    await press(row(page, "exports"), "Limits");
    await page.getByLabel("Concurrency", { exact: true }).fill("0");
    await press(page, "Save");
    await see(page.getByRole("alert"), "Concurrency: is zero");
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

scenario("a schedule is paused and run from the page", SCHEDULE, async ({ page, server, open }) => {
  await open("/#/schedules");
  await see(row(page, "yearly"), /Jun 1, \d+, 2:30 AM GMT\+2/);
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
  async ({ page, server, open }) => {
    const settings = async () =>
      (await server.call("QueueService/GetQueue", { name: "events" })).queue.settings;
    await open("/");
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
  async ({ page, server, open }) => {
    await server.finished(
      (await server.call("ScheduleService/TriggerSchedule", { name: "yearly" })).taskId,
    );
    await open("/#/schedules");
    await becomes(row(page, "yearly"), "succeeded");
    await row(page, "stuck").locator(".badge", { hasText: "blocked" }).waitFor();
    assert.notEqual(await row(page, "stuck").locator(".error").innerText(), "");

    await server.kill();
    await server.configure("");
    await server.start();
    await row(page, "yearly").locator(".badge", { hasText: "undeclared" }).waitFor();
    await see(row(page, "yearly"), "None until it is declared again");
  },
);

scenario(
  "a paused key and an expiry are put in words",
  "[queues.default.keys.acme]\npaused = true\n",
  async ({ page, server, open }) => {
    await server.submit(
      { id: "a", kind: "echo", key: "acme" },
      { id: "b", kind: "unserved", ttl: "0.050s" },
    );
    await open("/#/task?id=a");
    await see(page, "Its key is paused");
    await open("/#/task?id=b");
    await see(page, "Expired before it could start");
  },
);

scenario(
  "every page fits a phone and a laptop",
  `${TOKENS}${SCHEDULE}
  [queues.exports]
  concurrency = 1000
  max_concurrency = 20000
  capacity = 1000000
  rate = { limit = 100000, per = "15m" }
  key_concurrency = 1000
  key_rate = { limit = 1000, per = "15m" }
  key_capacity = 100000
  ordered = true`,
  async ({ page, server, open }) => {
    const name = "x".repeat(200);
    const long = { id: name, queue: "exports", title: name, key: name };
    await server.submit(
      { ...long, kind: "export", payload: { json: { name } } },
      { kind: "fail", payload: { json: { message: name } } },
    );
    await open("/");
    await signIn(page, ADMIN);
    await see(page, "exports");
    const pages = {
      queues: "exports",
      "queue?name=exports": name,
      tasks: "50%",
      failures: name,
      [`task?id=${name}`]: "reading",
      schedules: "yearly",
      workers: "1 of",
      submit: "More options",
    };
    for (const [path, text] of Object.entries(pages)) {
      await open(`/#/${path}`);
      await see(page, text);
      for (const width of [360, 1280]) {
        await page.setViewportSize({ width, height: 700 });
        const overflowing = await page.evaluate(() =>
          [...document.querySelectorAll("html, .scrolls, td, .aside, nav a")]
            .filter((it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth)
            .map((it) => it.className || it.tagName),
        );
        assert.deepEqual(overflowing, [], `${path} at ${width}`);
      }
    }
  },
);

scenario(
  "every slow queue says why its oldest task waits",
  many(30, (n) => `[queues.q${n}]\nkeys.old.paused = true\n`).join(""),
  async ({ page, server, open }) => {
    await server.submit(...many(30, (n) => ({ kind: "echo", queue: `q${n}`, key: "old" })));
    await server.submit(...many(30, (n) => ({ kind: "unserved", queue: `q${n}` })));
    await open("/");
    await row(page, "Its key is paused").nth(29).waitFor();
  },
);

mainPath(
  "a queue's page has its history at once, and its busiest keys",
  QUEUE,
  async ({ page, server, open }) => {
    await server.submit(...many(3, (n) => ({ id: `t${n}`, kind: "group", queue: "exports" })));
    await server.call("TaskService/Delete", { filter: { kind: "group" } });
    await server.submit(
      ...["acme", "zenith", "zenith"].map((key) => ({ kind: "unserved", queue: "exports", key })),
    );
    await open("/");
    await page.getByRole("link", { name: "exports" }).click();
    for (const [span, step] of [
      ["Day", "15m"],
      ["Month", "6h"],
      ["Hour", "minute"],
    ]) {
      await page.getByRole("heading", { name: "Keys" }).waitFor();
      await press(page, span);
      await page.getByRole("img", { name: `Finished per ${step}, at most 3` }).waitFor();
    }
    assert.deepEqual(await page.locator(".keys .name").allInnerTexts(), ["zenith", "acme"]);

    await press(row(page, "acme"), "Limits");
    await field(page, "Weight").fill("3");
    await press(page, "Save");
    await see(row(page, "acme"), "weight 3");
    await press(row(page, "acme"), "Pause");
    await see(row(page, "acme"), "paused");
    const { keys } = await server.call("QueueService/ListKeys", { queue: "exports" });
    assert.deepEqual(keys[0].settings, { weight: 3, paused: true });
  },
);

mainPath(
  "a schedule is created and edited, and shows its runs",
  "",
  async ({ page, server, open }) => {
    await open("/#/schedules");
    await press(page, "New schedule");
    await field(page, "Name").fill("nightly");
    await field(page, "Cron").fill("61 2 * * *");
    await field(page, "Kind").fill("echo");
    await field(page, "Step name").fill("first");
    await field(page, "Payload").fill('{"n": 9007199254740993}');
    await press(page, "Create");
    await see(page.getByRole("alert"), /^Cron: /);
    await field(page, "Cron").fill("30 2 1 1 *");
    await press(page, "Create");
    await see(row(page, "nightly"), /2:30 AM EST/);
    // With a time of its own, since two triggers in one second are one firing.
    const earlier = { name: "nightly", dueTime: "2026-01-01T07:30:00Z" };
    await server.finished((await server.call("ScheduleService/TriggerSchedule", earlier)).taskId);

    await press(page, "Edit");
    await press(page, "Add step");
    await field(page, "Kind").last().fill("a gate");
    await field(page, "After steps").last().fill("first");
    await press(page, "Save");
    await see(page.getByRole("alert"), /^Kind: /);
    await page.locator("[aria-invalid]").fill("gate");
    await press(page, "Save");
    await see(row(page, "nightly"), "gate");
    const { schedule } = await server.call("ScheduleService/GetSchedule", { name: "nightly" });
    assert.deepEqual(
      [schedule.tasks[0].payload.text, schedule.tasks[1].dependsOn],
      ['{"n": 9007199254740993}', ["first"]],
    );
    await server.call("ScheduleService/TriggerSchedule", { name: "nightly" });
    await page.locator(".runs .succeeded + .failed").waitFor();
  },
);

scenario(
  "nodes are beside workers, and a worker that drains or dies says so",
  "",
  async ({ page, server, open }) => {
    await writeFile(
      join(server.dir, "worker.toml"),
      `[kinds.slow]\ncommand = ["sh", "-c", "while [ -e worker.toml ]; do sleep 0.1; done"]`,
    );
    const worker = server.spawn(
      "worker",
      "--config",
      "worker.toml",
      "--server",
      server.addresses[0],
    );
    await server.submit({ kind: "slow" });
    await open("/#/workers");
    await see(row(page, "slow"), "1 of");
    await see(page.getByRole("table", { name: "Nodes" }), "leader");
    assert.equal(await page.locator(".nodes tbody tr").count(), server.addresses.length);
    worker.kill("SIGTERM");
    await see(row(page, "slow"), "draining");
    worker.kill("SIGKILL");
    await see(row(page, "slow"), "disconnected");
  },
);

scenario(
  "a button keeps the keyboard's focus while the page updates",
  QUEUE,
  async ({ page, server, open }) => {
    await open("/");
    await row(page, "exports").getByRole("button", { name: "Pause" }).focus();
    await server.call("QueueService/UpdateQueue", { name: "archive", allowMissing: true });
    await see(page, "archive");
    await page.keyboard.press("Enter");
    await see(row(page, "exports"), "paused");
  },
);
