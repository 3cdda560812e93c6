import assert from "node:assert/strict";
import { ADMIN, TOKENS, becomes, download, press, scenario, see, signIn } from "./support.js";

const report = (id, user) => ({
  id,
  kind: "export",
  title: `Report ${id}`,
  labels: { user },
  payload: { json: { name: `${id}.json` } },
});

scenario(
  "signing in opens the page that was asked for, and its downloads",
  TOKENS,
  async ({ page, server }) => {
    await server.submit(report("a", "ann"));
    await page.goto("/#/task?id=a");
    await signIn(page, "wrong");
    await see(page, "That token was not accepted");
    await signIn(page, ADMIN);
    await see(page, "reading a.json");
    await server.go();
    assert.equal((await download(page, "a.json")).text, '{"name":"a.json"}');

    await page.reload();
    await press(page, "Sign out");
    await see(page, "Sign in to Taskyard");
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  },
);

scenario("a token with one role gets what that role allows", TOKENS, async ({ page }) => {
  await page.goto("/");
  await signIn(page, "a-token-that-only-submits");
  await page.getByLabel("Kind").fill("echo");
  await press(page, "Submit");
  await see(page, "Submitted as");
  await page.getByRole("link", { name: "Queues" }).click();
  await see(page, "This token may not see this page");

  await press(page, "Sign out");
  await signIn(page, "a-token-that-only-reads");
  await page.locator(".count.succeeded").waitFor();
  await press(page, "Pause");
  await page.locator(".toast.bad").waitFor();
});

scenario(
  "a link made on a task's page lets an end user follow and download",
  TOKENS,
  async ({ page, server }) => {
    await server.submit(report("a", "ann"));
    await page.goto("/#/task?id=a");
    await signIn(page, ADMIN);
    await press(page, "Share");
    await press(page, "Make link");
    const link = await page.getByRole("textbox", { name: "Link" }).inputValue();
    await page.evaluate(() => sessionStorage.clear());

    await page.goto(link);
    await see(page, "Report a");
    await see(page, "50%");
    await server.go();
    await becomes(page, "succeeded");
    assert.equal((await download(page, "a.json")).name, "a.json");
  },
);

scenario(
  "a user's link shows their later tasks, and nobody else's",
  TOKENS,
  async ({ page, server }) => {
    const { path } = await server.call("TaskService/Share", {
      filter: { labels: { user: "ann" } },
    });
    await page.goto(path);
    await see(page, "Nothing here yet");
    await server.submit(report("b", "bob"), report("a", "ann"));
    await see(page, "50%");
    await server.go();
    assert.equal((await download(page, "a.json")).name, "a.json");
    assert.deepEqual(await page.locator("article h2").allInnerTexts(), ["Report a"]);
  },
);

scenario("a damaged link is refused plainly", TOKENS, async ({ page, server }) => {
  await server.submit(report("a", "ann"));
  const { path } = await server.call("TaskService/Share", { id: "a" });
  for (const damaged of [path.replace("share.", "share.x"), "/share"]) {
    await page.goto(damaged);
    await see(page, "This link does not work");
    assert.equal(await page.getByText("Report a").count(), 0);
  }
});
