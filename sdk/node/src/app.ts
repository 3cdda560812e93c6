// An application's tasks, and the server that they go to.

import { ask } from "./bridge.js";
import { Connection, type ConnectionOptions } from "./connection.js";
import type { Spawn, TaskContext } from "./context.js";
import { count, type Duration, type Fields, same, seconds, text, write } from "./fields.js";
import { Group } from "./group.js";
import { Handle } from "./handle.js";
import type { Json } from "./json.js";
import { Queues } from "./queues.js";
import type { BatchItem, Served } from "./run.js";
import { Schedules } from "./schedules.js";
import type { Schema } from "./schema.js";
import {
  DEFAULTS,
  type Defaults,
  nestRetry,
  type Spec,
  type SubmitOptions,
  writeGraph,
} from "./spec.js";
import { defineKind, Task } from "./task.js";
import { Tasks } from "./tasks.js";
import { outgoing } from "./trace.js";
import { number, type Wire } from "./views.js";
import { Worker, type WorkerOptions } from "./worker.js";

export interface TaskOptions extends Defaults {
  /** The most of its tasks that one worker runs at once. */
  slots?: number | undefined;
}

export interface BatchOptions extends TaskOptions {
  /** The most in one call. `slots` defaults to twice this. */
  maxTasks: number;
  /** The longest that a task waits for others. Default 100 ms. */
  maxWait?: Duration | undefined;
}

export interface Validated<Input, Output> {
  /** Checks the input before it is sent, and again before the handler gets it. */
  input: Schema<Input, Output>;
}

export interface WorkerInfo {
  name: string;
  kinds: string[];
  queues: string[];
  slots: number;
  running: number;
}

export type Handler<Input, Returned> = (input: Input, task: TaskContext) => Returned;

/** Gives a result or an error for each item in order, or nothing if all succeeded. */
export type BatchHandler<Input, Returned> = (
  items: BatchItem<Input>[],
) => Promise<readonly Returned[] | void> | readonly Returned[] | void;

/** The result that callers get from a handler that returns `Returned`. */
export type ResultOf<Returned> = Arrived<Exclude<Awaited<Returned>, Spawn>>;
type Arrived<Value> = unknown extends Value ? Value : Value extends void ? null : Json<Value>;

type Handles<Specs> = {
  -readonly [Index in keyof Specs]: Specs[Index] extends Spec<infer Result>
    ? Handle<Result>
    : never;
};
type Options = TaskOptions & Partial<Validated<unknown, unknown>>;

const DECLARE: Fields<Omit<Options, "slots">> = {
  ...DEFAULTS,
  input(schema, name) {
    if (typeof schema["~standard"]?.validate === "function") return schema;
    throw new TypeError(`${name} must be a Standard Schema, such as one of zod`);
  },
};
const TASK: Fields<Options> = { ...DECLARE, slots: count };
const BATCH: Fields<Options & BatchOptions> = { ...TASK, maxTasks: same, maxWait: seconds };

