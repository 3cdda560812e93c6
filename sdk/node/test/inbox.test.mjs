import assert from "node:assert/strict";
import { chmod } from "node:fs/promises";
import { join } from "node:path";

import mysql from "mysql2/promise";
import pg from "pg";
import { App } from "taskyard";
import { startServer } from "taskyard/testing";

import { all, CHECKOUT, lastingPort, scenario, until } from "./support.mjs";

const DATABASES = {
  postgres: {
    url: (port, name = "postgres") => `postgres://taskyard:test-password@127.0.0.1:${port}/${name}`,
    ready: /ready to accept connections/,
    stop: "SIGQUIT",
    connect: (url) => new pg.Client(url).connect(),
    pool: () => new pg.Pool(),
  },
  mariadb: {
    url: (port, name = "mysql") => `mysql://taskyard:test-password@127.0.0.1:${port}/${name}`,
    ready: /ready for connections/,
    connect: (url) => mysql.createConnection(url),
    pool: (url) => mysql.createPool(url),
  },
};

for (const [product, { url, ready, stop, connect, pool }] of Object.entries(DATABASES)) {
  scenario(`a task exists only if its transaction commits, on ${product}`, async (scene) => {
    const [folder, port] = [await scene.folder(), await lastingPort()];
    await chmod(folder, 0o755); // PostgreSQL may run as another user.
    const words = [product, join(folder, product), port];
    await scene.start(join(CHECKOUT, "scripts/test-server"), words, { stop }).says(ready);
    const admin = await connect(url(port));
    await admin.query("CREATE DATABASE shop");
    await admin.end();

    const server = await startServer({ config: `inbox = true\ndatabase = "${url(port, "shop")}"` });
    scene.defer(server.stop);
    const app = new App({ server: server.address });
    const receipt = app.task("receipt", { queue: "mail" }, (note) => note);
    await scene.work(app);
    const db = await connect(url(port, "shop"));
    scene.defer(() => db.end());

    await db.query("BEGIN");
    await receipt.submitIn(db, "rolled back");
    await db.query("ROLLBACK");
    await db.query("BEGIN");
    const note = "it's \\ $1 ? 😀";
    const id = await receipt.submitIn(db, note, { key: "acme" });
    await db.query("COMMIT");

    const [task, ...others] = await until(async () => {
      const tasks = await all(app.tasks.list());
      return tasks.length > 0 && tasks;
    });
    assert.deepEqual([task.id, task.queue, task.key, others], [id, "mail", "acme", []]);
    assert.equal(await receipt.handle(id).result(), note);

    const unsafe = pool(url(port, "shop"));
    scene.defer(() => unsafe.end());
    await assert.rejects(receipt.submitIn(unsafe, "outside"), /not a pool/);
  });
}
