// A real server and a headless browser for each test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { chromium } from "playwright-core";

/** Reports half its work and waits for the file `go`. Then its payload is its result and its file. */
const EXPORT = `
[kinds.export]
command = ["sh", "-c", '''
  echo "reading $1"; echo "::progress 1/2 $1"
  until [ -e go ]; do sleep 0.05; done
  echo "writing"; tee "$TASKYARD_RESULT" > "$TASKYARD_FILES/$1"
''', "sh", "{name}"]

[kinds.gate]
command = ["sh", "-c", "[ -e go ] || (echo the gate is shut; exit 3)"]
retry = { max_attempts = 1 }
`;

export const ADMIN = "an/admin+token==(0123456789)";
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

/** A free port below those that the kernel gives out, so that nothing takes it during a restart. */
async function lastingPort() {
  for (;;) {
    const port = randomInt(27_000, 32_000);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch {
      continue;
    }
    await once(probe.close(), "close");
    return port;
  }
}

export class Server {
  url;
  log = "";

  constructor(dir) {
    this.dir = dir;
  }

  /** Starts it, on the same port as before if it has run before. */
  async start() {
    this.url ??= `http://127.0.0.1:${await lastingPort()}`;
    const flags = ["--config", "taskyard.toml", "--listen", new URL(this.url).host];
    const options = { cwd: this.dir, env: { PATH: process.env.PATH } };
    this.process = spawn(process.env.TASKYARD_BINARY, ["serve", ...flags], options);
    this.exited = once(this.process, "exit");
    this.process.stderr.on("data", (text) => (this.log += text));
    const [line] = await Promise.race([
      once(createInterface(this.process.stdout), "line"),
      this.exited,
    ]);
    assert.match(String(line), /^listening on /, this.log);
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.exited;
  }

  async call(method, request) {
    const headers = { "content-type": "application/json", authorization: `Bearer ${ADMIN}` };
    const options = { method: "POST", headers, body: JSON.stringify(request) };
    const response = await fetch(`${this.url}/taskyard.v1.${method}`, options);
    const reply = await response.json();
    assert.ok(response.ok, reply.message);
    return reply;
  }

  submit(...tasks) {
    return this.call("TaskService/SubmitBatch", { tasks });
  }

  async finished(id) {
    return (await this.call("TaskService/Get", { id, wait: "30s" })).task;
  }

  /** Lets the kinds `export` and `gate` succeed. */
  go() {
    return writeFile(join(this.dir, "go"), "");
  }
}

export function launch() {
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--no-proxy-server",
  ];
  return chromium.launch({ executablePath: process.env.CHROMIUM, args });
}

/** Declares a test. It also fails if a script throws or the page breaks its content policy. */
export function scenario(name, config, body) {
  test(name, { timeout: 120_000 }, async (t) => {
    const server = new Server(await mkdtemp(join(tmpdir(), "taskyard-browser-")));
    await writeFile(join(server.dir, "taskyard.toml"), config + EXPORT);
    t.after(async () => {
      await server.kill();
      await rm(server.dir, { recursive: true, maxRetries: 5 });
    });
    await server.start();
    const browser = await launch();
    t.after(() => browser.close());

    const page = await browser.newPage({ baseURL: server.url, locale: "en-US" });
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (line) => /Content.Security.Policy/.test(line.text()) && faults.push(line.text()),
    );
    page.on(
      "request",
      (request) => request.url().includes(server.url) || faults.push(request.url()),
    );
    try {
      await body({ page, server });
    } catch (error) {
      t.diagnostic([await page.locator("body").innerText(), ...faults, server.log].join("\n"));
      throw error;
    }
    assert.deepEqual(faults, []);
  });
}

export const see = (within, text) => within.getByText(text).first().waitFor();

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

export const row = (page, text) => page.locator("tbody tr", { hasText: text });

export const becomes = (within, state) => within.locator(`.badge.${state}`).first().waitFor();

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
