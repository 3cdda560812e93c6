// Keeps a page up to date, through lost connections and restarts of the server.

import { backOff, mayPass } from "./client.js";
import { client } from "./session.js";

/** @import { Page, Replies, Task } from "./types.js" */
/** @typedef {Pick<Page, "signal" | "fail">} Scope */

/** However often a poll is asked to hurry, it rests this many milliseconds between two runs. */
const REST = 150;
/** A read with no answer after this long counts as lost. */
const READ_TIMEOUT = 30_000;
/** How often a finished task is looked at, in case someone has retried it. */
const REWATCH = 2000;
/** The longest that a press holds replies back. */
const LONGEST_PRESS = 1500;

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Settles once the press that is under way has become a click. */
let pressed = Promise.resolve();
addEventListener("pointerdown", () => {
  const lifted = new Promise((resolve) => (onpointerup = onpointercancel = resolve));
  pressed = Promise.race([lifted, sleep(LONGEST_PRESS)]).then(() => sleep(0));
});

/**
 * Reads for a page. The reply waits while a pointer is pressed, so nothing moves from under a click,
 * and never comes once the scope has ended.
 * @template {keyof Replies} M
 * @param {Scope} scope
 * @param {M} method
 * @param {object} request
 */
export async function read({ signal }, method, request) {
  // A count may rightly take long, and asking again would only start it over.
  const timeout = method === "TaskService/Summarize" ? 20 * READ_TIMEOUT : READ_TIMEOUT;
  const reply = await client.call(method, request, { signal, timeout });
  await pressed;
  signal.throwIfAborted();
  return reply;
}

/**
 * Reads every page of a listing.
 * @template {`${string}/List${"Queues" | "Schedules" | "Workers"}` & keyof Replies} M
 * @param {Scope} scope
 * @param {M} method
 */
export async function readAll(scope, method) {
  /** @type {Replies[M][]} */
  const pages = [];
  do {
    const pageToken = pages.at(-1)?.nextPageToken;
    pages.push(await read(scope, method, { pageSize: 1000, pageToken }));
  } while (pages.at(-1)?.nextPageToken);
  return pages;
}

/**
 * Runs `step` until it succeeds. An error that trying again cannot mend fails the scope.
 * @param {Scope} scope
 * @param {() => Promise<unknown>} step
 */
export async function persist(scope, step) {
  for (let failures = 0; !scope.signal.aborted; await backOff(failures++)) {
    try {
      return void (await step());
    } catch (error) {
      if (!scope.signal.aborted && !mayPass(error)) return scope.fail(error);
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
 * As `poll`, for a step that may cost the service much: it takes at most a tenth of the time.
 * @param {Scope} scope
 * @param {number} pause The shortest, in milliseconds.
 * @param {() => Promise<unknown>} step
 */
export const pollGently = (scope, pause, step) =>
  poll(scope, async () => {
    const began = performance.now();
    await step();
    return Math.max(pause, 10 * (performance.now() - began));
  });

/**
 * Hears of each change to one task. A watch ends with its task, so it is then opened again.
 * @param {Scope} scope
 * @param {string} id
 * @param {(task: Task) => void} receive
 * @returns {() => void} Opens it again at once.
 */
export const watch = (scope, id, receive) =>
  poll(scope, async () => {
    for await (const task of client.watch(id, scope)) receive(task);
    return REWATCH;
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
