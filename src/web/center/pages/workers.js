// The workers that are connected and how busy each is, and the nodes that serve them.

import { h, patch } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { poll, read, readAll } from "../lib/live.js";
import { session } from "../lib/session.js";
import { aside, badge, chips, empty, heading, table, when } from "../parts/basics.js";

/** @import { Member, Page, Worker } from "../lib/types.js" */

/** @param {Page} page */
export function workersPage(page) {
  poll(page, async () => {
    const { nodes = [] } = session.caller.allQueues
      ? await read(page, "NodeService/ListNodes", {})
      : {};
    const rows = (await readAll(page, "WorkerService/ListWorkers"))
      .flatMap((it) => it.workers ?? [])
      .map(row);
    const advice = [
      "Tasks wait until one connects. Start one with ",
      h("code", {}, "taskyard worker --config FILE"),
      ".",
    ];
    patch(
      page.root,
      heading("Workers", [
        plural(rows.length, "worker"),
        nodes.length > 0 && ` and ${plural(nodes.length, "node")}`,
      ]),
      rows.length
        ? table("Workers", ["Worker", "Kinds", "Queues", "Slots", "Last seen"], rows)
        : empty("workers", "No workers", advice),
      nodes.length > 0 &&
        table("Nodes", ["Node", "Address", "Version", "Started"], nodes.map(nodeRow)),
    );
    return 1000;
  });
}

/**
 * @param {Member} node
 * @param {number} position
 */
function nodeRow({ name, address, leader, version, startTime }, position) {
  const role = leader ? badge("leader", "succeeded") : badge("follower", "cancelled");
  return {
    key: String(position),
    cells: [[h("span", { class: "name" }, name), role], address, version, when(startTime)],
  };
}

/**
 * @param {Worker} worker
 * @param {number} position Its key, since names need not be unique.
 */
function row(worker, position) {
  const { name, kinds = [], queues, slots = 0, running = 0, lastSeenTime } = worker;
  const cells = [
    [
      h("span", { class: "name" }, name ?? "Unnamed"),
      worker.disconnected
        ? [badge("disconnected", "failed"), aside("Unless it is back soon, its attempts are lost.")]
        : worker.draining && [badge("draining", "waiting"), aside("It takes no more tasks.")],
    ],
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
