import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";

import { chromium } from "playwright-core";
import { App } from "taskyard";

import { gate, PACKAGE, scenario } from "./support.mjs";

/** An application's own site, which serves the entry point as it is, with no bundler. */
async function serveSite(scene) {
  const client = await readFile(join(PACKAGE, "dist/browser/client.js"));
  const site = createServer(({ url }, response) => {
    const isClient = url === "/client.js";
    response.setHeader("content-type", isClient ? "text/javascript" : "text/html");
    response.end(isClient ? client : "<body></body>");
  });
  await once(site.listen(0, "127.0.0.1"), "listening");
  scene.defer(() => site.close());
  return `http://127.0.0.1:${site.address().port}`;
}

async function openPage(scene, url) {
  const executablePath = process.env.CHROMIUM ?? String(execSync("command -v chromium")).trim();
  const args = ["--disable-quic", "--disable-background-networking", "--no-proxy-server"];
  const browser = await chromium.launch({ executablePath, args });
  scene.defer(() => browser.close());
  const page = await browser.newPage();
  await page.goto(url);
  return page;
}

scenario("with a share token a page follows a task through a restart", async (scene) => {
  const [site, secret] = [await serveSite(scene), "a-token-for-the-backend"];
  const server = await scene.serve(
    `allowed_origins = ["${site}"]\n[tokens.backend]\nsecret = "${secret}"\nroles = ["admin"]`,
  );
  const app = new App({ server: server.address, token: secret });
  const go = gate();
  const report = app.task("report", async (_, task) => {
    task.progress(1, 2, "halfway");
    await go;
    await task.upload("report.txt", "all well");
  });
  await scene.work(app);
  const [handle, other] = await report.submitMany([1, 2]);
  const { token } = await handle.share();

  const page = await openPage(scene, site);
  const following = page.evaluate(
    async ([server, token, id, otherId]) => {
      const { Client } = await import("/client.js");
      const client = new Client({ server, token });
      let task;
      for await (task of client.watch(id)) {
        globalThis.document.body.textContent = task.progress?.message;
      }
      const file = await client.download(task, task.files[0]);
      const prying = client.watch(otherId).next();
      return [task.state, await file.text(), await prying.catch((error) => error.status)];
    },
    [`http://${server.address}`, token, handle.id, other.id],
  );
  await page.getByText("halfway").waitFor();
  await server.kill();
  await server.start();
  go.open();
  assert.deepEqual(await following, ["STATE_SUCCEEDED", "all well", "NOT_FOUND"]);
});
