// A task as JavaScript sees it, read from protobuf JSON.

import { parse } from "./json.js";

export type State = "waiting" | "queued" | "running" | "succeeded" | "failed" | "cancelled";

export type WaitReason =
  | "held"
  | "delayed"
  | "backoff"
  | "dependencies"
  | "queue_paused"
  | "concurrency_limit"
  | "rate_limit"
  | "no_worker"
  | "workers_busy"
  | "key_limit"
  | "key_paused"
  | "order"
  | "shared_limit";

export type FailureReason =
  | "error"
  | "crashed"
  | "timed_out"
  | "worker_lost"
  | "cancelled"
  | "dependency_failed"
  | "interrupted"
  | "snoozed"
  | "expired";

export type Counts = Record<State, number>;

export interface Progress {
  done: number;
  /** Zero when unknown. */
  total: number;
  message: string;
}

export interface Failure {
  reason: FailureReason;
  message: string;
  permanent: boolean;
}

export interface AttemptInfo {
  number: number;
  worker: string;
  startTime: Date | undefined;
  endTime: Date | undefined;
  failure: Failure | undefined;
}

export interface FileInfo {
  name: string;
  contentType: string;
  size: number;
  sha256: string;
}

/** A task as last committed. */
export interface TaskInfo<Result = unknown> {
  id: string;
  kind: string;
  queue: string;
  key: string;
  title: string;
  labels: Record<string, string>;
  priority: number;
  parentId: string | undefined;
  dependsOn: string[];
  /** Only from `get`, a `list` with `full`, and a handler's children and dependencies. */
  input: unknown;
  state: State;
  waitReason: WaitReason | undefined;
  progress: Progress | undefined;
  /** Left out by `watchMany`, and by a `list` without `full`. */
  result: Result | undefined;
  failure: Failure | undefined;
  revision: number;
  createTime: Date;
  startTime: Date | undefined;
  endTime: Date | undefined;
  nextRunTime: Date | undefined;
  expireTime: Date | undefined;
  /** The latest 20, oldest first. */
  attempts: AttemptInfo[];
  files: FileInfo[];
  children: Counts | undefined;
  spawns: number;
}

/** `View` as protobuf JSON has it: defaults are left out, and times and large numbers are text. */
export type Wire<View> = View extends Date
  ? string
  : View extends number
    ? number | string
    : View extends string
      ? string
      : View extends (infer Item)[]
        ? Wire<Item>[]
        : View extends object
          ? { [Name in keyof View]?: Wire<View[Name]> }
          : View;

export interface WirePayload {
  text?: string;
  data?: string;
  contentType?: string;
}

export type WireTask = Wire<Omit<TaskInfo, "result">> & {
  spec?: Partial<TaskInfo> & { payload?: WirePayload };
  result?: WirePayload;
};

export function taskInfo<Result>(task: WireTask): TaskInfo<Result> {
  const { spec = {}, progress } = task;
  return {
    id: task.id ?? "",
    kind: spec.kind ?? "",
    queue: spec.queue ?? "",
    key: spec.key ?? "",
    title: spec.title ?? "",
    labels: spec.labels ?? {},
    priority: spec.priority ?? 0,
    parentId: spec.parentId,
    dependsOn: spec.dependsOn ?? [],
    input: spec.payload && value(spec.payload),
    state: word("STATE", task.state) as State,
    waitReason: word("WAIT_REASON", task.waitReason) as WaitReason | undefined,
    progress: progress && {
      done: number(progress.done),
      total: number(progress.total),
      message: progress.message ?? "",
    },
    result: task.result && (value(task.result) as Result),
    failure: task.failure && failure(task.failure),
    revision: number(task.revision),
    createTime: new Date(task.createTime ?? 0),
    startTime: date(task.startTime),
    endTime: date(task.endTime),
    nextRunTime: date(task.nextRunTime),
    expireTime: date(task.expireTime),
    attempts: (task.attempts ?? []).map((attempt) => ({
      number: number(attempt.number),
      worker: attempt.worker ?? "",
      startTime: date(attempt.startTime),
      endTime: date(attempt.endTime),
      failure: attempt.failure && failure(attempt.failure),
    })),
    files: (task.files ?? []).map(fileInfo),
    children: task.children && counts(task.children),
    spawns: number(task.spawns),
  };
}

/** JSON as its value, nothing as null, other text as a string, and bytes as a `Buffer`. */
export function value({ text, data, contentType = "" }: WirePayload): unknown {
  const isJson = contentType === "" || /json/i.test(contentType);
  const content = data === undefined ? (text ?? "") : Buffer.from(data, "base64");
  if (!isJson) return content;
  try {
    return parse(content.toString() || "null");
  } catch {
    return content;
  }
}

function failure({ reason, message = "", permanent = false }: Wire<Failure>): Failure {
  return { reason: word("FAILURE_REASON", reason) as FailureReason, message, permanent };
}

export function fileInfo({ name = "", contentType = "", size, sha256 = "" }: Wire<FileInfo>) {
  return { name, contentType, size: number(size), sha256 } satisfies FileInfo;
}

export function counts(wire: Wire<Counts> = {}): Counts {
  return {
    waiting: number(wire.waiting),
    queued: number(wire.queued),
    running: number(wire.running),
    succeeded: number(wire.succeeded),
    failed: number(wire.failed),
    cancelled: number(wire.cancelled),
  };
}

export function word(prefix: string, constant: string | undefined): string | undefined {
  return constant?.slice(prefix.length + 1).toLowerCase();
}

export function number(wire: number | string = 0): number {
  return Number(wire);
}

export function date(wire: string | undefined): Date | undefined {
  return wire === undefined ? undefined : new Date(wire);
}

export function milliseconds(wire: number | string): number {
  return Number.parseFloat(String(wire)) * 1000;
}

/** A task has no result, because it failed or was cancelled. */
export class TaskFailed extends Error {
  override name = "TaskFailed";

  constructor(readonly task: TaskInfo) {
    const cause = task.failure?.message || task.failure?.reason;
    super(`task ${task.id} ${task.state === "cancelled" ? "was cancelled" : `failed: ${cause}`}`);
  }
}

/** The result of a finished task. */
export function resultOf<Result>(task: TaskInfo<Result>): Result {
  if (task.state !== "succeeded") throw new TaskFailed(task);
  return (task.result ?? null) as Result;
}
