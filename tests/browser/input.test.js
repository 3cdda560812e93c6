// What people type is understood, or refused in the form's own words.

import assert from "node:assert/strict";
import { field, press, row, scenario, see } from "./support.js";

scenario(
  "labels and durations are read as people write them",
  "",
  async ({ page, server, open }) => {
    await open("/#/submit");
    await field(page, "Kind").fill("echo");
    await page.getByText("More options").click();
    await field(page, "Id").fill("a");
    await field(page, "Labels").fill('user = 42 , city=Paris, TX, query="a=1, b=2", plan=pro,');
    await field(page, "Delay").fill("1h 30m");
    await field(page, "Max attempts").fill("0");
    await page.getByText("More options").click();
    await press(page, "Submit");
    await see(page.getByRole("alert"), "Max attempts: It must be at least 1");
    await field(page, "Max attempts").fill("");
    await press(page, "Submit");
    await see(page, "Delayed");
    const { spec } = await server.get("a");
    assert.deepEqual(spec.labels, {
      user: "42",
      city: "Paris, TX",
      query: "a=1, b=2",
      plan: "pro",
    });
    assert.equal(spec.delay, "5400s");

    await page.getByRole("link", { name: "query=a=1, b=2" }).click();
    await see(page, "1 task matches");
    await field(page, "Labels").fill("plan=free");
    await page.keyboard.press("Enter");
    await see(page, "No task matches");
    await field(page, "Labels").fill("plan=pro ");
    await page.keyboard.press("Enter");
    await see(page, "1 task matches");
  },
);

scenario(
  "a click straight after typing in a filter is not lost",
  "",
  async ({ page, server, open }) => {
    await server.submit(
      { kind: "unserved", key: "a", title: "Older" },
      { kind: "unserved", key: "b", title: "Newer" },
    );
    await open("/#/tasks");
    await see(page, "Older");
    await field(page, "Key").fill("a");
    await press(page, "Cancel matching");
    await see(page, "Cancel 1 task?");
    await press(page, "Back");

    await row(page, "Newer").waitFor({ state: "detached" });
    await field(page, "Key").fill("b");
    await page.getByRole("link", { name: "Older" }).hover();
    await Promise.all([
      page.waitForResponse(
        (it) => /List$/.test(it.url()) && it.request().postData().includes('"b"'),
      ),
      page.mouse.down(),
    ]);
    await page.mouse.up();
    await page.getByRole("heading", { name: "Older" }).waitFor();
  },
);

scenario("a bad limit is named as the form names it", "", async ({ page, open }) => {
  await open("/");
  await press(page, "Limits");
  for (const [label, text, problem] of [
    ["Burst", "5", "Rate: Per and Burst need it"],
    ["Max concurrency", "5", "Max concurrency: needs concurrency and capacity"],
    ["Key rate", "0", "Key rate: is zero"],
    ["Concurrency", "99999999999", "Concurrency: 99999999999 is too large"],
    ["Keep finished tasks for", "0s", "Keep finished tasks for: is zero"],
  ]) {
    await field(page, label).first().fill(text);
    await press(page, "Save");
    await see(page.getByRole("alert"), problem);
    await field(page, label).first().fill("");
  }
});
