// One task, as its caller holds it.

import { randomUUID } from "node:crypto";
import { createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

import { ask } from "./bridge.js";
import type { Abortable, Connection } from "./connection.js";
import { type Changes, type Share, share, type ShareOptions, writeChanges } from "./control.js";
import { type Duration, seconds } from "./fields.js";
import { stringify } from "./json.js";
import { resultOf, type TaskInfo, taskInfo, type WireTask } from "./views.js";

/** The longest that a timer of Node can wait, in milliseconds. */
const LONGEST_TIMER = 2 ** 31 - 1;

export interface WaitOptions extends Abortable {
  /** Then it throws a `TimeoutError`. */
  timeout?: Duration | undefined;
  /** Also cancels the task when the signal or the timeout ends the wait. */
  cancelOnAbort?: boolean | undefined;
}

export interface LogOptions extends Abortable {
  /** Default the latest. */
  attempt?: number | undefined;
  /** Goes on until that attempt ends or, with no `attempt`, until the task does. */
  follow?: boolean | undefined;
}

/** Checks an input, and writes it as JSON. */
export type Encode<Input> = (input: Input) => string | Promise<string>;

export class Handle<Result = unknown, Input = unknown> {
  readonly #connection: Connection;
  readonly #encode: Encode<unknown>;

  /** @internal */
  constructor(
    connection: Connection,
    readonly id: string,
    /** The submit made no task, because this one had its id or its unique key. */
    readonly duplicate = false,
    encode: Encode<Input> = (input) => stringify(input, "input"),
  ) {
    this.#connection = connection;
    this.#encode = encode as Encode<unknown>;
  }

  /** The task as it is now. */
  get({ signal }: Abortable = {}): Promise<TaskInfo<Result>> {
    return this.#call("Get", {}, signal);
  }

  /** Waits for the result. Throws `TaskFailed` if the task fails or is cancelled. */
  async result(options: WaitOptions = {}): Promise<Result> {
    return resultOf(await this.finished(options));
  }

  /** Waits for a final state, whichever it is. */
  async finished({ signal, timeout, cancelOnAbort }: WaitOptions = {}): Promise<TaskInfo<Result>> {
    const late = timeout === undefined ? undefined : this.#deadline(timeout, signal);
    const either = late?.signal ?? signal;
    try {
      return taskInfo(await this.#connection.call<WireTask>("Wait", { id: this.id }, either));
    } catch (error) {
      if (cancelOnAbort && either?.aborted) await this.cancel();
      throw error;
    } finally {
      late?.clear();
    }
  }

  /** The task now and at each change, up to a final state. It resumes by itself after a break. */
  watch({ signal }: Abortable = {}): AsyncGenerator<TaskInfo<Result>, void> {
    return this.#connection.stream("Watch", { id: this.id }, taskInfo<Result>, signal);
  }

  /** The log in pieces of text. It resumes by itself, and loses and doubles nothing. */
  async *logs({ attempt, follow, signal }: LogOptions = {}): AsyncGenerator<string, void> {
    const request = { id: this.id, attempt, follow };
    const text = (piece: { text?: string }) => piece.text;
    for await (const piece of this.#connection.stream("ReadLog", request, text, signal)) {
      if (piece) yield piece;
    }
  }

  /** A result file. The stream resumes by itself, and fails unless it matches its SHA-256. */
  download(name: string, { signal }: Abortable = {}): Readable {
    const file = this.#connection.native.download(this.id, name);
    return new Readable({
      signal,
      read() {
        ask(() => file.read()).then(
          () => this.push(file.take()),
          (error: Error) => this.destroy(error),
        );
      },
      destroy(error, done) {
        file.close();
        done(error);
      },
    });
  }

  /** Saves a result file. Nothing is at `path` until all of it is. */
  async save(name: string, path: string, options: Abortable = {}): Promise<void> {
    const partial = `${path}.${randomUUID()}.part`;
    try {
      await pipeline(this.download(name, options), createWriteStream(partial));
      await rename(partial, path);
    } finally {
      await rm(partial, { force: true });
    }
  }

  /** Cancels the task and its children. A running one stays so until its handler has stopped. */
  cancel(): Promise<TaskInfo<Result>> {
    return this.#call("Cancel");
  }

  /** Reopens a failed or cancelled task, with another input if one is given. */
  async retry(input?: Input): Promise<TaskInfo<Result>> {
    return this.#call("Retry", await this.#payload(input));
  }

  /** Lets a held task start, with another input if one is given. */
  async release(input?: Input): Promise<TaskInfo<Result>> {
    return this.#call("Release", await this.#payload(input));
  }

  /** Changes a task that is waiting or queued. */
  async update(changes: Changes): Promise<TaskInfo<Result>> {
    return this.#call("Update", writeChanges(changes));
  }

  /** Removes a finished task with its children, logs and files. */
  async delete(): Promise<void> {
    await this.#connection.call("Delete", { id: this.id });
  }

  /** Makes an expiring link that shows the task to an end user. */
  share(options: ShareOptions = {}): Promise<Share> {
    return share(this.#connection, { id: this.id }, options);
  }

  async #call(method: string, request: object = {}, signal?: AbortSignal) {
    type Reply = { task: WireTask };
    const reply = await this.#connection.call<Reply>(method, { id: this.id, ...request }, signal);
    return taskInfo<Result>(reply.task);
  }

  async #payload(input: Input | undefined) {
    if (input === undefined) return {};
    return { payload: { text: await this.#encode(input), contentType: "application/json" } };
  }

  /** A signal that follows `outer`, and is also aborted after `timeout`. */
  #deadline(timeout: Duration, outer?: AbortSignal) {
    const wait = seconds(timeout, "timeout") * 1000;
    if (wait > LONGEST_TIMER) throw new RangeError("timeout must be under 24 days");
    const controller = new AbortController();
    const message = `task ${this.id} did not finish within ${wait} ms`;
    const timer = setTimeout(
      () => controller.abort(new DOMException(message, "TimeoutError")),
      wait,
    );
    const follow = () => controller.abort(outer?.reason);
    if (outer?.aborted) follow();
    outer?.addEventListener("abort", follow);
    const clear = () => {
      clearTimeout(timer);
      outer?.removeEventListener("abort", follow);
    };
    return { signal: controller.signal, clear };
  }
}
