// Calls a handler, and turns every way that it can end into an outcome.

import { inspect, types } from "node:util";

import { attempts, Snooze, Spawn, type TaskContext } from "./context.js";
import { InvalidValue, Permanent, TaskyardError } from "./errors.js";
import { parse, stringify } from "./json.js";
import { type Schema, validate } from "./schema.js";
import { writeGraph } from "./spec.js";
import { running, withSpan } from "./trace.js";

/** One task of a batch. */
export interface BatchItem<Input> {
  input: Input;
  task: TaskContext;
}

/** A kind that this process can run. */
export interface Served {
  /** Its entry in the addon's options. */
  options: { name: string; defaults: object | undefined; slots?: number; batch?: object };
  schema: Schema | undefined;
  /** Gives an outcome for each item: a result, a spawn or an error. */
  call(items: BatchItem<unknown>[]): Promise<unknown[]>;
}

/** One attempt, or a batch of them. */
interface Call {
  kind: Served;
  tasks: TaskContext[];
  /** Is told of each task once it is finished. */
  done: (task: TaskContext) => void;
}

/** How many calls are waiting for their turns. */
let waiting = 0;

/** Gives each call a turn, so that one handler's result is handed over before the next can block. */
export function schedule(call: Call): void {
  waiting++;
  setImmediate(begin, call);
}

function begin(call: Call) {
  waiting--;
  void running.run(call.tasks, withSpan, call.tasks[0] as TaskContext, () => run(call));
}

/** Finishes each attempt, and gives the message of a failure, if any. It never rejects. */
async function run({ kind, tasks, done }: Call): Promise<string | undefined> {
  const items: BatchItem<unknown>[] = [];
  let failure: string | undefined;
  for (const task of tasks) {
    try {
      // It may have timed out while another handler blocked the event loop.
      task.throwIfStopped();
      const input = parse(task.payload);
      task.payload = "";
      items.push({ input: kind.schema ? await validate(kind.schema, input) : input, task });
    } catch (error) {
      failure = fail(task, error);
    }
  }

  let outcomes: unknown[] = [];
  try {
    // The handler has a copy, so that sorting or emptying it cannot lose an attempt.
    if (items.length > 0) outcomes = await kind.call(items.slice());
  } catch (error) {
    outcomes = items.map(() => asError(error));
  }
  for (let index = 0; index < items.length; index++) {
    const { task } = items[index] as BatchItem<unknown>;
    const outcome = task.stray ? asError(task.stray.error) : outcomes[index];
    try {
      if (isError(outcome)) throw outcome;
      if (outcome instanceof Spawn) await spawn(task, outcome);
      else attempts.succeed(task.serial, stringify(outcome, "result"), waiting > 0);
      task.isFinished = true;
    } catch (error) {
      failure = fail(task, error) ?? failure;
    }
  }
  tasks.forEach(done);
  return failure;
}

async function spawn(task: TaskContext, { children }: Spawn) {
  try {
    attempts.spawn(task.serial, await writeGraph(children, { local: true }));
  } catch (cause) {
    throw new Permanent(`cannot spawn: ${asError(cause).message}`, { cause });
  }
}

/** Ends the attempt with an error, and gives the failure's message unless it is a snooze. */
function fail(task: TaskContext, thrown: unknown): string | undefined {
  task.isFinished = true;
  if (thrown instanceof Snooze) {
    attempts.snooze(task.serial, thrown.delay / 1000, thrown.holdSimilar);
    return undefined;
  }
  const isPermanent =
    thrown instanceof Permanent ||
    thrown instanceof InvalidValue ||
    (thrown instanceof TaskyardError && thrown.reason === "PERMANENT");
  let message = "the handler threw something that cannot be shown";
  try {
    const error = asError(thrown);
    message = `${error.name}: ${error.message}`;
    attempts.log(task.serial, inspect(error));
  } catch {
    // Its getters may throw, and the attempt must end all the same.
  }
  attempts.fail(task.serial, message, isPermanent);
  return message;
}

function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

function asError(thrown: unknown): Error {
  if (isError(thrown)) return thrown;
  return new Error(typeof thrown === "string" ? thrown : inspect(thrown));
}
