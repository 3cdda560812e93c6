import assert from "node:assert/strict";
import { becomes, download, field, mainPath, many, press, row, scenario, see } from "./support.js";

mainPath(
  "a submitted task is followed to its download, with every digit",
  "",
  async ({ page, server, open }) => {
    const payload = '{"name":"report.json","n":9007199254740993,"x":1.10}';
    await open("/");
    await page.getByRole("link", { name: "Submit" }).click();
    await page.getByLabel("Kind").fill("export");
    await page.getByLabel("Payload", { exact: true }).fill("{oops");
    await press(page, "Submit");
    await see(page, "The payload is not JSON");
    await page.getByLabel("Payload", { exact: true }).fill(payload);
    await press(page, "Submit");

    await see(page, "50%");
    await see(page.getByRole("region", { name: "Log" }), "reading report.json");
    await server.go();
    await becomes(page, "succeeded");
    await see(page.getByRole("region", { name: "Log" }), "writing");
    for (const name of ["Payload", "Result"]) {
      await see(page.getByRole("region", { name }), '"n": 9007199254740993, "x": 1.10');
    }
    assert.deepEqual(await download(page, "report.json"), { name: "report.json", text: payload });
  },
);

scenario(
  "a bar in the list moves, and its task can be cancelled",
  "",
  async ({ page, server, open }) => {
    await server.submit({
      id: "a",
      kind: "sleep",
      title: "Nap",
      payload: { json: { seconds: 60 } },
    });
    await open("/#/tasks");
    const bar = row(page, "Nap").locator("progress[value]");
    const first = await bar.getAttribute("value");
    await bar.and(page.locator(`:not([value="${first}"])`)).waitFor();

    await press(row(page, "Nap"), "Cancel");
    await press(page, "Cancel task");
    await becomes(row(page, "Nap"), "cancelled");
    assert.equal((await server.finished("a")).state, "STATE_CANCELLED");
  },
);

mainPath(
  "filters and pages narrow the list, and bulk actions keep to the filter",
  "",
  async ({ page, server, open }) => {
    const task = (n) => ({
      id: `t${n}`,
      kind: "unserved",
      title: `Job ${n}.`,
      labels: { user: n < 3 ? "ann" : "bob" },
    });
    await server.submit(...Array.from({ length: 30 }, (_, n) => task(n)));
    await open("/#/tasks");
    await see(page, "Job 29.");
    await press(page, "Older");
    await see(page, "Job 0.");
    assert.equal(await row(page, "Job").count(), 5);

    await page.getByLabel("Labels").fill("user=ann");
    await page.keyboard.press("Enter");
    await press(page, "Cancel matching");
    await see(page, "Cancel 3 tasks?");
    await server.submit({ id: "late", kind: "unserved", labels: { user: "ann" } });
    await press(page, "Cancel 3 tasks");
    await see(page, "Cancelled 3 tasks");
    await server.call("TaskService/Cancel", { id: "late" });
    await page.reload();
    await press(page, "Delete matching");
    await press(page, "Delete 4 tasks");
    await see(page, "No task matches");
    const { queues } = await server.call("QueueService/ListQueues", {});
    assert.deepEqual(queues[0].counts, { queued: "27" });
  },
);

mainPath(
  "a failed pipeline shows its graph and reruns from the page",
  "",
  async ({ page, server, open }) => {
    await server.submit(
      { id: "all", kind: "group", title: "Pipeline" },
      { id: "a", kind: "echo", title: "Extract", parentId: "all" },
      { id: "b", kind: "gate", title: "Transform", parentId: "all", dependsOn: ["a"] },
      { id: "c", kind: "echo", title: "Load", parentId: "all", dependsOn: ["b"] },
    );
    await open("/#/task?id=all");
    await see(page.getByRole("region", { name: "Children" }), "2 failed");
    await page.locator(".graph a.failed", { hasText: "Transform" }).click();
    await see(page.getByRole("region", { name: "Attempts" }), "the gate is shut");

    await server.go();
    await press(page, "Retry");
    await see(page, "Attempt 2: Succeeded");
    await page.locator(".graph a.succeeded", { hasText: "Load" }).waitFor();
  },
);

scenario("markup and non-Latin text stay text", "", async ({ page, server, open }) => {
  const markup = `<img src=x onerror="alert('Ж')"> & 日本語`;
  await server.go();
  await server.submit({
    id: "a",
    kind: "export",
    title: markup,
    key: markup,
    labels: { [markup]: markup },
    payload: { json: { name: markup } },
  });
  await server.finished("a");
  const { path } = await server.call("TaskService/Share", { id: "a" });
  for (const address of ["/#/tasks", path, "/#/task?id=a"]) {
    await open(address);
    await see(page, markup);
    assert.equal(await page.locator("main img").count(), 0);
  }
  await see(page.getByRole("region", { name: "Log" }), `reading ${markup}`);
  // The browser replaces what a file system might not take.
  assert.match((await download(page, markup)).name, /alert\('Ж'\).* & 日本語/);
});

