// A kind of task, as its callers see it.

import { ask } from "./bridge.js";
import type { Abortable, Connection } from "./connection.js";
import { InvalidValue, type Refusal, TaskyardError } from "./errors.js";
import { Handle } from "./handle.js";
import { insert, type Transaction } from "./inbox.js";
import { parse, stringify } from "./json.js";
import { addon, type WireSpec } from "./native.js";
import { type Schema, validate } from "./schema.js";
import { type Kind, Spec, type SubmitOptions, writeSpec } from "./spec.js";
import { outgoing } from "./trace.js";

const INPUT_BYTES = 1 << 20;
/** `submitMany` reads this far ahead of the service's answers. */
const CHUNK_TASKS = 10_000;
const CHUNK_CHARACTERS = 8 << 20;

type Submitted = [id: string, duplicate: boolean];

/** The input may be left out if it can be `undefined`. */
type Arguments<Input, Options> = undefined extends Input
  ? [input?: Input, options?: Options]
  : [input: Input, options?: Options];

/** A `submitMany` that failed after it had sent some tasks. `cause` is the first error. */
export class PartlySubmitted extends Error {
  override name = "PartlySubmitted";

  constructor(
    /** For each input that was answered, in order: its handle, or why it was refused. */
    readonly outcomes: (Handle | TaskyardError)[],
    cause: unknown,
  ) {
    const stored = outcomes.filter((outcome) => outcome instanceof Handle).length;
    super(`only ${stored} of the tasks are known to be stored: ${String(cause)}`, { cause });
  }
}

/** @internal */
export function defineKind<Input>(
  connection: Connection,
  name: string,
  { schema, defaults, allowDates }: { schema?: Schema; defaults?: object; allowDates: boolean },
): Kind<Input> {
  const write = (input: Input) => {
    const json = stringify(input, "input", allowDates);
    // Past 16 MiB the service would not even read the request, to say what is wrong with it.
    if (json.length > INPUT_BYTES) throw new InvalidValue("input is over the limit of 1 MiB");
    return json;
  };
  // The schema sees what the worker will, and not what was given.
  const check = async (schema: Schema, json: string) => (await validate(schema, parse(json)), json);
  const encode = schema ? (input: Input) => check(schema, write(input)) : write;
  return { connection, name, defaults, encode };
}

export class Task<Input = unknown, Result = unknown> {
  /** The name under which any caller can submit it. */
  readonly kind: string;
  readonly #kind: Kind<Input>;
  readonly #plainSpec: string;

  /** @internal */
  constructor(kind: Kind<Input>) {
    this.kind = kind.name;
    this.#kind = kind;
    this.#plainSpec = writeSpec(kind, {});
  }

  /** Stores one task. It is safe across an outage: the call is repeated, and the task is not. */
  async submit(
    ...[input, given]: Arguments<Input, SubmitOptions & Abortable>
  ): Promise<Handle<Result, Input>> {
    const { signal, ...options } = given ?? {};
    const spec = given ? writeSpec(this.#kind, options) : this.#plainSpec;
    const payload = await this.#kind.encode(input as Input);
    const call = () => this.#kind.connection.native.submit(spec, payload, outgoing());
    return this.#handle(await ask<Submitted>(call, signal));
  }

  /**
   * Stores any number of tasks in order, and waits while their queue is full. Each is accepted or
   * refused alone. `options` may be a function, to give each task its own.
   */
  async submitMany(
    inputs: Iterable<Input> | AsyncIterable<Input>,
    options: SubmitOptions | ((input: Input, index: number) => SubmitOptions) = {},
    { signal }: Abortable = {},
  ): Promise<Handle<Result, Input>[]> {
    const outcomes: (Handle<Result, Input> | TaskyardError)[] = [];
    try {
      for await (const specs of this.#chunks(inputs, options)) {
        const call = () => this.#kind.connection.native.submitMany(specs, outgoing());
        for (const answer of await ask<(Submitted | Refusal)[]>(call, signal)) {
          outcomes.push(Array.isArray(answer) ? this.#handle(answer) : new TaskyardError(answer));
        }
        const refusal = outcomes.slice(-specs.length).find((it) => it instanceof TaskyardError);
        if (refusal) throw refusal;
      }
      return outcomes as Handle<Result, Input>[];
    } catch (error) {
      const isPartial = outcomes.some((outcome) => outcome instanceof Handle);
      throw isPartial ? new PartlySubmitted(outcomes, error) : error;
    }
  }

  /** Describes a task, for `app.submitAll`, `app.group`, a spawn or a schedule. */
  spec(...[input, options = {}]: Arguments<Input, SubmitOptions>): Spec<Result> {
    return new Spec(this.#kind, input, options);
  }

  /** A task of this kind that was submitted earlier, or elsewhere. */
  handle(id: string): Handle<Result, Input> {
    return this.#handle([id, false]);
  }

  /**
   * Writes the task to the inbox table, so that it exists if and only if the transaction commits.
   * Gives its id, which the service knows a moment after that.
   */
  async submitIn(transaction: Transaction, ...rest: Arguments<Input, SubmitOptions>) {
    const { id, row } = await this.inboxRow(...rest);
    await insert(transaction, row);
    return id;
  }

  /** The value for `INSERT INTO taskyard_inbox (task) VALUES (?)`, for any database library. */
  async inboxRow(
    ...[input, options = {}]: Arguments<Input, SubmitOptions>
  ): Promise<{ id: string; row: string }> {
    const payload = await this.#kind.encode(input as Input);
    const [id, row] = addon.inboxRow(writeSpec(this.#kind, options), payload);
    return { id, row };
  }

  #handle([id, duplicate]: Submitted) {
    return new Handle<Result, Input>(this.#kind.connection, id, duplicate, this.#kind.encode);
  }

  async *#chunks(
    inputs: Iterable<Input> | AsyncIterable<Input>,
    options: SubmitOptions | ((input: Input, index: number) => SubmitOptions),
  ): AsyncGenerator<WireSpec[]> {
    if (typeof options !== "function" && options.id) {
      throw new TypeError("many tasks cannot share an id; pass a function that gives each its own");
    }
    const common = typeof options === "function" ? "" : writeSpec(this.#kind, options);
    let [chunk, characters, index] = [[] as WireSpec[], 0, 0];
    // An `await` costs as much as the rest of a task, so a list has none but those of its schema.
    for await (const some of Array.isArray(inputs) ? [inputs as Input[]] : singly(inputs)) {
      for (const input of some) {
        let payload;
        try {
          payload = this.#kind.encode(input);
          if (typeof payload !== "string") payload = await payload;
        } catch (error) {
          throw error instanceof InvalidValue
            ? new InvalidValue(`item ${index}: ${error.message}`)
            : error;
        }
        const own = typeof options === "function" && writeSpec(this.#kind, options(input, index));
        chunk.push([own || common, payload]);
        characters += payload.length;
        index++;
        if (chunk.length === CHUNK_TASKS || characters >= CHUNK_CHARACTERS) {
          yield chunk;
          [chunk, characters] = [[], 0];
        }
      }
    }
    if (chunk.length > 0) yield chunk;
  }
}

async function* singly<Item>(items: Iterable<Item> | AsyncIterable<Item>): AsyncGenerator<Item[]> {
  for await (const item of items) yield [item];
}
