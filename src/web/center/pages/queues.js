// Every queue's counts and limits, and why one that does not move is stuck.

import { allPages, call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural, rounded, span } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { STATES, tasksLink, waitOf } from "../lib/task.js";
import { forMatching } from "../parts/actions.js";
import { aside, badge, button, card, empty, heading, table } from "../parts/basics.js";
import { describeLimits, editQueue } from "../parts/limits.js";
import { chart, currentRate, record } from "../parts/throughput.js";

/** @import { Content, Page, Queue, State } from "../lib/types.js" */

/** A queue whose oldest task has waited this many seconds is asked why. */
const SLOW = 2;
/** How many queues are asked at each refresh. */
const ASKED = 8;

/** @param {Queue} queue */
const age = (queue) => parseFloat(queue.oldestQueuedAge ?? "0");

/** @param {Page} page */
export function queuesPage(page) {
  const refresh = poll(page, async () => {
    const pages = await allPages("QueueService/ListQueues", page.signal);
    const queues = pages.flatMap((it) => it.queues ?? []);
    record(queues);
    const reasons = await whySlow(queues, page.signal);
    const columns = [
      "Queue",
      "Waiting",
      "Queued",
      "Running",
      "Succeeded",
      "Failed",
      "Cancelled",
      "Actions",
    ];
    const rows = queues.map((queue) => row(queue, reasons.get(queue.name), refresh));
    patch(
      page.root,
      heading(
        "Queues",
        plural(queues.length, "queue"),
        button("New queue", () => editQueue(undefined, refresh)),
      ),
      totals(queues),
      card("Throughput", chart()),
      rows.length
        ? table("Queues", columns, rows)
        : empty("queues", "No queues", "None of this token's queues exists yet."),
    );
    return 1000;
  });
}

/**
 * @param {Queue[]} queues
 * @param {AbortSignal} signal
 */
async function whySlow(queues, signal) {
  const slowest = queues.filter((queue) => age(queue) >= SLOW).sort((a, b) => age(b) - age(a));
  const reasons = slowest.slice(0, ASKED).map(async ({ name }) => {
    const filter = { queue: name, states: ["STATE_QUEUED"] };
    const { tasks } = await call("TaskService/List", { filter, pageSize: 1 }, signal);
    return /** @type {const} */ ([name, tasks && waitOf(tasks[0])?.reason]);
  });
  return new Map(await Promise.all(reasons));
}

/** @param {Queue[]} queues */
function totals(queues) {
  /** @type {(label: string, value: string, state: State) => Node} */
  const tile = (label, value, state) =>
    h(
      "a",
      { class: `card tile ${state}`, href: tasksLink({ state }) },
      h("span", {}, label),
      h("strong", {}, value),
    );
  /** @param {State} state */
  const sum = (state) =>
    count(queues.reduce((all, it) => all + Number(it.counts?.[state] ?? 0), 0));
  return h(
    "div",
    { class: "tiles" },
    tile("Queued", sum("queued"), "queued"),
    tile("Running", sum("running"), "running"),
    tile("Finished per second", rounded(currentRate()), "succeeded"),
    tile("Failed", sum("failed"), "failed"),
  );
}

/**
 * @param {Queue} queue
 * @param {string | undefined} reason
 * @param {() => void} refresh
 */
function row(queue, reason, refresh) {
  const { name, counts = {} } = queue;
  const paused = queue.settings?.paused ?? false;
  async function togglePause() {
    await call("QueueService/UpdateQueue", {
      name,
      settings: { paused: !paused },
      updateMask: "paused",
    });
    refresh();
  }
  function clear() {
    const filter = { queue: name, states: ["STATE_WAITING", "STATE_QUEUED"] };
    const consequence = `This cancels the waiting and queued tasks of ${name}, and their children in any queue. Running ones carry on.`;
    return forMatching("Cancel", filter, refresh, consequence);
  }

  /** @type {Content[]} */
  const cells = [
    [
      h("a", { class: "name", href: tasksLink({ queue: name }) }, name),
      paused && badge("paused", "waiting"),
      aside(describeLimits(queue)),
      reason &&
        h(
          "div",
          { class: "aside warning" },
          `Oldest has waited ${span(Math.round(age(queue)))} · newest: ${reason}`,
        ),
    ],
    ...STATES.map((state) =>
      h(
        "a",
        {
          class: counts[state] ? `count ${state}` : "count zero",
          href: tasksLink({ queue: name, state }),
        },
        count(counts[state]),
      ),
    ),
    h(
      "div",
      { class: "actions" },
      button(paused ? "Resume" : "Pause", togglePause),
      button("Limits", () => editQueue(queue, refresh)),
      button("Clear", clear),
    ),
  ];
  return { key: name, cells };
}
