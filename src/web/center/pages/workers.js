// The workers that are connected, and how busy each is.

import { allPages } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { aside, chips, empty, heading, table, when } from "../parts/basics.js";

/** @import { Page, Worker } from "../lib/types.js" */

/** @param {Page} page */
export function workersPage(page) {
  poll(page, async () => {
    const pages = await allPages("WorkerService/ListWorkers", page.signal);
    const rows = pages.flatMap((it) => it.workers ?? []).map(row);
    const advice = [
      "Tasks wait until one connects. Start one with ",
      h("code", {}, "taskyard worker --config FILE"),
      ".",
    ];
    patch(
      page.root,
      heading("Workers", plural(rows.length, "worker")),
      rows.length
        ? table("Workers", ["Worker", "Kinds", "Queues", "Slots", "Last seen"], rows)
        : empty("workers", "No workers", advice),
    );
    return 1000;
  });
}

/**
 * @param {Worker} worker
 * @param {number} position Its key, since names need not be unique.
 */
function row({ name, kinds = [], queues, slots = 0, running = 0, lastSeenTime }, position) {
  const cells = [
    h("span", { class: "name" }, name ?? "Unnamed"),
    chips(kinds),
    queues ? chips(queues) : "All",
    h(
      "div",
      { class: "progress running" },
      h("progress", { max: slots, value: running, "aria-label": "Slots in use" }),
      aside(`${count(running)} of ${count(slots)} in use`),
    ),
    when(lastSeenTime),
  ];
  return { key: String(position), cells };
}
