// Keeps a page up to date, through lost connections and restarts of the server.

import { is, stream } from "./api.js";

/** @import { Page, Streams, Task } from "./types.js" */
/** @typedef {Pick<Page, "signal" | "fail">} Scope */

/** However often a poll is asked to hurry, it rests this many milliseconds between two runs. */
const REST = 150;

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs `step` until it succeeds. An error that trying again cannot mend fails the scope.
 * @param {Scope} scope
 * @param {() => Promise<unknown>} step
 */
export async function persist(scope, step) {
  for (let wait = 300; !scope.signal.aborted; wait = Math.min(wait * 2, 4000)) {
    try {
      return void (await step());
    } catch (error) {
      if (scope.signal.aborted) return;
      if (!is(error, "UNAVAILABLE", "ABORTED", "DEADLINE_EXCEEDED")) return scope.fail(error);
      await sleep(wait * (0.5 + Math.random()));
    }
  }
}

/**
 * Runs `step` now, and again after each pause, while the tab is in view. Runs never overlap.
 * @param {Scope} scope
 * @param {() => Promise<number>} step Gives the pause in milliseconds.
 * @returns {() => void} Cuts the pause short.
 */
export function poll(scope, step) {
  let hurry = () => {};
  document.addEventListener("visibilitychange", () => hurry(), { signal: scope.signal });
  (async () => {
    while (!scope.signal.aborted) {
      const hurried = new Promise((resolve) => (hurry = () => resolve(undefined)));
      let pause = 0;
      await persist(scope, async () => (pause = await step()));
      await Promise.all([sleep(REST), Promise.race([hurried, sleep(pause)])]);
      if (document.hidden) await new Promise((resolve) => (hurry = () => resolve(undefined)));
    }
  })();
  return () => {
    if (!document.hidden) hurry();
  };
}

/**
 * Reads a stream to its end, opening it again whenever it breaks.
 * @template {keyof Streams} M
 * @param {Scope} scope
 * @param {M} method
 * @param {object} request
 * @param {(reply: Streams[M], first: boolean) => void} receive `first` is true after each opening.
 */
export const follow = (scope, method, request, receive) =>
  persist(scope, () => stream(method, request, scope.signal, receive));

/**
 * Hears of each change to one task. A watch ends with its task, so it is opened again now and then
 * in case someone has retried it.
 * @param {Scope} scope
 * @param {string} id
 * @param {(task: Task) => void} receive
 * @returns {() => void} Opens it again at once.
 */
export const watch = (scope, id, receive) =>
  poll(scope, async () => {
    await stream("TaskService/Watch", { id }, scope.signal, ({ task }) => receive(task));
    return 10_000;
  });

/**
 * A scope that ends with `outer`, or sooner when told to.
 * @param {Scope} outer
 * @returns {Scope & { end(): void }}
 */
export function within(outer) {
  const own = new AbortController();
  const signal = AbortSignal.any([outer.signal, own.signal]);
  return { signal, fail: outer.fail, end: () => own.abort() };
}
