// Clients generated from proto/, on the real Connect libraries, in a page of another origin.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { build } from "esbuild";
import { Cluster, Server } from "./sites.js";
import { ADMIN, TOKENS, launch } from "./support.js";

const TRANSPORTS = {
  "gRPC-Web": ["createGrpcWebTransport", {}],
  "Connect in JSON": ["createConnectTransport", {}],
  "Connect in protobuf": ["createConnectTransport", { useBinaryFormat: true }],
};

/** Generates stubs as the manual says, and bundles them with the libraries as the global `api`. */
async function bundle() {
  const out = mkdtempSync(join(tmpdir(), "taskyard-stubs-"));
  const template = JSON.stringify({ version: "v2", plugins: [{ local: "protoc-gen-es", out }] });
  execFileSync("buf", ["generate", "proto", "--path", "proto/taskyard/v1", "--template", template]);
  const modules = ["@connectrpc/connect", "@connectrpc/connect-web"];
  modules.push("./taskyard/v1/task_pb.js", "./taskyard/v1/task_service_pb.js");
  const contents = modules.map((name) => `export * from "${name}";`).join("");
  const { outputFiles } = await build({
    stdin: { contents, resolveDir: out },
    nodePaths: [join(import.meta.dirname, "node_modules")],
    globalName: "api",
    bundle: true,
    write: false,
  });
  rmSync(out, { recursive: true });
  return outputFiles[0].text;
}

/** Serves a page with this script, and gives its origin. */
async function site(t, script) {
  const server = createServer((request, response) => {
    const isScript = request.url === "/api.js";
    response.setHeader("content-type", `text/${isScript ? "javascript" : "html"}; charset=utf-8`);
    response.end(isScript ? script : '<script src="/api.js"></script>');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/* global api, client, tasks, refusal */

/** Runs in the page, and gives it `client`, `tasks` and `refusal`. */
function prepare({ baseUrl, create, options, token }) {
  window.client = (token) => {
    const authorize = (next) => (request) => {
      request.header.set("authorization", `Bearer ${token}`);
      return next(request);
    };
    const transport = api[create]({ baseUrl, interceptors: [authorize], ...options });
    return api.createClient(api.TaskService, transport);
  };
  window.tasks = client(token);
  window.refusal = (call) =>
    call.then(
      () => "none",
      ({ code, rawMessage, details }) => {
        const info = details.find(({ type }) => type === "google.rpc.ErrorInfo");
        const reason = /[A-Z_]{5,}/.exec(new TextDecoder().decode(info?.value));
        return `${api.Code[code]} ${reason}: ${rawMessage}`;
      },
    );
}

async function usesTheApi(page) {
  const [progress, state, file] = await page.evaluate(async () => {
    const id = "a";
    const payload = { body: { case: "text", value: JSON.stringify({ name: "é.json" }) } };
    await tasks.submit({ task: { id, kind: "export", payload } });
    let progress, state;
    // The task goes on only once its progress is seen, so this fails if the stream is buffered.
    for await (const { task } of tasks.watch({ id })) {
      if (task.progress?.done === 1n && !progress) {
        progress = task.progress.message;
        await window.go();
      }
      state = api.State[task.state];
    }
    const parts = await Array.fromAsync(tasks.download({ id, name: "é.json" }));
    return [progress, state, await new Blob(parts.map(({ data }) => data)).text()];
  });
  assert.deepEqual([progress, state, file], ["é.json", "SUCCEEDED", '{"name":"é.json"}']);

  const echoed = await page.evaluate(async () => {
    const payload = { body: { case: "data", value: new Uint8Array(600_000).fill(255) } };
    const updates = tasks.submitAndWatch({ task: { kind: "echo", payload } });
    return (await Array.fromAsync(updates)).at(-1).task.outcome.value.body.value.length;
  });
  assert.equal(echoed, 600_000);
}

async function readsRefusals(page) {
  const refusals = await page.evaluate(() =>
    Promise.all([
      refusal(tasks.get({ id: "nope" })),
      refusal(Array.fromAsync(tasks.watch({ id: "nope" }))),
      refusal(tasks.submit({ task: { kind: "né" } })),
      refusal(client("wrong").list({})),
      refusal(Array.fromAsync(client("wrong").watchMany({}))),
      refusal(client("a-token-that-only-reads").submit({ task: { kind: "echo" } })),
    ]),
  );
  assert.equal(refusals[0], 'NotFound TASK_NOT_FOUND: task "nope" does not exist');
  assert.deepEqual(
    refusals.slice(1).map((it) => it.split(":")[0]),
    [
      "NotFound TASK_NOT_FOUND",
      "InvalidArgument INVALID_FIELD",
      "Unauthenticated BAD_TOKEN",
      "Unauthenticated BAD_TOKEN",
      "PermissionDenied NOT_ALLOWED",
    ],
  );
}

test("main path: generated clients work from a listed origin, and only from one", async (t) => {
  const script = await bundle();
  const [friend, stranger] = [await site(t, script), await site(t, script)];
  const browser = await launch();
  t.after(() => browser.close());

  for (const [name, [create, options]] of Object.entries(TRANSPORTS)) {
    await t.test(`main path: ${name}`, { timeout: 180_000 }, async (t) => {
      const server = process.env.PASS === "cluster" ? new Cluster() : new Server();
      const page = await browser.newPage({ ignoreHTTPSErrors: true });
      t.after(() => page.close().finally(() => server.remove()));
      await server.create(`allowed_origins = ["${friend}"]${TOKENS}`);
      await page.exposeFunction("go", () => server.go());
      async function open(origin) {
        await page.goto(origin);
        await page.evaluate(prepare, { baseUrl: server.url, create, options, token: ADMIN });
      }

      await open(stranger);
      const submit = () => refusal(tasks.submit({ task: { kind: "echo" } }));
      assert.match(await page.evaluate(submit), /fetch/);
      assert.equal(await server.count({}), 0);

      await open(friend);
      await usesTheApi(page);
      await readsRefusals(page);
    });
  }
});
