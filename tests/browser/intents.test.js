// One intent is one act, and a confirmation says all that the act will do.

import assert from "node:assert/strict";
import {
  button,
  callsOf,
  doubleClick,
  field,
  loseReply,
  many,
  press,
  row,
  scenario,
  see,
} from "./support.js";

const SCHEDULE = `[schedules.yearly]\ncron = "@yearly"\ntasks = [{ kind = "echo" }]\n`;

scenario(
  "a double click does not act on the row that moves under it",
  "",
  async ({ page, server, open }) => {
    await server.submit(...many(2, (n) => ({ id: `held-${n}`, kind: "echo", hold: true })));
    await open("/#/tasks?state=waiting");
    const releases = callsOf(page, "Release");
    await doubleClick(page, button(row(page, "held-1"), "Release"), () =>
      row(page, "held-1").waitFor({ state: "detached" }),
    );
    await press(page, "Share matching");
    assert.deepEqual(releases, [{ id: "held-1" }]);
  },
);

scenario("a double click pauses once, and opens one dialog", "", async ({ page, server, open }) => {
  await server.submit({ kind: "unserved" });
  await open("/");
  const [updates, cancels] = [callsOf(page, "UpdateQueue"), callsOf(page, "Cancel")];
  await doubleClick(page, button(page, "Pause"), () => button(page, "Resume").waitFor());
  await button(page, "Clear").dblclick();
  await see(page, "Cancel 1 task?");
  assert.deepEqual(
    [updates.length, cancels.length, await page.locator("dialog").count()],
    [1, 1, 1],
  );
});

scenario(
  "a lost reply and a second press make one task, and one firing",
  SCHEDULE,
  async ({ page, server, open }) => {
    await open("/#/submit");
    await field(page, "Kind").fill("unserved");
    await loseReply(page, server, "TaskService/Submit");
    await press(page, "Submit");
    await see(page, "Pressing Submit again is safe");
    await press(page, "Submit");
    await see(page, "No worker for this kind");
    assert.equal(await server.count({}), 1);

    await open("/#/schedules");
    await loseReply(page, server, "ScheduleService/TriggerSchedule");
    await press(page, "Run now");
    await see(page, "cannot be reached");
    await button(page, "Run now").dblclick();
    await see(page, "1 succeeded");
    assert.equal(await server.count({ kind: "group" }), 1);
  },
);

scenario("a filter that cannot be read deletes nothing", "", async ({ page, server, open }) => {
  await server.submit({ kind: "group" });
  const deletes = callsOf(page, "Delete");
  for (const [query, problem] of [
    ["status=failed", "“status”, which is not a filter"],
    ["state=faild", "“faild” is not one of"],
    ["labels=+", "No label is given"],
    ["queue=a&queue=b", "given twice"],
    ["before=2030-01-31T09:00", "has no zone"],
    ["before=2030-02-31T09:00Z", "is not a time"],
  ]) {
    await open(`/#/tasks?${query}`);
    await see(page.locator(".empty"), problem);
    await press(page, "Delete matching");
    await see(page.locator(".toasts"), problem);
  }
  await open("/#/tasks");
  await page.getByText("More filters").click();
  await field(page, "Created before").fill("2001-01");
  await press(page, "Delete matching");
  await see(page.locator(".toasts"), "Created before: “2001-01” is not a time");
  assert.deepEqual(deletes, []);

  await field(page, "Created before").fill("2001-01-31");
  await press(page, "Delete matching");
  await see(page, "There is nothing to delete");
  await field(page, "Created before").fill("2999-01-31");
  await press(page, "Delete matching");
  await see(page.getByRole("dialog"), "Jan 31, 2999, 12:00 AM EST");
  assert.match(decodeURIComponent(page.url()), /before=2999-01-31T05:00:00.000Z$/);
});

scenario(
  "a confirmation counts the children in other queues",
  "[queues.exports]\n",
  async ({ page, server, open }) => {
    const children = many(50, () => ({ kind: "unserved", parentId: "g" }));
    await server.submit({ id: "g", kind: "group", queue: "exports" }, ...children);
    await open("/");
    await press(row(page, "exports"), "Clear");
    await see(page.getByRole("dialog"), "waiting or queued");
    await see(page.getByRole("dialog"), "50 more: children");
    await press(page, "Cancel 51 tasks");
    await see(page, "Cancelled 51 tasks");
  },
);