export class App {
  readonly #connection = new Connection();
  readonly #served = new Map<string, Served>();
  readonly tasks = new Tasks(this.#connection);
  readonly queues = new Queues(this.#connection);
  readonly schedules = new Schedules(this.#connection);

  /** It connects at its first call, and an idle connection never keeps the process alive. */
  constructor(options: ConnectionOptions = {}) {
    this.connect(options);
  }

  /** Replaces the constructor's options, for later calls and workers. */
  connect(options: ConnectionOptions): void {
    this.#connection.configure(options);
  }

  /** Defines a kind of task, which this app's workers run. */
  task<Input, Output, Returned>(
    kind: string,
    options: TaskOptions & Validated<Input, Output>,
    handler: Handler<Output, Returned>,
  ): Task<Input, ResultOf<Returned>>;
  task<Input, Returned>(
    kind: string,
    options: TaskOptions & { input?: undefined },
    handler: Handler<Input, Returned>,
  ): Task<Input, ResultOf<Returned>>;
  task<Input, Returned>(
    kind: string,
    handler: Handler<Input, Returned>,
  ): Task<Input, ResultOf<Returned>>;
  task(
    kind: string,
    second: Options | Handler<unknown, unknown>,
    third?: Handler<unknown, unknown>,
  ): Task {
    const [options, handler] = typeof second === "function" ? [{}, second] : [second, third];
    if (typeof handler !== "function") throw new TypeError(`${kind} needs a handler`);
    const { slots, ...written } = write(options, TASK, "a task");
    return this.#serve(kind, written, { slots: slots as number }, async (items) => {
      const { input, task } = items[0] as BatchItem<unknown>;
      return [await handler(input, task)];
    });
  }

  /** Defines a kind whose handler takes many tasks at once. Each keeps its own retries. */
  batch<Input, Output, Returned = void>(
    kind: string,
    options: BatchOptions & Validated<Input, Output>,
    handler: BatchHandler<Output, Returned>,
  ): Task<Input, ResultOf<Exclude<Returned, Error>>>;
  batch<Input, Returned = void>(
    kind: string,
    options: BatchOptions & { input?: undefined },
    handler: BatchHandler<Input, Returned>,
  ): Task<Input, ResultOf<Exclude<Returned, Error>>>;
  batch(kind: string, options: Options & BatchOptions, handler: BatchHandler<unknown, unknown>) {
    if (typeof handler !== "function") throw new TypeError(`${kind} needs a handler`);
    const { slots, maxTasks, maxWait = 0.1, ...written } = write(options, BATCH, "a batch");
    const batch = { max_tasks: count(maxTasks as number, "maxTasks"), max_wait: maxWait };
    return this.#serve(kind, written, { slots: slots as number, batch }, async (items) => {
      const { length } = items;
      const outcomes: unknown = (await handler(items)) ?? Array.from({ length });
      // There is no telling whose is missing, so none can be trusted.
      if (!Array.isArray(outcomes) || outcomes.length !== length) {
        throw new TypeError(`the handler must give nothing, or an array of ${length} outcomes`);
      }
      return outcomes as unknown[];
    });
  }

  /** A kind that another service runs, in any language. It takes only its name and types. */
  declare<Input = unknown, Result = unknown>(
    kind: string,
    options: Defaults & Partial<Validated<Input, unknown>> = {},
  ): Task<Input, Result> {
    const { input, ...defaults } = write(options, DECLARE, "a declared task");
    return new Task(this.#kind<Input>(kind, input, defaults, true));
  }

  /** A task that was submitted earlier, or elsewhere. */
  handle<Result = unknown>(id: string): Handle<Result> {
    return new Handle(this.#connection, text(id, "a task's id"));
  }

  /** Stores all the tasks or none, and gives a handle for each. They may refer to each other. */
  async submitAll<const Specs extends readonly Spec[]>(specs: Specs): Promise<Handles<Specs>> {
    const ids = await this.#submitGraph(specs);
    return specs.map((spec, index) => spec.handle(ids[index] as string)) as Handles<Specs>;
  }

  /** Stores the tasks under one parent, all or none. */
  async group<Result>(
    children: Iterable<Spec<Result>>,
    options: SubmitOptions = {},
  ): Promise<Group<Result>> {
    const specs = [...children];
    // A group has no use for a queue of its own, and a token may not reach the default one.
    const first = specs[0];
    const queue = first?.options?.queue ?? (first?.kind?.defaults as Defaults | undefined)?.queue;
    const parent = this.declare<void, null>("group", { queue }).spec(undefined, options);
    const [id, ...ids] = await this.#submitGraph([parent, ...specs], parent);
    const handles = specs.map((spec, index) => spec.handle(ids[index] as string));
    return new Group(this.#connection, id as string, handles);
  }

  /** Starts running the app's handlers, and resolves once the server has accepted the worker. */
  startWorker(options: WorkerOptions = {}): Promise<Worker> {
    return Worker.start(this.#connection, this.#served, options);
  }

  /** The workers that are connected to the service, in any language. */
  async workers(): Promise<WorkerInfo[]> {
    const workers = await this.#connection.all<Wire<WorkerInfo>>("ListWorkers", "workers");
    return workers.map(({ name = "", kinds = [], queues = [], slots, running }) => {
      return { name, kinds, queues, slots: number(slots), running: number(running) };
    });
  }

  async #submitGraph(specs: readonly Spec[], parent?: Spec) {
    const written = await writeGraph(specs, { parent });
    if (written.length === 0) return [];
    return ask<string[]>(() => this.#connection.native.submitBatch(written, outgoing()));
  }

  #kind<Input>(name: string, schema: unknown, defaults: object, allowDates: boolean) {
    return defineKind<Input>(this.#connection, text(name, "a kind's name"), {
      schema: schema as Schema | undefined,
      defaults: Object.keys(defaults).length > 0 ? nestRetry(defaults) : undefined,
      allowDates,
    });
  }

  #serve(
    name: string,
    { input, ...defaults }: { input?: unknown },
    limits: { slots?: number; batch?: object },
    call: Served["call"],
  ): Task {
    if (this.#served.has(name)) throw new TypeError(`the app already has a handler for "${name}"`);
    // With no schema to read it, a Date would reach the handler as a string, whatever its type says.
    const kind = this.#kind(name, input, defaults, input !== undefined);
    const options = { name, defaults: kind.defaults, ...limits };
    this.#served.set(name, { options, schema: input as Schema | undefined, call });
    return new Task(kind);
  }
}
