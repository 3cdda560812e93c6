// One task: why it waits, its progress, graph, attempts, log, result and files.

import { call } from "../lib/api.js";
import { h, patch, svg } from "../lib/dom.js";
import { count, dateTime, elapsed, span, writeDuration } from "../lib/format.js";
import { poll, watch } from "../lib/live.js";
import {
  STATES,
  failureOf,
  isFinal,
  stateOf,
  taskLink,
  tasksLink,
  titleOf,
  waitOf,
} from "../lib/task.js";
import { share, taskActions } from "../parts/actions.js";
import { aside, button, card, heading, when } from "../parts/basics.js";
import { graph, neighbours } from "../parts/graph.js";
import { logCard } from "../parts/log.js";
import { content, files, progress, runTime, stateBadge } from "../parts/task.js";

/** @import { Attempt, Content, Counts, Page, Task } from "../lib/types.js" */

/** @param {Page} page */
export function taskPage(page) {
  const id = page.params.get("id") ?? "";
  const [top, main, side] = [h("div"), h("div", { class: "stack" }), h("div", { class: "stack" })];
  const log = logCard(page, id);
  page.root.append(
    top,
    h("div", { class: "columns" }, h("div", { class: "stack" }, main, log.element), side),
  );

  /** @type {Task | undefined} */
  let task;
  /** @type {Map<string, Task>} */
  let around = new Map();
  /** A Retry may have replaced the payload. */
  let wasRetried = false;
  /** @param {string} verb */
  function changed(verb) {
    if (verb === "Delete") location.hash = "#/tasks";
    else rewatch();
  }

  /** @param {Task} latest */
  function draw(latest) {
    const same = task?.createTime === latest.createTime;
    // Another task has its id now.
    if (task && !same) return location.reload();
    if (same && BigInt(latest.revision ?? 0) < BigInt(task?.revision ?? 0)) return;
    if (task && isFinal(task) && latest.revision !== task.revision) {
      // It was retried, so what had finished may be running again.
      around.clear();
      wasRetried = true;
      log.reopen();
      refresh();
    }
    // Only Get brings the payload.
    task = { ...latest, spec: { ...task?.spec, ...latest.spec } };
    document.title = `${titleOf(task)} · Taskyard`;
    const again = h(
      "a",
      { class: "button", href: `#/submit?${new URLSearchParams({ like: id })}` },
      "Duplicate",
    );
    patch(
      top,
      heading(
        [h("bdi", {}, titleOf(task)), stateBadge(task)],
        h("code", {}, id),
        taskActions(task, changed),
        !task.children && again,
        button("Share", () => share({ id })),
      ),
    );
    const bar = progress(task);
    patch(
      main,
      notice(task),
      task.children ? card("Children", children(id, task.children)) : bar && card("Progress", bar),
      task.files && card("Files", files(task)),
      Boolean(task.result?.text || task.result?.data) && card("Result", content(task.result ?? {})),
      around.size > 1 && card("Graph", graph([...around.set(id, task).values()], id)),
      task.attempts &&
        card("Attempts", h("ol", { class: "timeline" }, task.attempts.map(attempt).reverse())),
    );
    patch(
      side,
      card("Details", details(task)),
      task.spec?.payload && card("Payload", content(task.spec.payload)),
    );
    log.update(task);
  }

  let rewatch = () => {};
  const refresh = poll(page, async () => {
    const first = !task;
    // Why a task is queued changes without a revision, so the watch does not tell.
    if (!task || wasRetried || stateOf(task) === "queued") {
      const latest = (await call("TaskService/Get", { id }, page.signal)).task;
      wasRetried = false;
      if (task && task.createTime === latest.createTime) task.spec = latest.spec;
      draw(latest);
    }
    if (first) rewatch = watch(page, id, draw);
    if (task) around = await neighbours(task, around, page.signal);
    if (task) draw(task);
    return [...around.values()].every(isFinal) ? 10_000 : 1000;
  });
}

