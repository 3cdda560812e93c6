import assert from "node:assert/strict";
import { becomes, download, press, row, scenario, see } from "./support.js";

scenario(
  "a submitted task is followed to its download, with every digit",
  "",
  async ({ page, server }) => {
    const payload = '{"name":"report.json","n":9007199254740993,"x":1.10}';
    await page.goto("/");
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

scenario("a bar in the list moves, and its task can be cancelled", "", async ({ page, server }) => {
  await server.submit({ id: "a", kind: "sleep", title: "Nap", payload: { json: { seconds: 60 } } });
  await page.goto("/#/tasks");
  const bar = row(page, "Nap").locator("progress[value]");
  const first = await bar.getAttribute("value");
  await bar.and(page.locator(`:not([value="${first}"])`)).waitFor();

  await press(row(page, "Nap"), "Cancel");
  await press(page, "Cancel task");
  await becomes(row(page, "Nap"), "cancelled");
  assert.equal((await server.finished("a")).state, "STATE_CANCELLED");
});

scenario(
  "filters and pages narrow the list, and bulk actions keep to the filter",
  "",
  async ({ page, server }) => {
    const task = (n) => ({
      id: `t${n}`,
      kind: "unserved",
      title: `Job ${n}.`,
      labels: { user: n < 3 ? "ann" : "bob" },
    });
    await server.submit(...Array.from({ length: 30 }, (_, n) => task(n)));
    await page.goto("/#/tasks");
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

scenario(
  "a failed pipeline shows its graph and reruns from the page",
  "",
  async ({ page, server }) => {
    await server.submit(
      { id: "all", kind: "group", title: "Pipeline" },
      { id: "a", kind: "echo", title: "Extract", parentId: "all" },
      { id: "b", kind: "gate", title: "Transform", parentId: "all", dependsOn: ["a"] },
      { id: "c", kind: "echo", title: "Load", parentId: "all", dependsOn: ["b"] },
    );
    await page.goto("/#/task?id=all");
    await see(page.getByRole("region", { name: "Children" }), "2 failed");
    await page.locator(".graph a.failed", { hasText: "Transform" }).click();
    await see(page.getByRole("region", { name: "Attempts" }), "the gate is shut");

    await server.go();
    await press(page, "Retry");
    await see(page, "Attempt 2: Succeeded");
    await page.locator(".graph a.succeeded", { hasText: "Load" }).waitFor();
  },
);

scenario("markup and non-Latin text stay text", "", async ({ page, server }) => {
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
    await page.goto(address);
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
  async ({ page, server }) => {
    await server.submit({ id: "a", kind: "export", payload: { json: { name: "f" } } });
    await page.goto("/#/task?id=a");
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
