// A task that is described and not yet submitted, and graphs of them.

import type { Connection } from "./connection.js";
import * as field from "./fields.js";
import type { Duration, Fields } from "./fields.js";
import { type Encode, Handle } from "./handle.js";
import { addon, type WireSpec } from "./native.js";

/** What a kind can set for all its tasks, and a submit for one. */
export interface Defaults {
  /** Default `"default"`. */
  queue?: string | undefined;
  /** For each attempt. */
  timeout?: Duration | undefined;
  /** The task fails as expired unless it starts within this long of the submit. */
  ttl?: Duration | undefined;
  /** How many attempts may fail before the task does. Default 3. */
  maxAttempts?: number | undefined;
  /** The wait after the first failure, which then doubles. Default 1 s. */
  initialBackoff?: Duration | undefined;
  /** Default 1 h. */
  maxBackoff?: Duration | undefined;
  /** Snoozes beyond this many count as failures. Default 100. */
  maxSnoozes?: number | undefined;
}

/** An id, a handle, or a spec that is submitted in the same call. */
export type Reference = string | { readonly id: string } | Spec;

export interface SubmitOptions extends Defaults {
  /** Makes submitting safe to repeat from any process. */
  id?: string | undefined;
  /** Within a queue, higher starts first. */
  priority?: number | undefined;
  /** Whom the work is for. Keys take turns, and per-key limits apply to each. */
  key?: string | undefined;
  labels?: Record<string, string> | undefined;
  title?: string | undefined;
  delay?: Duration | undefined;
  runTime?: Date | undefined;
  expireTime?: Date | undefined;
  /** Makes no task while one of the same kind, queue and unique key has not started. */
  unique?: string | Unique | undefined;
  /** Starts only once it is released. */
  hold?: boolean | undefined;
  dependsOn?: readonly Reference[] | undefined;
  /** A task that is held, or is submitted in the same call. */
  parent?: Reference | undefined;
  /** Runs even if a dependency or child did not succeed. */
  alwaysRun?: boolean | undefined;
  /** A kind to submit whenever this task reaches a final state. */
  onFinish?: string | { readonly kind: string } | undefined;
}

export interface Unique {
  key: string;
  /** That task takes this one's input, run time and expiry. With a `delay`, it is a debounce. */
  replace?: boolean | undefined;
  /** The key is held until that task has finished. */
  untilFinished?: boolean | undefined;
}

export const DEFAULTS: Fields<Defaults> = {
  queue: field.text,
  timeout: field.duration,
  ttl: field.duration,
  maxAttempts: field.count,
  initialBackoff: field.duration,
  maxBackoff: field.duration,
  maxSnoozes: field.count,
};

const UNIQUE: Fields<Unique> = { key: field.text, replace: field.flag, untilFinished: field.flag };

const OPTIONS: Fields<SubmitOptions> = {
  ...DEFAULTS,
  id: field.text,
  priority: field.integer,
  key: field.text,
  labels: field.labels,
  title: field.text,
  delay: field.duration,
  runTime: field.time,
  expireTime: field.time,
  unique: (key, name) => field.write(typeof key === "string" ? { key } : key, UNIQUE, name),
  hold: field.flag,
  dependsOn(references, name) {
    if (!Array.isArray(references)) throw new TypeError(`${name} must be an array`);
    return references as Reference[];
  },
  parent: field.same,
  alwaysRun: field.flag,
  onFinish: (kind, name) => field.text(typeof kind === "string" ? kind : kind.kind, name),
};

/** Gathers the options of retries into their message. */
export function nestRetry(written: { [Name in keyof Defaults]?: unknown }): object {
  const { maxAttempts, initialBackoff, maxBackoff, maxSnoozes, ...rest } = written;
  if (!(maxAttempts ?? initialBackoff ?? maxBackoff ?? maxSnoozes)) return rest;
  return { ...rest, retry: { maxAttempts, initialBackoff, maxBackoff, maxSnoozes } };
}

/** What every spec of one kind has. */
export interface Kind<Input = never> {
  readonly connection: Connection;
  readonly name: string;
  /** `KindDefaults`. */
  readonly defaults: object | undefined;
  readonly encode: Encode<Input>;
}

/** A `TaskSpec` as JSON, less its payload. `ids` names the specs that it may refer to. */
export function writeSpec(kind: Kind, options: SubmitOptions, ids?: Map<Spec, string>): string {
  const { parent, dependsOn, ...written } = field.write(options, OPTIONS, "a submit");
  const idOf = (reference: Reference) => {
    if (!(reference instanceof Spec)) {
      return field.text(typeof reference === "object" ? reference.id : reference, "a task's id");
    }
    const id = ids?.get(reference);
    if (id !== undefined) return id;
    const name = reference.kind.name;
    throw new TypeError(`${kind.name} refers to a spec of ${name} that is not submitted with it`);
  };
  return JSON.stringify({
    kind: kind.name,
    defaults: kind.defaults,
    ...nestRetry(written),
    parentId: parent === undefined ? undefined : idOf(parent as Reference),
    dependsOn: (dependsOn as Reference[] | undefined)?.map(idOf),
  });
}

/** A task to be submitted with others, spawned or scheduled. `task.spec()` makes one. */
export class Spec<Result = unknown> {
  /** Only carries the type. */
  declare readonly "~result"?: Result;
  /** @internal */
  readonly kind: Kind;
  /** @internal */
  readonly input: unknown;
  /** @internal */
  readonly options: SubmitOptions;

  /** @internal */
  constructor(kind: Kind, input: unknown, options: SubmitOptions) {
    this.kind = kind;
    this.input = input;
    this.options = options;
  }

  /** @internal */
  handle(id: string): Handle<Result> {
    return new Handle(this.kind.connection, id, false, this.kind.encode as Encode<unknown>);
  }
}

/**
 * Writes specs that may refer to each other. One with no id gets a new one or, where ids are only
 * `local` names, its position. Those with no parent become children of `parent`.
 */
export async function writeGraph(
  specs: readonly Spec[],
  { local = false, parent }: { local?: boolean; parent?: Spec } = {},
): Promise<WireSpec[]> {
  const ids = new Map<Spec, string>();
  for (const [index, spec] of specs.entries()) {
    if (!(spec instanceof Spec)) throw new TypeError(`item ${index} is not from task.spec()`);
    if (ids.has(spec)) throw new TypeError(`item ${index} is the same spec as an earlier one`);
    ids.set(spec, spec.options.id || (local ? String(index) : addon.newId()));
  }
  const written: WireSpec[] = [];
  for (const [spec, id] of ids) {
    const options = { ...spec.options, id };
    if (spec !== parent) options.parent ??= parent;
    written.push([writeSpec(spec.kind, options, ids), await spec.kind.encode(spec.input as never)]);
  }
  return written;
}
