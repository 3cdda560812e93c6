// The form that narrows a list of tasks. Its fields are the parameters in the page's address.

import { allPages } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { readLabels } from "../lib/format.js";
import { STATES, stateName } from "../lib/task.js";
import { field, grid, suggestions } from "./forms.js";

/** @import { Filter } from "../lib/types.js" */

/** The queues and kinds that exist, for the fields whose `list` is "queues" or "kinds". */
export const knownNames = () => [
  suggestions(
    "queues",
    allPages("QueueService/ListQueues").then((pages) =>
      pages.flatMap((it) => it.queues ?? []).map((queue) => queue.name),
    ),
  ),
  suggestions(
    "kinds",
    allPages("WorkerService/ListWorkers").then((pages) =>
      pages.flatMap((it) => it.workers ?? []).flatMap((worker) => worker.kinds ?? []),
    ),
  ),
];

/**
 * @param {URLSearchParams} params
 * @returns {Filter}
 */
export function toFilter(params) {
  /** @param {string} name */
  const given = (name) => params.get(name) ?? undefined;
  /** @param {string} name */
  const time = (name) => (params.has(name) ? new Date(given(name) ?? "").toISOString() : undefined);
  return {
    queue: given("queue"),
    kind: given("kind"),
    key: given("key"),
    parentId: given("parent"),
    states: params.getAll("state").map(stateName),
    labels: readLabels(given("labels") ?? ""),
    createdAfter: time("after"),
    createdBefore: time("before"),
  };
}

/**
 * @param {URLSearchParams} params
 * @param {(params: URLSearchParams) => void} changed
 */
export function filterForm(params, changed) {
  /** @type {(label: string, name: string, attributes?: Record<string, string>) => Node} */
  const input = (label, name, attributes) =>
    field(label, name, { value: params.get(name) ?? "", placeholder: "any", ...attributes });
  const states = STATES.map((state) =>
    h(
      "label",
      { class: `toggle ${state}` },
      h("input", {
        type: "checkbox",
        name: "state",
        value: state,
        checked: params.getAll("state").includes(state),
      }),
      state,
    ),
  );

  const form = h(
    "form",
    { class: "card padded filter", role: "search" },
    h("div", { class: "toggles", role: "group", "aria-label": "State" }, states),
    grid(
      input("Queue", "queue", { list: "queues" }),
      input("Kind", "kind", { list: "kinds" }),
      input("Key", "key"),
      input("Labels", "labels", { placeholder: "user=42, plan=pro" }),
    ),
    h(
      "details",
      { open: ["parent", "after", "before"].some((name) => params.has(name)) },
      h("summary", {}, "More filters"),
      grid(
        input("Parent", "parent"),
        input("Created after", "after", { type: "datetime-local" }),
        input("Created before", "before", { type: "datetime-local" }),
      ),
    ),
    knownNames(),
  );
  form.onchange = () => {
    const filled = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    changed(new URLSearchParams(filled.filter(([, value]) => value)));
  };
  return form;
}