scenario(
  "a page reconnects by itself, and repeats no log",
  'lease = "2s"',
  async ({ page, server, open }) => {
    await server.submit({ id: "a", kind: "export", payload: { json: { name: "f" } } });
    await open("/#/task?id=a");
    await see(page, "reading f");
    await server.kill();
    await see(page, "Reconnecting");
    await server.go();
    await server.start();
    await becomes(page, "succeeded");
    await see(page.locator(".log"), "writing");
    assert.equal((await page.locator(".log").innerText()).match(/reading f/g).length, 1);
    assert.ok(await page.getByText("Reconnecting").isHidden());
  },
);

mainPath(
  "failures are grouped by cause, and one group is retried",
  "",
  async ({ page, server, open }) => {
    const failing = (id, message) => ({ id, kind: "fail", payload: { json: { message } } });
    const long = `disk full: ${"and so on, ".repeat(15)}to the end`;
    await server.submit(
      failing("a", "no order 7"),
      failing("b", "no order 81"),
      failing("c", long),
    );
    await open("/#/tasks");
    const cause = page.getByText("to the end");
    assert.ok(
      await cause.evaluate(
        (it) => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight,
      ),
    );

    await page.getByRole("link", { name: "Failures" }).click();
    await see(page, "3 tasks in 2 groups");
    await see(row(page, "no order #"), "Such as b: no order 81");
    await server.go();
    await press(row(page, "no order #"), "Retry");
    await see(page.getByRole("dialog"), "error: no order #");
    await press(page, "Retry 2 tasks");
    await see(page, "1 task in 1 group");
    await page.getByRole("link", { name: "disk full" }).click();
    await see(page, "1 task matches");
    assert.equal((await server.finished("a")).state, "STATE_SUCCEEDED");
  },
);

scenario(
  "a task is given a priority, run now, and released with a payload",
  "",
  async ({ page, server, open }) => {
    await server.submit({ id: "a", kind: "echo", hold: true, delay: "3600s" });
    await open("/#/task?id=a");
    await press(page, "Priority");
    await field(page.getByRole("dialog"), "Priority").fill("-7");
    await press(page, "Save");
    await see(page.getByRole("region", { name: "Details" }), /^-7$/);
    await press(page, "Release with payload");
    await field(page.getByRole("dialog"), "Payload").fill('{"approved": true}');
    await press(page.getByRole("dialog"), "Release");
    await see(page.getByRole("region", { name: "Payload" }), '"approved": true');
    await press(page, "Run now");
    await see(page.getByRole("region", { name: "Result" }), '"approved": true');
  },
);

scenario("Back returns to the same page of a list", "", async ({ page, server, open }) => {
  await server.submit(...many(60, (n) => ({ kind: "group", title: `Job ${n}.` })));
  await open("/#/tasks?after=1h+ago");
  await see(page, "60 tasks match");
  for (const number of [2, 3]) {
    await press(page, "Older");
    await see(page, `Page ${number}`);
  }
  await page.getByRole("link", { name: "Job 3." }).click();
  await see(page, "Details");
  await page.goBack();
  await see(page, "Page 3");
  await see(page, "Job 3.");
});

scenario(
  "a row that is held under the pointer still tells the truth",
  "",
  async ({ page, server, open }) => {
    await server.submit({
      id: "a",
      kind: "export",
      title: "Report",
      payload: { json: { name: "f" } },
    });
    await open("/#/tasks?state=running");
    await becomes(row(page, "Report"), "running");
    await page.evaluate(() =>
      setInterval(
        () =>
          document
            .querySelector("table")
            ?.dispatchEvent(new Event("pointermove", { bubbles: true })),
        50,
      ),
    );
    await row(page, "Report").hover();
    await server.go();
    await becomes(row(page, "Report"), "succeeded");
  },
);

scenario(
  "a long log is followed to its end, whole",
  `[kinds.chatty]\ncommand = ["sh", "-c", "echo first; until [ -e go ]; do sleep 0.05; done; seq -f 'line %g' 60000"]\n`,
  async ({ page, server, open }) => {
    await server.submit({ id: "a", kind: "chatty" });
    await open("/#/task?id=a");
    await see(page.locator(".log"), "first");
    await server.go();
    await page.waitForFunction(() =>
      document.querySelector(".log").lastChild.textContent.endsWith("line 60000\n"),
    );
    const lines = many(60_000, (n) => `line ${n + 1}\n`);
    assert.ok((await page.locator(".log").textContent()) === `first\n${lines.join("")}`);
    assert.ok(
      await page
        .locator(".log")
        .evaluate((it) => it.scrollHeight - it.scrollTop - it.clientHeight < 30),
    );
  },
);
