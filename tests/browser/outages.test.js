// A page says what went wrong, and recovers by itself.

import assert from "node:assert/strict";
import { ADMIN, TOKENS, download, field, press, scenario, see, signIn } from "./support.js";

scenario(
  "the notice of an outage clears on a page that only has a form",
  TOKENS,
  async ({ page, server, open }) => {
    await open("/#/submit");
    await see(page, "Sign in to Taskyard");
    await server.kill();
    await signIn(page, ADMIN);
    await see(page, "Reconnecting");
    await server.start();
    await page.getByText("Reconnecting").waitFor({ state: "hidden" });
    await press(page, "Sign in");
    await see(page, "Submit a task");
  },
);

scenario(
  "a shared page outlasts an error, and reports a download that fails",
  "",
  async ({ page, server, open }) => {
    await server.go();
    await server.submit({
      id: "a",
      kind: "export",
      key: "acme",
      payload: { json: { name: "f.json" } },
    });
    await server.finished("a");
    const broken = (route) => route.fulfill({ status: 500, body: "oops" });
    await page.route("**/*/List", broken, { times: 1 });
    await page.route("**/files/**", broken, { times: 1 });
    await open((await server.call("TaskService/Share", { filter: { key: "acme" } })).path);
    await page.getByRole("button", { name: "f.json" }).click();
    await see(page, /f.json could not be downloaded/i);
    assert.equal((await download(page, "f.json")).text, '{"name":"f.json"}');
  },
);

scenario(
  "a submit to a full queue says so, and one that ends late moves nobody",
  `[queues.full]\nconcurrency = 1\ncapacity = 0\nwhen_full = "wait"\n`,
  async ({ page, server, open }) => {
    await server.submit({ id: "a", kind: "unserved", queue: "full" });
    await open("/#/submit");
    await field(page, "Kind").fill("unserved");
    await field(page, "Queue").fill("full");
    await press(page, "Submit");
    await see(page.getByRole("alert"), /is full/);

    let proceed;
    const held = new Promise((resolve) => (proceed = resolve));
    await page.route("**/*/Submit", (route) => held.then(() => route.continue()));
    await server.call("TaskService/Cancel", { id: "a" });
    await press(page, "Submit");
    await page.getByRole("link", { name: "Queues" }).click();
    await press(page, "New queue");
    proceed();
    await see(page, "Submitted as");
    assert.ok(await page.getByRole("dialog").isVisible());
  },
);
