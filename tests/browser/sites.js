// The services that the tests run against: one server, or two behind a proxy as in production.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomInt, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

export const ADMIN = "an/admin+token==(0123456789)";

/** Reports half its work and waits for the file `go`. Then its payload is its result and its file. */
const KINDS = `
[kinds.export]
command = ["sh", "-c", '''
  echo "reading $1"; echo "::progress 1/2 $1"
  until [ -e go ]; do sleep 0.05; done
  echo "writing"; tee "$TASKYARD_RESULT" > "$TASKYARD_FILES/$1"
''', "sh", "{name}"]

[kinds.gate]
command = ["sh", "-c", "[ -e go ] || (echo the gate is shut; exit 3)"]
retry = { max_attempts = 1 }

[kinds.fail]
command = ["sh", "-c", '[ -e go ] || (echo "$1"; exit 3)', "sh", "{message}"]
retry = { max_attempts = 1 }
`;

const run = promisify(execFile);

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

async function end(child) {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill("SIGKILL");
  await once(child, "exit");
}

/** One server on SQLite. */
export class Server {
  log = "";
  settings = "";
  env = { PATH: process.env.PATH };
  /** The nodes and workers. */
  children = [];

  async create(config, nodes = 1) {
    this.dir = await mkdtemp(join(tmpdir(), "taskyard-browser-"));
    this.addresses = [];
    while (this.addresses.length < nodes) this.addresses.push(`127.0.0.1:${await lastingPort()}`);
    /** Where browsers reach it. */
    this.url = `http://${this.addresses[0]}/`;
    await this.configure(config);
    await this.start();
  }

  configure(config) {
    return writeFile(join(this.dir, "taskyard.toml"), this.settings + config + KINDS);
  }

  spawn(...args) {
    const child = spawn(process.env.TASKYARD_BINARY, args, { cwd: this.dir, env: this.env });
    child.stderr.on("data", (text) => (this.log += text));
    this.children.push(child);
    return child;
  }

  /** Starts it, on the same ports as before if it has run before. */
  async start() {
    for (const [number, address] of this.addresses.entries()) {
      const flags = [
        "--config",
        "taskyard.toml",
        "--listen",
        address,
        "--data-dir",
        `node${number}`,
      ];
      const node = this.spawn("serve", ...flags);
      const [line] = await Promise.race([
        once(createInterface(node.stdout), "line"),
        once(node, "exit"),
      ]);
      assert.match(String(line), /^listening on /, this.log);
    }
  }

  async kill() {
    await Promise.all(this.children.splice(0).map(end));
  }

  async remove() {
    await this.kill();
    await rm(this.dir, { recursive: true, maxRetries: 5 });
  }

  async call(method, request = {}) {
    const headers = { "content-type": "application/json", authorization: `Bearer ${ADMIN}` };
    const options = { method: "POST", headers, body: JSON.stringify(request) };
    const response = await fetch(`http://${this.addresses[0]}/taskyard.v1.${method}`, options);
    const reply = await response.json();
    assert.ok(response.ok, reply.message);
    return reply;
  }

  submit(...tasks) {
    return this.call("TaskService/SubmitBatch", { tasks });
  }

  async get(id, wait) {
    return (await this.call("TaskService/Get", { id, wait })).task;
  }

  finished(id) {
    return this.get(id, "30s");
  }

  async count(filter) {
    return Number((await this.call("TaskService/Summarize", { filter })).total ?? 0);
  }

  /** Lets the kinds `export`, `gate` and `fail` succeed. */
  go() {
    return writeFile(join(this.dir, "go"), "");
  }
}

const nginxConfig = (port, addresses) => `
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((it) => `${it}_temp_path temp;`).join(" ")}
  map $http_upgrade $connection_upgrade { default upgrade; "" close; }
  upstream nodes { ${addresses.map((address) => `server ${address} max_fails=0;`).join(" ")} }
  server {
    listen 127.0.0.1:${port} ssl;
    ssl_certificate cert.pem;
    ssl_certificate_key key.pem;
    location /ops/tasks/ {
      proxy_pass http://nodes/;
      proxy_http_version 1.1;
      proxy_set_header Host $http_host;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection $connection_upgrade;
      proxy_buffering off;
    }
  }
}`;

function variable(name) {
  assert.ok(process.env[name], `${name} is not set; scripts/test-all --serve prints it`);
  return process.env[name];
}

/** Two nodes on PostgreSQL with files in S3, which nginx calls in turn, with TLS and a path prefix. */
export class Cluster extends Server {
  name = `browser_${randomUUID().replaceAll("-", "")}`;

  sql(statement) {
    return run("psql", [variable("TEST_POSTGRES_URL"), "--command", statement]);
  }

  async create(config) {
    await this.sql(`CREATE DATABASE ${this.name}`);
    const database = new URL(this.name, variable("TEST_POSTGRES_URL"));
    this.settings = `database = "${database}"\nfiles = "s3://taskyard-tests/${this.name}"\n`;
    Object.assign(this.env, {
      AWS_ENDPOINT: variable("TEST_S3_URL"),
      AWS_ACCESS_KEY_ID: variable("TEST_S3_KEY"),
      AWS_SECRET_ACCESS_KEY: variable("TEST_S3_SECRET"),
      AWS_REGION: "us-east-1",
    });
    await super.create(config, 2);

    const key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem";
    await run("openssl", `req -x509 ${key} -subj /CN=localhost -out cert.pem`.split(" "), {
      cwd: this.dir,
    });
    const port = await lastingPort();
    await writeFile(join(this.dir, "nginx.conf"), nginxConfig(port, this.addresses));
    this.nginx = spawn("nginx", ["-p", this.dir, "-c", "nginx.conf", "-e", "stderr"]);
    this.nginx.stderr.on("data", (text) => (this.log += text));
    this.url = `https://127.0.0.1:${port}/ops/tasks/`;
    for (;;) {
      const probe = connect(port, "127.0.0.1");
      if (
        await once(probe, "connect").then(
          () => probe.destroy(),
          () => false,
        )
      )
        return;
      assert.equal(this.nginx.exitCode, null, this.log);
      await setTimeout(20);
    }
  }

  async remove() {
    if (this.nginx) await end(this.nginx);
    await super.remove();
    await this.sql(`DROP DATABASE ${this.name} WITH (FORCE)`);
  }
}
