// A real service and a headless browser for each test. $PASS, from `run`, says which.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { chromium, firefox } from "playwright-core";
import { ADMIN, Cluster, Server } from "./sites.js";

export { ADMIN };
export const TOKENS = `
[tokens.ops]
secret = "${ADMIN}"
roles = ["admin"]
[tokens.viewer]
secret = "a-token-that-only-reads"
roles = ["read"]
[tokens.producer]
secret = "a-token-that-only-submits"
roles = ["submit"]
`;

export function launch() {
  if (process.env.PASS === "firefox") {
    // Playwright is held at a version that sends only commands which Debian's Firefox knows.
    const firefoxUserPrefs = {
      "toolkit.telemetry.enabled": false,
      "datareporting.healthreport.uploadEnabled": false,
      // Whatever it would fetch for itself fails without leaving the machine.
      "network.dns.disabled": true,
      "network.proxy.type": 0,
    };
    return firefox.launch({
      channel: "moz-firefox",
      executablePath: process.env.FIREFOX,
      firefoxUserPrefs,
    });
  }
  return chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
    ignoreDefaultArgs: ["--disable-back-forward-cache"],
  });
}

let browser;
after(async () => (await browser)?.close());

/**
 * Declares a test. It also fails if a script throws, or a page breaks its content policy or asks for
 * anything outside the service's address. The browser is in New York.
 */
export function scenario(name, config, body) {
  test(name, { timeout: 180_000 }, async (t) => {
    const server = process.env.PASS === "cluster" ? new Cluster() : new Server();
    const context = await (
      await (browser ??= launch())
    ).newContext({ locale: "en-US", timezoneId: "America/New_York", ignoreHTTPSErrors: true });
    t.after(() => context.close().finally(() => server.remove()));
    await server.create(config);

    const faults = [];
    context.on("weberror", (fault) => faults.push(fault.error().stack));
    context.on(
      "console",
      (line) => /Content.Security.Policy/.test(line.text()) && faults.push(line.text()),
    );
    context.on(
      "request",
      (request) => request.url().includes(server.url) || faults.push(request.url()),
    );
    const page = await context.newPage();
    /** Goes to a path as the service would give it, such as `/#/tasks`. */
    const open = (path, tab = page) => tab.goto(new URL(`.${path}`, server.url).href);
    try {
      await body({ page, server, open });
    } catch (error) {
      t.diagnostic([await page.locator("body").innerText(), ...faults, server.log].join("\n"));
      throw error;
    }
    assert.deepEqual(faults, []);
  });
}

/** A test of a main path, which Firefox runs too. */
export const mainPath = (name, ...rest) => scenario(`main path: ${name}`, ...rest);

export const see = (within, text) => within.getByText(text).first().waitFor();

export const button = (within, name) => within.getByRole("button", { name, exact: true });

export const press = (within, name) => button(within, name).click();

export const field = (within, label) => within.getByLabel(label, { exact: true });

export const row = (page, text) => page.locator("tbody tr", { hasText: text });

export const becomes = (within, state) => within.locator(`.badge.${state}`).first().waitFor();

/** So many tasks, each made from its number. */
export const many = (length, task) => Array.from({ length }, (_, number) => task(number));

/** Clicks a file's button, and gives what the browser saved. */
export async function download(page, name) {
  const [saved] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name }).click(),
  ]);
  return { name: saved.suggestedFilename(), text: await readFile(await saved.path(), "utf8") };
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
}

/** A slow double click: the page has changed, as `between` waits for, by its second half. */
export async function doubleClick(page, target, between) {
  await target.hover();
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    if (clickCount === 1) await between();
  }
}

/** Gives the list that the page's calls of a method are added to, as they are made. */
export function callsOf(page, method) {
  const calls = [];
  page.on("request", (it) => it.url().endsWith(`/${method}`) && calls.push(it.postDataJSON()));
  return calls;
}

/** Lets the next call of a method take effect, and loses its reply. */
export function loseReply(page, server, method) {
  async function handle(route) {
    await server.call(method, route.request().postDataJSON());
    await route.abort();
  }
  return page.route(`**/taskyard.v1.${method}`, handle, { times: 1 });
}
