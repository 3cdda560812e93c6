// Runs an app's handlers. The addon keeps their leases, on threads of its own.

import { ask, type Listener, listeners } from "./bridge.js";
import type { Abortable, Connection } from "./connection.js";
import { Stopped, TaskContext } from "./context.js";
import { count, type Duration, type Fields, flag, same, seconds, text, write } from "./fields.js";
import type { Worker as Native } from "./native.js";
import { captureConsole, catchRejections, drainOnSignal } from "./process.js";
import { schedule, type Served } from "./run.js";

const SLOTS = 100;
const POOL = "node";

export interface WorkerOptions extends Abortable {
  /** How many tasks run at once, batches apart. Default 100, or the largest `slots` of a kind. */
  slots?: number | undefined;
  /** Runs only these. Default every kind that has a handler. */
  kinds?: readonly (string | { readonly kind: string })[] | undefined;
  /** Takes tasks from these only. Default all that its token allows. */
  queues?: readonly string[] | undefined;
  /** Default the host's name. */
  name?: string | undefined;
  /** `HOST:PORT` for `/healthz`, `/readyz` and `/metrics`. Default none. */
  listen?: string | undefined;
  /** How long closing lets running tasks finish before it aborts their signals. Default 15 s. */
  shutdownGrace?: Duration | undefined;
  /** How long a handler may take to stop before the log says so. Default 10 s. */
  stopGrace?: Duration | undefined;
  /** Closes at SIGTERM, SIGINT, and a SIGHUP that nothing else listens for. Default true. */
  handleSignals?: boolean | undefined;
  /** Copies what a handler gives `console` to its task's log. Default true. */
  captureConsole?: boolean | undefined;
}

const FIELDS: Fields<WorkerOptions> = {
  slots: count,
  kinds: same,
  queues: same,
  name: text,
  listen: text,
  shutdownGrace: seconds,
  stopGrace: seconds,
  handleSignals: flag,
  captureConsole: flag,
  signal: same,
};

let lastNumber = 0;

export class Worker {
  /** Settles once it has stopped. It rejects if the server refuses it, as for a withdrawn token. */
  readonly closed: Promise<void>;
  /** Where it listens, with the real port if 0 was asked for. */
  readonly address: string | undefined;
  readonly #native: Native;

  /** @internal */
  static async start(connection: Connection, all: Map<string, Served>, options: WorkerOptions) {
    const worker = new Worker(connection, chosen(all, options.kinds), options);
    // A refusal at the start is thrown from here, and so must not also go unhandled there.
    const closed = worker.closed;
    try {
      await Promise.race([ask(() => worker.#native.ready(), options.signal), closed]);
    } catch (error) {
      await worker.close().catch(() => {});
      throw error;
    }
    // The race has handled that promise, and a later refusal must not pass in silence.
    return Object.assign(worker, { closed: closed.then() });
  }

  private constructor(connection: Connection, kinds: Served[], options: WorkerOptions) {
    const number = ++lastNumber;
    this.#native = connection.native.startWorker(number, writeOptions(kinds, options));
    this.address = this.#native.address() ?? undefined;
    listeners.set(number, listener(kinds));
    const undos = [() => void listeners.delete(number), catchRejections(this)];
    if (options.captureConsole ?? true) undos.push(captureConsole(this));
    if (options.handleSignals ?? true) undos.push(drainOnSignal(this));
    this.closed = ask(() => this.#native.stopped())
      .then(() => {})
      .finally(() => undos.forEach((undo) => undo()));
  }

  /**
   * Takes no more tasks, and lets running ones finish for `shutdownGrace`. Then it aborts their
   * signals, and they run again elsewhere.
   */
  close(): Promise<void> {
    this.#native.shutDown();
    return this.closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

function chosen(all: Map<string, Served>, kinds: WorkerOptions["kinds"]): Served[] {
  const names = kinds?.map((kind) => (typeof kind === "string" ? kind : kind.kind)) ?? all.keys();
  const served = [...new Set(names)].map((name) => {
    const kind = all.get(name);
    if (!kind) throw new TypeError(`the app has no handler for "${name}"`);
    return kind;
  });
  if (served.length === 0) throw new TypeError("there is nothing to run; call app.task() first");
  return served;
}

function writeOptions(kinds: Served[], options: WorkerOptions): string {
  const given = write(options, FIELDS, "a worker");
  const { slots, name, listen, queues, shutdownGrace, stopGrace } = given;
  const entries = kinds.map(({ options }) =>
    options.batch ? options : { ...options, pool: POOL },
  );
  const caps = entries.map((entry) => (entry.batch ? 0 : (entry.slots ?? 0)));
  return JSON.stringify({
    kinds: entries,
    pools: { [POOL]: slots ?? Math.max(SLOTS, ...caps) },
    name,
    listen,
    queues,
    shutdown_grace: shutdownGrace,
    stop_grace: stopGrace,
  });
}

function listener(kinds: Served[]): Listener {
  const tasks = new Map<number, TaskContext>();
  const done = (task: TaskContext) => void tasks.delete(task.serial);
  return {
    start(index, assignments, payloads) {
      const kind = kinds[index] as Served;
      const batch = assignments.map(
        (assignment, place) =>
          new TaskContext(kind.options.name, assignment, payloads[place] as string),
      );
      for (const task of batch) tasks.set(task.serial, task);
      schedule({ kind, tasks: batch, done });
    },
    stop: (serial, reason) => tasks.get(serial)?.abort(new Stopped(reason)),
  };
}
