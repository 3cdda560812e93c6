export { App } from "./app.js";
export type {
  BatchHandler,
  BatchOptions,
  Handler,
  ResultOf,
  TaskOptions,
  WorkerInfo,
} from "./app.js";
export type { ConnectionOptions } from "./connection.js";
export { currentTask, Snooze, Stopped } from "./context.js";
export type { Spawn, TaskContext } from "./context.js";
export type { Changes, Share, ShareOptions } from "./control.js";
export { InvalidValue, Permanent, TaskyardError } from "./errors.js";
export type { Duration } from "./fields.js";
export type { Filter } from "./filter.js";
export type { Group } from "./group.js";
export type { Handle, LogOptions, WaitOptions } from "./handle.js";
export type { Transaction } from "./inbox.js";
export type { Json } from "./json.js";
export type { KeyInfo, KeySettings, QueueInfo, QueueSettings, Rate } from "./queues.js";
export type { BatchItem } from "./run.js";
export type { Schedule, ScheduleInfo } from "./schedules.js";
export type { Schema } from "./schema.js";
export type { Spec, SubmitOptions } from "./spec.js";
export { PartlySubmitted } from "./task.js";
export type { Task } from "./task.js";
export type { Summary, SummaryOptions } from "./tasks.js";
export { TaskFailed } from "./views.js";
export type {
  AttemptInfo,
  Counts,
  Failure,
  FailureReason,
  FileInfo,
  Progress,
  State,
  TaskInfo,
  WaitReason,
} from "./views.js";
export type { Worker, WorkerOptions } from "./worker.js";
