// Tasks that match a filter, a page at a time.
//
// It asks for its page again and again. That costs the same at 100,000 tasks a second as at none,
// where a watch would send every change to every task.

import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { poll, within } from "../lib/live.js";
import { failureOf, isFinal, stateName, stateOf, taskLink, titleOf, waitOf } from "../lib/task.js";
import { forMatching, share, taskActions } from "../parts/actions.js";
import { aside, button, empty, explain, heading, table, when } from "../parts/basics.js";
import { filterForm, toFilter } from "../parts/filter.js";
import { progress, runTime, stateBadge } from "../parts/task.js";

/** @import { Filter, Page, Task } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

const PAGE_SIZE = 25;
/** Rows keep their places for this many milliseconds after a pointer or a key has been on them. */
const HOLD = 2500;

/** @param {Page} page */
export function tasksPage(page) {
  const results = h("div", { class: "stack" });
  /** @param {unknown} error */
  const fail = (error) => {
    listing.end();
    patch(results, empty("alert", "These tasks cannot be listed", explain(error)));
  };
  let listing = within({ ...page, fail });

  /** @param {URLSearchParams} params */
  function show(params) {
    history.replaceState(null, "", params.size ? `#/tasks?${params}` : "#/tasks");
    listing.end();
    // At once, since the buttons there act on the old filter.
    results.replaceChildren();
    listing = within({ ...page, fail });
    try {
      list(listing, results, toFilter(params), params.size > 0);
    } catch (error) {
      fail(error);
    }
  }
  page.root.append(
    heading("Tasks", "Newest first", finder()),
    filterForm(page.params, show),
    results,
  );
  show(page.params);
}

function finder() {
  const id = h("input", {
    placeholder: "Go to a task by id",
    "aria-label": "Task id",
    required: true,
  });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    location.hash = taskLink(id.value.trim());
  }
  return h("form", { onsubmit }, id);
}

/**
 * @param {Scope} scope
 * @param {HTMLElement} root
 * @param {Filter} filter
 * @param {boolean} filtered
 */
function list(scope, root, filter, filtered) {
  /** The tokens of the pages up to this one. */
  const tokens = [""];
  /** @type {Task[]} */
  let shown = [];
  /** @type {string | undefined} The token of the page after those. */
  let next;
  let heldUntil = 0;
  root.onpointermove = root.onkeydown = () => void (heldUntil = Date.now() + HOLD);
  function changed() {
    shown = [];
    refresh();
  }

  const refresh = poll(scope, async () => {
    const pageToken = tokens.at(-1);
    const reply = await call(
      "TaskService/List",
      { filter, pageSize: PAGE_SIZE, pageToken },
      scope.signal,
    );
    if (pageToken !== tokens.at(-1)) return 0;
    const { tasks = [], nextPageToken } = reply;
    const held = shown.length > 0 && Date.now() < heldUntil;
    shown = held ? shown.map((old) => tasks.find(({ id }) => id === old.id) ?? old) : tasks;
    if (!held) next = nextPageToken;

    const columns = ["Task", "State", "Progress", "Created", "Ran for", "Actions"];
    patch(
      root,
      shown.length
        ? [
            bulkActions(filter, filtered, changed),
            table(
              "Tasks",
              columns,
              shown.map((task) => row(task, changed)),
            ),
          ]
        : nothing(filtered),
      (next || tokens.length > 1) && pager(tokens, next, changed),
    );
    return shown.some((task) => stateOf(task) === "running") ? 400 : 1000;
  });
}

/**
 * @param {string[]} tokens
 * @param {string | undefined} next
 * @param {() => void} changed
 */
function pager(tokens, next, changed) {
  const number = tokens.length;
  /** @param {number} step */
  function turn(step) {
    if (tokens.length !== number) return;
    if (step > 0) tokens.push(next ?? "");
    else tokens.pop();
    changed();
  }
  return h(
    "nav",
    { class: "actions", "aria-label": "Pages" },
    button("Newer", () => turn(-1), { disabled: number === 1 }),
    button("Older", () => turn(1), { disabled: !next }),
    h("span", { class: "muted" }, `Page ${number}`),
  );
}

/** @param {boolean} filtered */
const nothing = (filtered) =>
  filtered
    ? empty("tasks", "No task matches", h("a", { href: "#/tasks" }, "Clear the filters"))
    : empty(
        "tasks",
        "No tasks yet",
        [h("a", { href: "#/submit" }, "Submit one here"), ", or from a terminal:"],
        h("code", {}, `taskyard submit sleep '{"seconds": 10}'`),
      );

/**
 * @param {Filter} filter
 * @param {boolean} filtered
 * @param {() => void} changed
 */
function bulkActions(filter, filtered, changed) {
  /** @type {(verb: "Cancel" | "Retry" | "Delete", ...states: string[]) => Node} */
  const action = (verb, ...states) => {
    // The server refuses an empty filter, so "all" names the states that the verb applies to.
    const target = filtered ? filter : { states: states.map(stateName) };
    return button(`${verb} ${filtered ? "matching" : "all"}`, () =>
      forMatching(verb, target, changed),
    );
  };
  const shareable = filter.key || filter.parentId || Object.keys(filter.labels ?? {}).length > 0;
  return h(
    "div",
    { class: "actions" },
    action("Cancel", "waiting", "queued", "running"),
    action("Retry", "failed", "cancelled"),
    action("Delete", "succeeded", "failed", "cancelled"),
    shareable && button("Share matching", () => share({ filter: { ...filter, states: [] } })),
  );
}

/**
 * @param {Task} task
 * @param {() => void} changed
 */
function row(task, changed) {
  const { kind, queue, key } = task.spec ?? {};
  const title = titleOf(task);
  const failure = stateOf(task) === "failed" && task.failure;
  const note = failure
    ? failure.message || failureOf(failure)
    : !isFinal(task) && !task.children && waitOf(task)?.reason;
  const cells = [
    [
      h("a", { class: "name", href: taskLink(task.id) }, title),
      aside([kind !== title && kind, queue, key, task.id].filter(Boolean).join(" · ")),
    ],
    stateBadge(task),
    note ? aside(note) : progress(task),
    when(task.createTime),
    runTime(task),
    h("div", { class: "actions" }, taskActions(task, changed)),
  ];
  return { key: task.id, cells };
}