/** @param {Task} task */
function notice(task) {
  /** @type {(title: string, text: Content) => Node} */
  const box = (title, text) =>
    h(
      "section",
      { class: `notice ${stateOf(task)}`, "data-key": "notice" },
      h("strong", {}, title),
      text,
    );
  const wait = waitOf(task);
  if (wait) return box(wait.reason, h("p", {}, wait.advice));
  const { failure } = task;
  return (
    failure &&
    box(failureOf(failure), failure.message && h("pre", { tabindex: 0 }, failure.message))
  );
}

/**
 * @param {string} parent
 * @param {Counts} counts
 */
function children(parent, counts) {
  const states = [...STATES.slice(3), ...STATES.slice(0, 3).reverse()].filter(
    (state) => counts[state],
  );
  const total = states.reduce((sum, state) => sum + Number(counts[state]), 0);
  let x = 0;
  const parts = states.map((state) => {
    const width = (Number(counts[state]) * 100) / total;
    x += width;
    return svg("rect", {
      class: state,
      x: `${x - width}%`,
      width: `${width}%`,
      height: "100%",
      "data-key": state,
    });
  });
  return [
    svg("svg", { class: "shares", "aria-hidden": "true" }, parts),
    h(
      "div",
      { class: "legend" },
      states.map((state) =>
        h(
          "a",
          { class: state, href: tasksLink({ parent, state }) },
          `${count(counts[state])} ${state}`,
        ),
      ),
      h("a", { href: tasksLink({ parent }) }, `All ${count(total)}`),
    ),
  ];
}

/** @param {Attempt} attempt */
function attempt({ number, worker, startTime, endTime, failure }) {
  const harmless = /CANCELLED|SNOOZED|INTERRUPTED/.test(failure?.reason ?? "");
  const [tone, outcome] = failure
    ? [harmless ? "cancelled" : "failed", failureOf(failure)]
    : endTime
      ? ["succeeded", "Succeeded"]
      : ["running", "Running"];
  return h(
    "li",
    { class: tone, "data-key": number },
    h("strong", {}, `Attempt ${number}: ${outcome}`),
    aside(when(startTime), ` · ${span(elapsed(startTime, endTime))}`, worker && ` · ${worker}`),
    failure?.message && h("pre", { tabindex: 0 }, failure.message),
  );
}

/** @param {Task} task */
function details(task) {
  const {
    kind,
    queue,
    key,
    priority,
    labels = {},
    timeout,
    retry,
    parentId,
    dependsOn = [],
    onFinish,
  } = task.spec ?? {};
  /** @type {(name: string, value?: string) => Content} */
  const filterBy = (name, value) => value && h("a", { href: tasksLink({ [name]: value }) }, value);
  /** @param {string} [id] */
  const link = (id) => id && h("a", { href: taskLink(id) }, id);
  /** @param {string} [time] */
  const at = (time) => time && dateTime(time);
  const pairs = Object.entries(labels).map(([name, value]) =>
    filterBy("labels", `${name}=${value}`),
  );
  /** @type {Record<string, Content>} */
  const rows = {
    Kind: filterBy("kind", kind),
    Queue: filterBy("queue", queue),
    Key: filterBy("key", key),
    "Unique key": task.spec?.unique?.key,
    Labels: pairs.length > 0 && pairs,
    Priority: priority?.toString(),
    Parent: link(parentId),
    "Depends on": dependsOn.length > 0 && dependsOn.map(link),
    "On finish": onFinish,
    Timeout: parseFloat(timeout ?? "0") > 0 && writeDuration(timeout),
    "Max attempts": retry?.maxAttempts?.toString(),
    Spawns: task.spawns?.toString(),
    Created: at(task.createTime),
    Expires: at(task.expireTime),
    Started: at(task.startTime),
    Ended: at(task.endTime),
    "Ran for": runTime(task),
  };
  return h(
    "dl",
    {},
    Object.entries(rows).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
}
