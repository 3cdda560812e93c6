// What a handler can see and do while it runs.

import { createWriteStream } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { format } from "node:util";

import { ask, type Assignment, bridge, read } from "./bridge.js";
import { InvalidValue } from "./errors.js";
import { type Duration, seconds } from "./fields.js";
import { type Json, parse, stringify } from "./json.js";
import { addon, type StopReason } from "./native.js";
import type { Spec } from "./spec.js";
import type { Task } from "./task.js";
import { running } from "./trace.js";
import * as view from "./views.js";
import type { FileInfo, TaskInfo, Wire, WireTask } from "./views.js";

/** @internal */
export const attempts = new addon.Attempts(bridge);

/** Thrown by a handler, it runs the task again after `delay`, without counting a failure. */
export class Snooze extends Error {
  override name = "Snooze";
  /** In milliseconds. */
  readonly delay: number;
  /** Until then no task of the same queue, kind and key starts either. */
  readonly holdSimilar: boolean;

  constructor(delay: Duration, { holdSimilar = false } = {}) {
    super(`snoozed for ${delay}`);
    this.delay = seconds(delay, "a snooze's delay") * 1000;
    this.holdSimilar = holdSimilar;
  }
}

/** The `reason` of a task's signal. */
export class Stopped extends Error {
  // The name by which libraries tell an abort from a fault.
  override name = "AbortError";

  constructor(readonly reason: StopReason) {
    super(`the attempt was asked to stop (${reason})`);
  }
}

/** What a handler returns to give its task children. */
export class Spawn {
  /** Keeps a result that has the same fields from passing for one. */
  declare private readonly brand: never;

  /** @internal */
  constructor(readonly children: readonly Spec[]) {}
}

/** The task whose handler called this, however indirectly. In a batch, it is the first. */
export function currentTask(): TaskContext | undefined {
  return running.getStore()?.[0] as TaskContext | undefined;
}

/** A handler's view of its attempt. */
export class TaskContext {
  readonly id: string;
  readonly kind: string;
  readonly queue: string;
  /** Empty if the task has none. */
  readonly key: string;
  readonly labels: Readonly<Record<string, string>>;
  /** From 1. */
  readonly attempt: number;
  /** How many earlier attempts ended with a spawn. */
  readonly spawns: number;
  /** The ids of the tasks that it waited for. */
  readonly dependsOn: readonly string[];
  /** The submitter's W3C trace context, or empty. */
  readonly traceparent: string;
  /** @internal */
  readonly serial: number;
  /** Emptied once it is read, since it keeps the text of all that came with it. @internal */
  payload: string;
  /** A rejection that nothing awaited, which fails the attempt. @internal */
  stray: { error: unknown } | undefined;
  /** @internal */
  isFinished = false;
  readonly #checkpoint: string | null;
  /** Made when it is first needed, since it costs more than all the rest. */
  #controller: AbortController | undefined;

  /** @internal */
  constructor(kind: string, assignment: Assignment, payload: string) {
    // By index, since destructuring goes through an iterator.
    this.serial = assignment[0];
    this.id = assignment[1];
    this.kind = kind;
    this.queue = assignment[2];
    this.key = assignment[3];
    this.labels = assignment[4];
    this.attempt = assignment[5];
    this.spawns = assignment[6];
    this.dependsOn = assignment[7];
    this.traceparent = assignment[8];
    this.#checkpoint = assignment[9];
    this.payload = payload;
  }

  /** Aborted by a cancel, a timeout, a lost lease or a shutdown. The handler should then throw. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  /** As `signal.throwIfAborted()`, but it also works in a loop that blocks the event loop. */
  throwIfStopped(): void {
    const reason = attempts.stopReason(this.serial);
    if (reason) this.abort(new Stopped(reason));
    this.#controller?.signal.throwIfAborted();
  }

