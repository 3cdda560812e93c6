import assert from "node:assert/strict";

import { App } from "taskyard";

import { gate, logOf, reaches, scenario, served, starts, stopped, until } from "./support.mjs";

served("a blocked event loop loses no lease", 'lease = "2s"', async ({ app, scene, server }) => {
  const worker = scene.script(
    server,
    `import { readSync } from "node:fs";
    app.task("block", (_, task) => {
      task.progress(1, 2, "blocking");
      readSync(0, Buffer.alloc(1));
      return task.attempt;
    });
    await app.startWorker();`,
  );
  const handle = await app.declare("block").submit();
  await reaches(handle, (task) => task.progress?.message === "blocking");
  // The service's own clock says that three leases have passed.
  await (await app.declare("echo").submit(null, { delay: "6s" })).result();
  worker.stdin.write("!");
  const { result, attempts } = await handle.finished();
  assert.deepEqual([result, attempts.length], [1, 1]);
});

served("a handler that ignores its signal keeps its slot, and says so", async ({ app, work }) => {
  const [began, go] = [gate(), gate()];
  const deaf = app.task("deaf", async () => {
    began.open();
    await go;
  });
  await work({ slots: 1, stopGrace: 10 });
  const [first, second] = await deaf.submitMany([1, 2]);
  await began;
  await first.cancel();
  await until(async () => /asked to stop \(cancelled\).*keeps its slot/.test(await logOf(first)));
  assert.equal((await second.get()).waitReason, "workers_busy");
  go.open();
  await second.result();
});

served("closing lets a task finish, and takes no other", async ({ app, work }) => {
  const go = gate();
  const job = app.task("job", () => go);
  const worker = await work({ shutdownGrace: "1h" });
  const running = await job.submit();
  await starts(running);
  const closed = worker.close();
  const waiting = await job.submit(null, { hold: true });
  go.open("done");
  await closed;
  assert.equal((await running.get()).result, "done");
  assert.equal((await waiting.release()).waitReason, "no_worker");
});

served("past its grace a task is stopped, and runs again uncounted", async ({ app, work }) => {
  const job = app.task("job", (_, task) => (task.attempt === 1 ? stopped(task) : "again"));
  const worker = await work({ shutdownGrace: 10 });
  const handle = await job.submit();
  await starts(handle);
  await worker.close();
  await work();
  const { result, attempts } = await handle.finished();
  assert.deepEqual([result, attempts[0].failure.reason], ["again", "interrupted"]);
});

const WAITS_FOR_INPUT = `
  import { once } from "node:events";
  app.task("job", async () => (console.log("began"), String(await once(process.stdin, "data"))));
  await app.startWorker({ shutdownGrace: "1h" });`;

/** Signals a worker in the middle of a task, and waits until it takes no more. */
async function signalMidway(app, worker, signal = "SIGTERM") {
  const job = app.declare("job");
  const handle = await job.submit();
  await worker.says(/began/);
  worker.kill(signal);
  const probe = app.declare("other");
  await until(async () => (await (await probe.submit()).get()).waitReason === "no_worker");
  return handle;
}

served("SIGTERM drains, and ends even a busy process", async ({ app, scene, server }) => {
  const source = `setInterval(() => {}, 1000); app.task("other", () => {}); ${WAITS_FOR_INPUT}`;
  const worker = scene.script(server, source);
  const handle = await signalMidway(app, worker);
  worker.stdin.write("finished");
  assert.equal(await worker.ended, 0);
  assert.equal((await handle.get()).result, "finished");
});

served("SIGHUP drains too, however often it comes", async ({ app, scene, server }) => {
  const worker = scene.script(server, `app.task("other", () => {}); ${WAITS_FOR_INPUT}`);
  const handle = await signalMidway(app, worker, "SIGHUP");
  worker.kill("SIGHUP");
  worker.stdin.write("finished");
  assert.equal(await worker.ended, 0);
  assert.equal((await handle.get()).result, "finished");
});

served("SIGHUP is left to a program that listens for it", async ({ app, scene, server }) => {
  const worker = scene.script(
    server,
    `app.task("job", () => "ran");
    await app.startWorker();
    process.on("SIGHUP", () => console.log("reloaded"));
    console.log("ready");`,
  );
  await worker.says(/ready/);
  worker.kill("SIGHUP");
  await worker.says(/reloaded/);
  assert.equal(await (await app.declare("job").submit()).result(), "ran");
});

