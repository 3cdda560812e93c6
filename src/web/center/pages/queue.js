// One queue: its counts, its history by kind, and its keys.

import { h, patch } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { count } from "../lib/format.js";
import { poll, pollGently, read } from "../lib/live.js";
import { client, may } from "../lib/session.js";
import { STATES } from "../lib/task.js";
import { button } from "../parts/act.js";
import { aside, badge, heading, table } from "../parts/basics.js";
import { describeTiming, historyCard } from "../parts/history.js";
import { describeKey, describeLimits, editKey } from "../parts/limits.js";
import { queueActions, tiles, waitReasons } from "../parts/queue.js";

/** @import { History, Key, Page } from "../lib/types.js" */

const BUSIEST = 20;
/** How many keys are looked through, by name, for those with settings. */
const LISTED = 1000;

/** @param {Page} page */
export function queuePage(page) {
  const name = page.params.get("name") ?? "";
  document.title = `${name} · Taskyard`;
  const [top, keys] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  page.root.append(
    top,
    historyCard(page, { queue: name }, (history) => kinds(name, history)),
    keys,
  );

  const askWhy = waitReasons(page);
  /** @param {boolean} [isDeleted] */
  const changed = (isDeleted) => (isDeleted ? void (location.hash = "#/queues") : refresh());
  const refresh = poll(page, async () => {
    const { queue } = await read(page, "QueueService/GetQueue", { name });
    const why = await askWhy([queue]);
    patch(
      top,
      heading(
        [name, queue.settings?.paused && badge("paused", "waiting")],
        describeLimits(queue),
        h("a", { class: "button", href: filterLink({ queue: name }) }, "Tasks"),
        queueActions(queue, changed),
      ),
      tiles(STATES, [queue], { queue: name }),
      why(queue),
    );
    return 1000;
  });

  const refreshKeys = pollGently(page, 2000, async () => {
    const [busiest, named] = await Promise.all([
      read(page, "QueueService/ListKeys", { queue: name, pageSize: BUSIEST, busiestFirst: true }),
      read(page, "QueueService/ListKeys", { queue: name, pageSize: LISTED }),
    ]);
    const isBusiest = new Set(busiest.keys?.map(({ key }) => key));
    const configured = named.keys?.filter(
      (it) => !isBusiest.has(it.key) && Object.keys(it.settings ?? {}).length,
    );
    const rows = [...(busiest.keys ?? []), ...(configured ?? [])].map((key) =>
      row(name, key, refreshKeys),
    );
    const others = named.nextPageToken
      ? `those with settings among the first ${count(LISTED)}`
      : "those with settings";
    patch(
      keys,
      h(
        "div",
        { class: "toolbar" },
        h(
          "div",
          {},
          h("h2", {}, "Keys"),
          aside(
            rows.length
              ? `The busiest, and then ${others}`
              : "None has settings, or queued or running tasks",
          ),
        ),
        may("admin") && button("Set a key's limits", () => editKey(name, undefined, refreshKeys)),
      ),
      rows.length > 0 && table("Keys", ["Key", "Queued", "Running", "Actions"], rows),
    );
  });
}

/**
 * @param {string} queue
 * @param {History} history
 */
function kinds(queue, history) {
  const rows = history.kinds?.map(({ kind = "", activity: { finished = {}, wait, run } }) => ({
    key: kind,
    cells: [
      kind ? h("a", { class: "name", href: filterLink({ queue, kind }) }, kind) : "Other kinds",
      count(finished.succeeded),
      finished.failed
        ? h(
            "a",
            {
              class: "count failed",
              href: filterLink({ queue, kind: kind || undefined }, "failures"),
            },
            count(finished.failed),
          )
        : "0",
      count(finished.cancelled),
      describeTiming(wait),
      describeTiming(run),
    ],
  }));
  return (
    rows &&
    table("Kinds", ["Kind", "Succeeded", "Failed", "Cancelled", "Mean wait", "Mean run"], rows)
  );
}

/**
 * @param {string} queue
 * @param {Key} entry
 * @param {() => void} refresh
 */
function row(queue, entry, refresh) {
  const { key, counts, settings: { paused } = {} } = entry;
  async function togglePause() {
    const settings = paused ? {} : { paused: true };
    await client.call("QueueService/UpdateKey", { queue, key, settings, updateMask: "paused" });
    refresh();
  }
  const actions = [
    button(paused ? "Resume" : "Pause", togglePause),
    button("Limits", () => editKey(queue, entry, refresh)),
  ];
  const cells = [
    [
      h("a", { class: "name", href: filterLink({ queue, key }) }, key),
      paused && badge("paused", "waiting"),
      aside(describeKey(entry)),
    ],
    count(counts?.queued),
    count(counts?.running),
    may("admin") && h("div", { class: "actions" }, actions),
  ];
  return { key, cells };
}