  /** @internal */
  abort(reason: unknown): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }

  /** Says how far the task is. Cheap enough to call for every row. */
  progress(done: number, total = 0, message = ""): void {
    attempts.progress(this.serial, done, total, message);
  }

  /** Adds a line to the attempt's log, formatted as by `console.log`. */
  log(...values: unknown[]): void {
    attempts.log(this.serial, format(...values));
  }

  /** Leaves up to 64 KiB of JSON for the next attempt. It is saved in the background. */
  checkpoint(state: unknown): void {
    const json = stringify(state, "checkpoint");
    try {
      attempts.checkpoint(this.serial, json);
    } catch (error) {
      throw new InvalidValue((error as Error).message);
    }
  }

  /** The checkpoint that an earlier attempt left. */
  resume<State = unknown>(): Json<State> | undefined {
    return this.#checkpoint === null ? undefined : (parse(this.#checkpoint) as Json<State>);
  }

  /** Adds text, bytes or a stream as a result file. Its content type follows from the name. */
  async upload(
    name: string,
    content: string | Uint8Array | AsyncIterable<string | Uint8Array>,
  ): Promise<FileInfo> {
    if (typeof content === "string" || content instanceof Uint8Array) {
      const bytes = typeof content === "string" ? Buffer.from(content) : content;
      const call = () => attempts.upload(this.serial, name, bytes);
      return view.fileInfo(await ask<Wire<FileInfo>>(call));
    }
    // From a file, the upload can start over if the server goes away.
    const folder = mkdtemp(join(tmpdir(), "taskyard-"));
    try {
      const path = folder.then((folder) => join(folder, "upload"));
      const store = async (pieces: AsyncIterable<string | Uint8Array>) =>
        pipeline(pieces, createWriteStream(await path));
      // At once, or an error of the stream would find no listener.
      await pipeline(content, store, { signal: this.signal });
      return await this.uploadFile(await path, name);
    } finally {
      await rm(await folder, { recursive: true, force: true });
    }
  }

  /** Adds the file at `path` as a result file. */
  async uploadFile(path: string, name = basename(path)): Promise<FileInfo> {
    const call = () => attempts.uploadFile(this.serial, name, resolve(path));
    return view.fileInfo(await ask<Wire<FileInfo>>(call));
  }

  /** A task that this one waited for, by id or by its name in a spawn or a schedule. */
  async dependency<Result = unknown>(id: string): Promise<TaskInfo<Result>> {
    return view.taskInfo(await ask<WireTask>(() => attempts.dependency(this.serial, id)));
  }

  /** All that it waited for, in the order of `dependsOn`. */
  dependencies<Result = unknown>(): Promise<TaskInfo<Result>[]> {
    return Promise.all(this.dependsOn.map((id) => this.dependency<Result>(id)));
  }

  /** The results of its dependencies in their order, or of those of one kind. */
  async dependencyResults<Result = unknown>(of?: Task<never, Result>): Promise<Result[]> {
    return results(await this.dependencies<Result>(), of);
  }

  /** Its children, newest first, a page at a time. After a spawn, those of that spawn alone. */
  children<Result = unknown>(): AsyncGenerator<TaskInfo<Result>, void> {
    return read(() => attempts.children(this.serial), view.taskInfo<Result>, this.signal);
  }

  /** The results of its children in the order of their submit, or of those of one kind. */
  async childResults<Result = unknown>(of?: Task<never, Result>): Promise<Result[]> {
    const children = [];
    for await (const child of this.children<Result>()) children.push(child);
    return results(children.reverse(), of);
  }

  /**
   * Ends the attempt by giving the task children, as in `return task.spawn(specs)`. It waits for
   * them with no slot, and then runs again with `spawns` one higher.
   */
  spawn(children: Iterable<Spec>): Spawn {
    return new Spawn([...children]);
  }
}

function results<Result>(tasks: TaskInfo<Result>[], of?: { kind: string }): Result[] {
  return tasks.filter((task) => !of || task.kind === of.kind).map(view.resultOf);
}
