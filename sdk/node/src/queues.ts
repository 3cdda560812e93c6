// Queues, and the limits of their keys.

import type { Abortable, Connection } from "./connection.js";
import * as field from "./fields.js";
import type { Duration, Fields } from "./fields.js";
import { type Counts, counts, milliseconds, number, type Wire, word } from "./views.js";

/** At most `burst + t * limit / per` attempts start in any span of time t. */
export interface Rate<Span = Duration> {
  limit: number;
  /** Default 1 s. */
  per?: Span;
  /** Default 1, which spaces starts evenly. */
  burst?: number;
}

/** A limit that is unset does not apply. Replies give durations in milliseconds. */
export interface QueueSettings<Span = Duration> {
  paused?: boolean;
  /** Tasks running at once, across all workers. */
  concurrency?: number;
  /** While more than `capacity` tasks are queued, the limit rises toward this. */
  maxConcurrency?: number;
  keepAlive?: Span;
  /** Queued tasks, beyond which the queue is full. */
  capacity?: number;
  whenFull?: "reject" | "wait";
  rate?: Rate<Span>;
  keyConcurrency?: number;
  keyRate?: Rate<Span>;
  keyCapacity?: number;
  /** How long finished tasks are kept. */
  retention?: Span;
  /** A key's tasks run one at a time, in order. */
  ordered?: boolean;
  /** Another queue, whose limits each start here also counts against. */
  within?: string;
}

/** Each replaces the queue's limit for one key. */
export interface KeySettings<Span = Duration> {
  /** A key of weight 3 gets three starts for each of a key of weight 1. */
  weight?: number;
  concurrency?: number;
  rate?: Rate<Span>;
  capacity?: number;
  paused?: boolean;
}

/** `null` removes a setting, and one that is left out stays as it is. */
export type Patch<Settings> = { [Name in keyof Settings]?: Settings[Name] | null | undefined };

export interface QueueInfo {
  name: string;
  settings: QueueSettings<number>;
  /** Of the tasks that are retained. */
  counts: Counts;
  /** How often its tasks have reached each final state. */
  finished: Counts;
  currentConcurrency: number | undefined;
  /** In milliseconds. */
  oldestQueuedAge: number;
}

export interface KeyInfo {
  key: string;
  settings: KeySettings<number>;
  counts: Counts;
}

const { duration, flag, integer } = field;
const rate = (rate: Rate, name: string) =>
  field.write(rate, { limit: integer, per: duration, burst: integer }, name);

const QUEUE: Fields<Patch<QueueSettings>> = {
  paused: flag,
  concurrency: integer,
  maxConcurrency: integer,
  keepAlive: duration,
  capacity: integer,
  whenFull: field.constant("WHEN_FULL"),
  rate,
  keyConcurrency: integer,
  keyRate: rate,
  keyCapacity: integer,
  retention: duration,
  ordered: flag,
  within: field.text,
};

const KEY: Fields<Patch<KeySettings>> = {
  weight: integer,
  concurrency: integer,
  rate,
  capacity: integer,
  paused: flag,
};

export class Queues {
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Changes a queue, and creates it if need be. */
  async set(name: string, settings: Patch<QueueSettings> = {}): Promise<QueueInfo> {
    const change = patch(settings, QUEUE, "a queue");
    return this.#call("UpdateQueue", { name, allowMissing: true, ...change });
  }

  /** It accepts tasks, and starts none. */
  pause(name: string): Promise<QueueInfo> {
    return this.#call("UpdateQueue", { name, settings: { paused: true } });
  }

  resume(name: string): Promise<QueueInfo> {
    return this.#call("UpdateQueue", { name, settings: { paused: false } });
  }

  get(name: string): Promise<QueueInfo> {
    return this.#call("GetQueue", { name });
  }

  async list(): Promise<QueueInfo[]> {
    return (await this.#connection.all<Wire<QueueInfo>>("ListQueues", "queues")).map(queueInfo);
  }

  /** Waits until nothing in it runs and, unless it is paused, nothing is unfinished. */
  async drained(name: string, { signal }: Abortable = {}): Promise<QueueInfo> {
    return queueInfo(await this.#connection.call<Wire<QueueInfo>>("Drained", { name }, signal));
  }

  /** Refused while it holds tasks. */
  async delete(name: string): Promise<void> {
    await this.#connection.call("DeleteQueue", { name });
  }

  async setKey(queue: string, key: string, settings: Patch<KeySettings>): Promise<KeyInfo> {
    const request = { queue, key, ...patch(settings, KEY, "a key") };
    return keyInfo((await this.#connection.call<{ key: Wire<KeyInfo> }>("UpdateKey", request)).key);
  }

  /** The keys that have settings, or queued or running tasks. */
  async keys(queue: string): Promise<KeyInfo[]> {
    return (await this.#connection.all<Wire<KeyInfo>>("ListKeys", "keys", { queue })).map(keyInfo);
  }

  async #call(method: string, request: object) {
    const { queue } = await this.#connection.call<{ queue: Wire<QueueInfo> }>(method, request);
    return queueInfo(queue);
  }
}

function patch<Settings extends object>(given: Settings, fields: Fields<Settings>, what: string) {
  const settings = field.write(given, fields, what);
  const named = Object.entries(given).filter(([, value]) => value !== undefined);
  return { settings, updateMask: named.map(([name]) => name).join(",") || undefined };
}

function queueInfo(queue: Wire<QueueInfo>): QueueInfo {
  return {
    name: queue.name ?? "",
    settings: readSettings(queue.settings),
    counts: counts(queue.counts),
    finished: counts(queue.finished),
    currentConcurrency: queue.currentConcurrency as number | undefined,
    oldestQueuedAge: milliseconds(queue.oldestQueuedAge ?? 0),
  };
}

function keyInfo(key: Wire<KeyInfo>): KeyInfo {
  return { key: key.key ?? "", settings: readSettings(key.settings), counts: counts(key.counts) };
}

function readSettings(settings: object = {}): object {
  const entries = Object.entries(settings).map(([name, value]: [string, unknown]) => {
    if (typeof value === "object") return [name, readSettings(value as object)];
    if (typeof value !== "string" || name === "within") return [name, value];
    if (name === "whenFull") return [name, word("WHEN_FULL", value)];
    return [name, value.endsWith("s") ? milliseconds(value) : number(value)];
  });
  return Object.fromEntries(entries) as object;
}
