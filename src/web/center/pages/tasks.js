// Tasks that match a filter, a page at a time.
//
// It asks for its page again and again. That costs the same at 100,000 tasks a second as at none,
// where a watch would send every change to every task.

import { is, isFinal } from "../lib/client.js";
import { h, patch } from "../lib/dom.js";
import { count, headline, plural } from "../lib/format.js";
import { poll, pollGently, read } from "../lib/live.js";
import { may } from "../lib/session.js";
import { failureOf, stateOf, taskLink, titleOf, waitOf } from "../lib/task.js";
import { button } from "../parts/act.js";
import { forMatching, taskActions } from "../parts/actions.js";
import { aside, empty, heading, table, when } from "../parts/basics.js";
import { filtered } from "../parts/filter.js";
import { shareMatching } from "../parts/share.js";
import { progress, runTime, stateBadge } from "../parts/task.js";

/** @import { Filter, Page, Task } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

const PAGE_SIZE = 25;
const COLUMNS = ["Task", "State", "Progress", "Created", "Ran for", "Actions"];
/** Rows keep their places for this many milliseconds after a pointer or a key has been on them. */
const HOLD = 2500;

/** @param {Page} page */
export function tasksPage(page) {
  const [total, bulk] = [
    h("p", { class: "muted", role: "status" }),
    h("div", { class: "actions" }),
  ];
  let changed = () => {};
  const layout = { path: "tasks", main: ["queue", "kind", "key", "labels"], hasStates: true };
  const { form, results, current } = filtered(page, layout, (scope, root, filter) => {
    total.textContent = "Counting…";
    const recount = pollGently(scope, 1000, async () => {
      const { total: found } = await read(scope, "TaskService/Summarize", { filter });
      const verb = found === "1" ? " matches" : " match";
      total.textContent = plural(found, "task") + (Object.keys(filter).length ? verb : "");
    });
    scope.signal.addEventListener("abort", () => (total.textContent = ""));
    const refresh = list(scope, root, filter, recount);
    changed = refresh;
  });
  // These stay where they are while a filter is typed, and read it when they are pressed.
  /** @param {"Cancel" | "Retry" | "Delete"} verb */
  const action = (verb) =>
    button(`${verb} matching`, () => forMatching(verb, current(), () => changed()));
  patch(
    bulk,
    may("submit") && [action("Cancel"), action("Retry"), action("Delete")],
    button("Share matching", () => shareMatching(current())),
  );
  page.root.append(
    heading("Tasks", "Newest first", finder()),
    form,
    h("div", { class: "toolbar" }, bulk, total),
    results,
  );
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
 * @param {() => void} recount
 * @returns {() => void} Shows the list afresh.
 */
function list(scope, root, filter, recount) {
  /** @type {string[]} Those of the pages after the first, up to this one. Back returns to them. */
  let tokens = history.state?.tokens ?? [];
  /** @type {Task[]} */
  let shown = [];
  /** @type {string | undefined} The token of the page after those. */
  let next;
  let heldUntil = 0;
  root.onpointermove = root.onkeydown = () => void (heldUntil = Date.now() + HOLD);
  function changed() {
    shown = [];
    refresh();
    recount();
  }
  /** @param {string[]} wanted */
  function turnTo(wanted) {
    history.replaceState({ ...history.state, tokens: (tokens = wanted) }, "");
    shown = [];
    refresh();
  }
  /**
   * Reads the task of a row that is kept in place though the listing no longer has it.
   * @param {Task} old
   */
  const lookUp = ({ id }) =>
    read(scope, "TaskService/Get", { id }).then(
      ({ task }) => [task],
      (error) => (is(error, "NOT_FOUND") ? [] : Promise.reject(error)),
    );

  const refresh = poll(scope, async () => {
    const asked = tokens;
    const request = { filter, pageSize: PAGE_SIZE, pageToken: asked.at(-1) };
    const { tasks = [], nextPageToken } = await read(scope, "TaskService/List", request);
    const held = Date.now() < heldUntil ? shown : [];
    const renewed = await Promise.all(
      held.map((old) => tasks.find(({ id }) => id === old.id) ?? lookUp(old)),
    );
    if (asked !== tokens) return 0;
    if (held.length && held === shown) shown = renewed.flat();
    else [shown, next] = [tasks, nextPageToken];

    const older = [...asked, next ?? ""];
    root.removeAttribute("aria-busy");
    patch(
      root,
      shown.length
        ? table(
            "Tasks",
            COLUMNS,
            shown.map((task) => row(task, changed)),
          )
        : nothing(filter),
      (next || asked.length > 0) &&
        h(
          "nav",
          { class: "actions", "aria-label": "Pages" },
          button("Newer", () => turnTo(asked.slice(0, -1)), { disabled: !asked.length }),
          button("Older", () => turnTo(older), { disabled: !next }),
          h("span", { class: "muted" }, `Page ${count(asked.length + 1)}`),
        ),
    );
    return shown.some((task) => stateOf(task) === "running") ? 400 : 1000;
  });
  return changed;
}

/** @param {Filter} filter */
const nothing = (filter) =>
  Object.keys(filter).length
    ? empty("tasks", "No task matches", h("a", { href: "#/tasks" }, "Clear the filters"))
    : empty(
        "tasks",
        "No tasks yet",
        may("submit") && [h("a", { href: "#/submit" }, "Submit one here"), ", or from a terminal:"],
        may("submit") && h("code", {}, `taskyard submit sleep '{"seconds": 10}'`),
      );

/**
 * @param {Task} task
 * @param {() => void} changed
 */
function row(task, changed) {
  const { kind, queue, key } = task.spec ?? {};
  const title = titleOf(task);
  const failure = stateOf(task) === "failed" && task.failure;
  const cause = failure && (headline(failure.message) || failureOf(failure));
  const wait = !isFinal(task) && !task.children && waitOf(task)?.reason;
  const cells = [
    [
      h("a", { class: "name", href: taskLink(task.id) }, title),
      aside([kind !== title && kind, queue, key, task.id].filter(Boolean).join(" · ")),
    ],
    stateBadge(task),
    cause
      ? h("div", { class: "aside cause", title: cause }, cause)
      : wait
        ? aside(wait)
        : progress(task),
    when(task.createTime),
    runTime(task),
    h("div", { class: "actions" }, taskActions(task, changed)),
  ];
  return { key: task.id, cells };
}
