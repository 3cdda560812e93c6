// What the list of queues and a queue's own page have in common.

import { h } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { count } from "../lib/format.js";
import { read } from "../lib/live.js";
import { client, may } from "../lib/session.js";
import { stateName, waitOf } from "../lib/task.js";
import { span } from "../lib/time.js";
import { button } from "./act.js";
import { forMatching } from "./actions.js";
import { editQueue } from "./limits.js";

/** @import { Filter, Queue, State } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

/** A queue whose oldest task has waited this many seconds is asked why. */
const SLOW = 2;
/** How many queues are asked at each refresh. If more are slow, they take turns. */
const ASKED = 24;

/** @param {Queue} queue */
const age = (queue) => parseFloat(queue.oldestQueuedAge ?? "0");

/**
 * Makes a function that finds out why the oldest task of each slow queue waits.
 * @param {Scope} scope
 */
export function waitReasons(scope) {
  /** @type {Map<string, string | undefined>} With the one that was asked longest ago first. */
  const reasons = new Map();
  /** @param {string} name */
  async function ask(name) {
    const filter = { queue: name, states: ["STATE_QUEUED"] };
    const { tasks } = await read(scope, "TaskService/List", {
      filter,
      pageSize: 1,
      oldestFirst: true,
    });
    reasons.delete(name);
    reasons.set(name, tasks && waitOf(tasks[0])?.reason);
  }
  /** @param {Queue[]} queues */
  return async (queues) => {
    const slow = new Set(queues.filter((queue) => age(queue) >= SLOW).map((queue) => queue.name));
    for (const name of reasons.keys()) if (!slow.has(name)) reasons.delete(name);
    const inTurn = [...[...slow].filter((name) => !reasons.has(name)), ...reasons.keys()];
    await Promise.all(inTurn.slice(0, ASKED).map(ask));
    /** @param {Queue} queue */
    return (queue) => {
      const words = [`Oldest has waited ${span(Math.round(age(queue)))}`, reasons.get(queue.name)];
      return (
        slow.has(queue.name) &&
        h("div", { class: "aside warning" }, words.filter(Boolean).join(" · "))
      );
    };
  };
}

/**
 * A count for each state, which leads to those tasks.
 * @param {State[]} states
 * @param {Queue[]} queues
 * @param {Filter} filter
 */
export function tiles(states, queues, filter = {}) {
  /** @param {State} state */
  function tile(state) {
    const sum = queues.reduce((all, it) => all + Number(it.counts?.[state] ?? 0), 0);
    const href =
      state === "failed"
        ? filterLink(filter, "failures")
        : filterLink({ ...filter, states: [stateName(state)] });
    return h(
      "a",
      { class: `card tile ${state}`, href },
      h("span", {}, state),
      h("strong", {}, count(sum)),
    );
  }
  return h("div", { class: "tiles" }, states.map(tile));
}

/**
 * @param {Queue} queue
 * @param {(isDeleted?: boolean) => void} changed
 */
export function queueActions(queue, changed) {
  const { name, settings: { paused } = {} } = queue;
  async function togglePause() {
    await client.call("QueueService/UpdateQueue", {
      name,
      settings: { paused: !paused },
      updateMask: "paused",
    });
    changed();
  }
  function clear() {
    const filter = { queue: name, states: ["STATE_WAITING", "STATE_QUEUED"] };
    return forMatching("Cancel", filter, changed, "Running tasks carry on.");
  }
  return [
    may("admin") && [
      button(paused ? "Resume" : "Pause", togglePause),
      button("Limits", () => editQueue(queue, changed)),
    ],
    may("submit") && button("Clear", clear),
  ];
}
