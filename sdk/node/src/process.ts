// What workers change in their process for as long as any of them runs.

import { isMainThread } from "node:worker_threads";

import type { TaskContext } from "./context.js";
import { running } from "./trace.js";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;
const CONSOLE = ["debug", "log", "info", "warn", "error"] as const;
/** How long a process that was signalled may take to end by itself once its workers have. */
const EXIT_WAIT = 1000;
/** Under npm one Ctrl-C arrives twice, so only a signal this long after the first is a second. */
const ECHO_WAIT = 500;

/** Makes a change for its first user, and undoes it after its last. */
function shared<User>(change: (users: Set<User>) => () => void) {
  const users = new Set<User>();
  let undo = () => {};
  return (user: User): (() => void) => {
    if (users.add(user).size === 1) undo = change(users);
    return () => {
      if (users.delete(user) && users.size === 0) undo();
    };
  };
}

function currentTasks(): TaskContext[] {
  return ((running.getStore() ?? []) as TaskContext[]).filter((task) => !task.isFinished);
}

/** Copies what a handler prints to its task's log. */
export const captureConsole = shared<object>(() => {
  const undos = CONSOLE.map((method) => {
    const original = Reflect.get(console, method) as (...values: unknown[]) => void;
    const copying = (...values: unknown[]) => {
      for (const task of currentTasks()) task.log(...values);
      original.apply(console, values);
    };
    console[method] = copying;
    return () => {
      if (console[method] === copying) console[method] = original;
    };
  });
  return () => undos.forEach((undo) => undo());
});

/** Charges a rejection that nothing awaited to its own attempt, and not to all in the process. */
export const catchRejections = shared<object>(() => {
  const listener = (error: unknown) => {
    const tasks = currentTasks();
    for (const task of tasks) {
      task.stray ??= { error };
      task.abort(error);
    }
    // As Node would with no listener.
    if (tasks.length === 0 && process.listenerCount("unhandledRejection") === 1) throw error;
  };
  process.on("unhandledRejection", listener);
  return () => process.off("unhandledRejection", listener);
});

/** Drains at the first signal, and lets a further SIGTERM or SIGINT end the process at once. */
export const drainOnSignal = shared<{ close(): Promise<void> }>((workers) => {
  const undo = () => SIGNALS.forEach((signal) => process.off(signal, drain));
  let isDraining = false;
  const drain = (signal: NodeJS.Signals) => {
    if (isDraining) return;
    isDraining = true;
    setTimeout(undo, ECHO_WAIT).unref();
    // An application that listens too decides for itself when to exit.
    const mustExit = process.listenerCount(signal) === 1;
    void Promise.allSettled([...workers].map((worker) => worker.close())).then(() => {
      if (mustExit) setTimeout(() => process.exit(), EXIT_WAIT).unref();
    });
  };
  // An application that listens for SIGHUP has its own use for it, such as a reload.
  const hangUp = () => {
    if (process.listenerCount("SIGHUP") === 1) drain("SIGHUP");
  };
  // First, so that a listener that was added with `once` is still there to be counted.
  if (isMainThread) {
    SIGNALS.forEach((signal) => process.prependListener(signal, drain));
    process.prependListener("SIGHUP", hangUp);
  }
  return () => {
    undo();
    process.off("SIGHUP", hangUp);
  };
});