served("a worker serves probes and metrics until it is closed", async ({ app, work }) => {
  const job = app.task("job", () => "ran");
  const worker = await work({ listen: "127.0.0.1:0", slots: 7 });
  const get = (path) => fetch(`http://${worker.address}${path}`);
  assert.deepEqual([(await get("/healthz")).status, (await get("/readyz")).status], [200, 200]);
  await (await job.submit()).result();
  const metrics = async () => (await get("/metrics")).text();
  const ended = 'taskyard_worker_attempts_total{pool="node",kind="job",outcome="succeeded"} 1';
  await until(async () => (await metrics()).includes(ended));
  assert.match(await metrics(), /taskyard_worker_capacity\{pool="node"\} 7/);

  await assert.rejects(app.startWorker({ listen: worker.address }), /cannot listen on/);
  await worker.close();
  assert.equal((await work({ listen: worker.address })).address, worker.address);
});

served("a second signal ends the process at once", async ({ app, scene, server }) => {
  const worker = scene.script(server, `app.task("other", () => {}); ${WAITS_FOR_INPUT}`);
  await signalMidway(app, worker);
  await until(() => !worker.kill("SIGTERM"));
  assert.equal(await worker.ended, "SIGTERM");
});

served("a script exits by itself once it awaits nothing", async ({ scene, server }) => {
  const script = scene.script(
    server,
    `const nobody = await app.declare("nobody").submit();
    for await (const task of nobody.watch()) break;
    await nobody.watch().next();
    await nobody.result({ timeout: 10 }).catch(() => {});
    const own = app.task("own", () => "ran");
    const worker = await app.startWorker();
    console.log(await (await own.submit()).result({ timeout: "1h" }));
    await worker.close();
    app.declare("echo").submit().then(() => console.log("not even awaited"));`,
  );
  assert.deepEqual([await script.ended, script.output], [0, "ran\nnot even awaited\n"]);
});

served("a stray rejection costs only its own attempt", async ({ app, scene, server }) => {
  const worker = scene.script(
    server,
    `import { once } from "node:events";
    app.task("careless", { maxAttempts: 1 }, async (_, task) => {
      Promise.reject(new Error("forgotten"));
      await once(task.signal, "abort");
    });
    await app.startWorker();
    console.log("ready");
    await once(process.stdin, "data");
    Promise.reject(new Error("of no task"));`,
  );
  await worker.says(/ready/);
  await assert.rejects((await app.declare("careless").submit()).result(), /Error: forgotten/);
  worker.stdin.write("!");
  assert.notEqual(await worker.ended, 0);
  assert.match(worker.output, /of no task/);
});

served("it works in threads, which may end at any time", async ({ scene, server }) => {
  const thread = `
    const { App } = await import("taskyard");
    const { parentPort } = await import("node:worker_threads");
    const app = new App();
    const own = app.task("own", () => "from a thread");
    await app.startWorker();
    const result = await (await own.submit()).result();
    app.declare("sleep").submit({ seconds: 0.1 }).then((handle) => handle.result());
    parentPort.postMessage(result);`;
  const script = scene.script(
    server,
    `import { once } from "node:events";
    import { Worker } from "node:worker_threads";
    for (let round = 0; round < 2; round++) {
      const source = ${JSON.stringify(`(async () => {${thread}})()`)};
      const thread = new Worker(source, { eval: true, execArgv: [] });
      console.log(...(await once(thread, "message")));
      await thread.terminate();
    }
    await (await app.declare("sleep").submit({ seconds: 0.2 })).result();`,
  );
  assert.deepEqual([await script.ended, script.output], [0, "from a thread\n".repeat(2)]);
});

scenario("a token that is refused, now or later, is an error", async (scene) => {
  const tokens = (secret) => `[tokens.all]\nsecret = "${secret}"\nroles = ["admin"]`;
  const server = await scene.serve(tokens("open-sesame-0123456789"));
  const app = new App({ server: server.address, token: "wrong" });
  const job = app.task("job", () => "let in");
  await assert.rejects(job.submit(), { code: "UNAUTHENTICATED" });
  await assert.rejects(app.startWorker(), { code: "UNAUTHENTICATED" });

  app.connect({ server: server.address, token: "open-sesame-0123456789" });
  const refused = assert.rejects((await app.startWorker()).closed, { code: "UNAUTHENTICATED" });
  assert.equal(await (await job.submit()).result(), "let in");
  await server.kill();
  await server.start(tokens("another-secret-0123456789"));
  await refused;
});
