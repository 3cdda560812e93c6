// What a task's fields mean, in words.

import { relative } from "./time.js";

/** @import { Failure, State, Task } from "./types.js" */

/** @type {State[]} */
export const STATES = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];

/**
 * For each reason to wait: a few words, and what would get the task going.
 * @type {Record<string, [string, string]>}
 */
const WAITS = {
  HELD: ["Held", "It starts once it is released."],
  DELAYED: ["Delayed", "It was submitted to start later."],
  BACKOFF: ["Backing off", "Its last attempt did not succeed, and it will be tried again."],
  DEPENDENCIES: ["Waiting for other tasks", "Its dependencies and children must finish first."],
  QUEUE_PAUSED: ["Queue is paused", "Resume the queue to let it start."],
  CONCURRENCY_LIMIT: ["At the concurrency limit", "The queue runs as many at once as it may."],
  RATE_LIMIT: ["At the rate limit", "The queue's rate, or a similar task's snooze, holds it back."],
  NO_WORKER: ["No worker for this kind", "Start a worker that serves it, or check the spelling."],
  WORKERS_BUSY: ["All workers are busy", "It starts when a slot is free. More workers would help."],
  KEY_LIMIT: ["At its key's limit", "Other tasks with the same key are using its share."],
  KEY_PAUSED: ["Its key is paused", "Resume the key to let it start."],
  ORDER: [
    "Behind an earlier task",
    "The queue is ordered, and an earlier task with the same key must finish first.",
  ],
  SHARED_LIMIT: [
    "At a shared limit",
    "Its queue is within another, whose limit or pause holds it back.",
  ],
};

/** @type {Record<string, string>} */
export const FAILURES = {
  ERROR: "Failed",
  CRASHED: "Crashed",
  TIMED_OUT: "Timed out",
  WORKER_LOST: "Worker lost",
  CANCELLED: "Cancelled",
  DEPENDENCY_FAILED: "A task that it needs did not succeed",
  INTERRUPTED: "Interrupted by a shutdown",
  SNOOZED: "Snoozed",
  EXPIRED: "Expired before it could start",
};

/** @param {Task} task */
export const stateOf = (task) => /** @type {State} */ (task.state.slice(6).toLowerCase());

/** @param {string} state */
export const stateName = (state) => `STATE_${state.toUpperCase()}`;

/**
 * Whether it failed only because of another task.
 * @param {Task} task
 */
export const neverRan = (task) => task.failure?.reason === "FAILURE_REASON_DEPENDENCY_FAILED";

/** @param {Task} task */
export const titleOf = ({ spec, id }) => spec?.title || spec?.labels?.step || spec?.kind || id;

/** @param {Task} task */
export function waitOf(task) {
  const words = WAITS[task.waitReason?.replace("WAIT_REASON_", "") ?? ""];
  const due = task.nextRunTime ? `, starts ${relative(task.nextRunTime)}` : "";
  return words && { reason: words[0] + due, advice: words[1] };
}

/** @param {Failure} failure */
export const failureOf = ({ reason = "" }) =>
  FAILURES[reason.replace("FAILURE_REASON_", "")] ?? "Failed";

/** @param {string} id */
export const taskLink = (id) => `#/task?${new URLSearchParams({ id })}`;

/** @param {string} name */
export const queueLink = (name) => `#/queue?${new URLSearchParams({ name })}`;
