import assert from "node:assert/strict";
import {
  ADMIN,
  TOKENS,
  becomes,
  download,
  field,
  mainPath,
  many,
  press,
  scenario,
  see,
  signIn,
} from "./support.js";

const report = (id, user) => ({
  id,
  kind: "export",
  title: `Report ${id}`,
  labels: { user },
  payload: { json: { name: `${id}.json` } },
});

mainPath(
  "signing in opens the page that was asked for, and its downloads",
  TOKENS,
  async ({ page, server, open }) => {
    await server.submit(report("a", "ann"));
    await open("/#/task?id=a");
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

scenario(
  "signing out ends the session in other tabs, and behind Back",
  TOKENS,
  async ({ page, open }) => {
    await open("/");
    await signIn(page, ADMIN);
    await see(page, "No limits");
    const [other, away] = [await page.context().newPage(), await page.context().newPage()];
    for (const tab of [other, away]) {
      await open("/", tab);
      await signIn(tab, ADMIN);
      await see(tab, "No limits");
    }
    await open("/healthz", away);

    await press(page, "Sign out");
    await see(other, "Sign in to Taskyard");
    // A page that comes from the back/forward cache fires no event that Playwright would wait for.
    const loaded = away.waitForEvent("load", () => away.url() === page.url());
    // The page may go before this call has returned.
    await away.evaluate(() => history.back()).catch(() => {});
    await loaded;
    await see(away, "Sign in to Taskyard");
  },
);

scenario("a reload that removes a token signs its page out", TOKENS, async (scene) => {
  const { page, server, open } = scene;
  await server.submit({ id: "a", kind: "nobody" });
  await open("/#/task?id=a");
  await signIn(page, ADMIN);
  await becomes(page, "queued");
  await server.configure(TOKENS.replace(ADMIN, "another-secret"));
  for (const child of server.children) if (child.spawnargs[1] === "serve") child.kill("SIGHUP");
  await see(page, "Sign in to Taskyard");
});

scenario(
  "a token is offered only what its role allows",
  TOKENS + `[schedules.daily]\ncron = "@daily"\ntasks = [{ kind = "echo" }]\n`,
  async ({ page, server, open }) => {
    await open("/");
    await signIn(page, "a-token-that-only-submits");
    await page.getByLabel("Kind").fill("echo");
    await press(page, "Submit");
    await see(page, "Submitted as");
    assert.deepEqual(await page.locator("nav a").allInnerTexts(), ["Submit"]);
    await open("/#/queues");
    await see(page, "This token may not see this page");

    await press(page, "Sign out");
    await signIn(page, "a-token-that-only-reads");
    await see(page.locator(".caller"), "viewer");
    await server.submit(
      { id: "a", kind: "gate", key: "acme" },
      { id: "b", kind: "idle", key: "acme" },
    );
    const pages = {
      queues: "No limits",
      "queue?name=default": "acme",
      tasks: "gate is shut",
      failures: "gate is shut",
      "task?id=b": "No worker",
      schedules: "@daily",
    };
    for (const [path, text] of Object.entries(pages)) {
      await open(`/#/${path}`);
      await see(page, text);
      const offered = await page.locator("main").getByRole("button").allInnerTexts();
      assert.deepEqual(
        offered.filter((name) => !/^(Hour|Day|Month|Share.*)$/.test(name)),
        [],
        path,
      );
    }
  },
);

mainPath(
  "a link made on a task's page lets an end user follow and download",
  TOKENS,
  async ({ page, server, open }) => {
    await server.submit(report("a", "ann"));
    await open("/#/task?id=a");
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
  async ({ page, server, open }) => {
    await open("/#/tasks");
    await signIn(page, ADMIN);
    await press(page, "Share matching");
    await field(page.getByRole("dialog"), "Labels").fill("user=ann");
    await press(page, "Make link");
    await page.goto(await page.getByRole("textbox", { name: "Link" }).inputValue());
    await see(page, "Nothing here yet");
    await server.submit(report("b", "bob"), report("a", "ann"));
    await see(page, "50%");
    await server.go();
    assert.equal((await download(page, "a.json")).name, "a.json");
    assert.deepEqual(await page.locator("article h2").allInnerTexts(), ["Report a"]);
  },
);

scenario("a damaged link is refused plainly", TOKENS, async ({ page, server, open }) => {
  await server.submit(report("a", "ann"));
  const { path } = await server.call("TaskService/Share", { id: "a" });
  for (const damaged of [path.replace("share.", "share.x"), "/share"]) {
    await open(damaged);
    await see(page, "This link does not work");
    assert.equal(await page.getByText("Report a").count(), 0);
  }
});

scenario(
  "a link that is closed in time does not promise later tasks",
  "",
  async ({ page, open }) => {
    await open("/#/tasks?key=acme&before=2030-01-01T00:00:00Z&state=failed");
    await press(page, "Share matching");
    await see(page.getByRole("dialog"), "Dec 31, 2029, 7:00 PM EST");
    await see(page.getByRole("dialog"), "A link covers every state");
    assert.doesNotMatch(await page.getByRole("dialog").innerText(), /later ones/);
  },
);

scenario(
  "a shared task that is backing off is not called running",
  "",
  async ({ page, server, open }) => {
    await server.submit({
      id: "a",
      kind: "gate",
      retry: { maxAttempts: 2, initialBackoff: "3600s" },
    });
    await open((await server.call("TaskService/Share", { id: "a" })).path);
    await see(page, "tries again");
    assert.doesNotMatch(await page.locator("article").innerText(), /running/i);
  },
);

scenario("all of 1,100 shared tasks can be reached", "", async ({ page, server, open }) => {
  await server.submit(...many(1100, (n) => ({ kind: "group", key: "acme", title: `Job ${n}.` })));
  await open((await server.call("TaskService/Share", { filter: { key: "acme" } })).path);
  for (let shown = 20; shown < 1100; shown *= 2) {
    await page
      .locator("article")
      .nth(shown - 1)
      .waitFor();
    await page.locator("main > button").click();
  }
  await see(page.locator("article").last(), "Job 0.");
});
