// Every queue's counts and limits, and why one that does not move is stuck.

import { h, patch } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { count, plural } from "../lib/format.js";
import { poll, readAll } from "../lib/live.js";
import { may } from "../lib/session.js";
import { STATES, queueLink, stateName } from "../lib/task.js";
import { button } from "../parts/act.js";
import { aside, badge, empty, heading, table } from "../parts/basics.js";
import { historyCard } from "../parts/history.js";
import { describeLimits, editQueue } from "../parts/limits.js";
import { queueActions, tiles, waitReasons } from "../parts/queue.js";

/** @import { Content, Page, Queue } from "../lib/types.js" */

const COLUMNS = [
  "Queue",
  "Waiting",
  "Queued",
  "Running",
  "Succeeded",
  "Failed",
  "Cancelled",
  "Actions",
];

/** @param {Page} page */
export function queuesPage(page) {
  const [top, list] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  page.root.append(top, historyCard(page, {}), list);
  const askWhy = waitReasons(page);
  const refresh = poll(page, async () => {
    const queues = (await readAll(page, "QueueService/ListQueues")).flatMap(
      (it) => it.queues ?? [],
    );
    const why = await askWhy(queues);
    const create = may("admin") && button("New queue", () => editQueue(undefined, refresh));
    patch(
      top,
      heading("Queues", plural(queues.length, "queue"), create),
      tiles(["waiting", "queued", "running", "failed"], queues),
    );
    const rows = queues.map((queue) => row(queue, why(queue), refresh));
    patch(
      list,
      rows.length
        ? table("Queues", COLUMNS, rows)
        : empty("queues", "No queues", "None of this token's queues exists yet."),
    );
    return 1000;
  });
}

/**
 * @param {Queue} queue
 * @param {Content} why
 * @param {() => void} refresh
 */
function row(queue, why, refresh) {
  const { name, counts = {} } = queue;
  /** @type {Content[]} */
  const cells = [
    [
      h("a", { class: "name", href: queueLink(name) }, name),
      queue.settings?.paused && badge("paused", "waiting"),
      aside(describeLimits(queue)),
      why,
    ],
    ...STATES.map((state) => {
      const href = filterLink({ queue: name, states: [stateName(state)] });
      return h(
        "a",
        { class: counts[state] ? `count ${state}` : "count zero", href },
        count(counts[state]),
      );
    }),
    h("div", { class: "actions" }, queueActions(queue, refresh)),
  ];
  return { key: name, cells };
}
