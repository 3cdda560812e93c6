// Submits a task, prints its progress and result, and saves its files in the current folder.
//
//     npm ci --prefix examples/node-caller
//     node examples/node-caller/caller.js export '{"month": "2026-03"}'
//
// TASKYARD_SERVER and TASKYARD_TOKEN say where to call, and as whom.
// `npm run types` generates the types that the comments below name.

/** @import { ProtoGrpcType } from "./generated/task_service.js" */
/** @import { Task__Output as Task } from "./generated/taskyard/v1/Task.js" */
/** @import { TaskSpec } from "./generated/taskyard/v1/TaskSpec.js" */

import { writeFile } from "node:fs/promises";
import { join } from "node:path";

import { Metadata, credentials, loadPackageDefinition } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const definition = loadSync("taskyard/v1/task_service.proto", {
  includeDirs: [join(import.meta.dirname, "../../proto")],
  longs: String,
  enums: String,
  defaults: true,
  oneofs: true,
});
const stubs = /** @type {unknown} */ (loadPackageDefinition(definition));
const { TaskService } = /** @type {ProtoGrpcType} */ (stubs).taskyard.v1;

const server = process.env.TASKYARD_SERVER ?? "127.0.0.1:50051";
const tasks = new TaskService(server, credentials.createInsecure());
const token = new Metadata();
token.set("authorization", `Bearer ${process.env.TASKYARD_TOKEN ?? ""}`);

/**
 * Follows a new task to its end. It carries on even if this program does not.
 * @param {TaskSpec} spec
 * @returns {Promise<Task>}
 */
async function run(spec) {
  let task;
  for await ({ task } of tasks.submitAndWatch({ task: spec }, token)) {
    const { done = 0, total = 0, message = "" } = task.progress ?? {};
    console.log(`${task.state} ${done}/${total} ${message}`);
  }
  return task;
}

/**
 * @param {Task} task
 * @param {string} name
 */
async function save(task, name) {
  const parts = tasks.download({ id: task.id, name }, token).map((part) => part.data);
  await writeFile(name, parts);
  console.log(`saved ${name}`);
}

try {
  const [kind, text = "{}"] = process.argv.slice(2);
  if (!kind) throw new Error("usage: caller.js KIND [JSON]");
  const task = await run({ kind, payload: { text, contentType: "application/json" } });
  if (task.state !== "STATE_SUCCEEDED") throw new Error(task.failure?.message);
  console.log(task.result?.text ?? "");
  for (const file of task.files) await save(task, file.name);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
} finally {
  tasks.close();
}
