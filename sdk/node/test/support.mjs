// Real servers and processes, each of which ends with its test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { App } from "taskyard";
import { startServer } from "taskyard/testing";

export const HERE = dirname(fileURLToPath(import.meta.url));
/** scripts/test-node sets it, since it runs a copy of the tests elsewhere. */
export const CHECKOUT = process.env.TEST_CHECKOUT ?? join(HERE, "../../..");
const { resolve } = createRequire(import.meta.url);
export const PACKAGE = dirname(resolve("taskyard/package.json"));
export const TSC = resolve("typescript/bin/tsc");
export const CLI = join(PACKAGE, "dist/cli.js");

/** Declares a test. What it gives `defer` is undone afterwards, last first. */
export function scenario(name, body) {
  test(name, { timeout: 120_000 }, async (t) => {
    const deferred = [];
    t.after(async () => {
      for (const undo of deferred.reverse()) await undo();
    });
    await body(new Scene((undo) => deferred.push(undo)));
  });
}

/** Declares a test that has a server, and an app that calls it. */
export function served(name, ...rest) {
  const [body, config] = rest.reverse();
  scenario(name, async (scene) => {
    const server = await startServer({ config });
    scene.defer(server.stop);
    const app = new App({ server: server.address });
    await body({ app, scene, server, work: (options) => scene.work(app, options) });
  });
}

class Scene {
  constructor(defer) {
    this.defer = defer;
  }

  async folder() {
    const folder = await mkdtemp(join(tmpdir(), "taskyard-node-"));
    this.defer(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
    return folder;
  }

  async work(app, options) {
    const worker = await app.startWorker({ shutdownGrace: 0, stopGrace: "1s", ...options });
    this.defer(() => worker.close());
    return worker;
  }

  /** Starts a program, whose `output` gathers all that it writes. */
  start(program, words, { env, stop = "SIGKILL", cwd = HERE } = {}) {
    const child = spawn(program, words, { cwd, env: { ...process.env, ...env } });
    child.output = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text) => (child.output += text));
    }
    child.ended = once(child, "close").then(([code, signal]) => signal ?? code);
    child.says = (pattern) =>
      until(() => {
        const match = child.output.match(pattern);
        assert.ok(match || !(child.stdout.closed && child.stderr.closed), child.output);
        return match;
      });
    this.defer(() => (child.kill(stop), child.ended));
    return child;
  }

  /** Runs a module that has `app`, in a process of its own. */
  script(server, source) {
    const opening = 'import { App } from "taskyard"; const app = new App();';
    const words = ["--input-type=module", "--eval", opening + source];
    return this.start(process.execPath, words, { env: { TASKYARD_SERVER: server.address } });
  }

  /** A server in a process of its own, which can be killed and started again. */
  async serve(config = "") {
    const [cwd, address] = [await this.folder(), `127.0.0.1:${await lastingPort()}`];
    const server = { address };
    server.start = async (text = config) => {
      await writeFile(join(cwd, "taskyard.toml"), text);
      const words = [CLI, "serve", "--config", "taskyard.toml", "--listen", address];
      server.process = this.start(process.execPath, words, { cwd });
      await server.process.says(/listening on/);
    };
    server.kill = () => (server.process.kill("SIGKILL"), server.process.ended);
    await server.start();
    return server;
  }
}

/** A free port below those that the kernel gives out, so that nothing takes it during a restart. */
export async function lastingPort() {
  for (;;) {
    const port = randomInt(10_000, 20_000);
    const probe = createServer().listen(port, "127.0.0.1");
    const isFree = await once(probe, "listening").then(Boolean, () => false);
    if (isFree) return once(probe.close(), "close").then(() => port);
  }
}

/** Waits for `check` to give something. */
export async function until(check) {
  for (const deadline = Date.now() + 90_000; Date.now() < deadline; await sleep(10)) {
    const found = await check();
    if (found) return found;
  }
  assert.fail(`gave up waiting for ${check}`);
}

/** A promise with an `open` that fulfils it. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

export async function all(items) {
  const gathered = [];
  for await (const item of items) gathered.push(item);
  return gathered;
}

export const logOf = async (handle, options) => (await all(handle.logs(options))).join("");

export async function reaches(handle, check) {
  for await (const task of handle.watch()) if (check(task)) return task;
  assert.fail(`the task ended before ${check}`);
}

export const starts = (handle) => reaches(handle, (task) => task.state === "running");

/** Rejects with the signal's reason once it is aborted. */
export async function stopped({ signal }) {
  if (!signal.aborted) await once(signal, "abort");
  throw signal.reason;
}
