// One task: why it waits, its progress, graph, attempts, log, result and files.

import { isFinal } from "../lib/client.js";
import { h, patch, svg } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { count } from "../lib/format.js";
import { poll, pollGently, read, watch } from "../lib/live.js";
import { may } from "../lib/session.js";
import {
  STATES,
  failureOf,
  queueLink,
  stateName,
  stateOf,
  taskLink,
  titleOf,
  waitOf,
} from "../lib/task.js";
import { dateTime, elapsed, span, writeDuration } from "../lib/time.js";
import { button } from "../parts/act.js";
import { pendingActions, taskActions } from "../parts/actions.js";
import { aside, card, facts, heading, when } from "../parts/basics.js";
import { graphCard } from "../parts/graph.js";
import { logCard } from "../parts/log.js";
import { shareTask } from "../parts/share.js";
import { content, files, progress, runTime, stateBadge } from "../parts/task.js";

/** @import { Attempt, Content, Counts, Filter, Page, Task } from "../lib/types.js" */

/** @param {Page} page */
export function taskPage(page) {
  const id = page.params.get("id") ?? "";
  const [top, main, side] = [0, 1, 2].map(() => h("div", { class: "stack" }));
  const [log, graph] = [logCard(page, id), graphCard(id)];
  const columns = h(
    "div",
    { class: "columns" },
    h("div", { class: "stack" }, main, log.element),
    side,
  );
  page.root.append(top, graph.element, columns);

  /** @type {Task | undefined} */
  let task;
  /** Only Get brings the payload, which a Release, a Retry or a later submit may have replaced. */
  let lacksPayload = true;
  /** @param {string} verb */
  function changed(verb) {
    if (verb !== "Delete") rewatch();
    else if (!page.signal.aborted) location.hash = "#/tasks";
  }

  /** @param {Task} latest */
  function draw(latest) {
    // Another task has its id now.
    if (task && task.createTime !== latest.createTime) return location.reload();
    if (BigInt(latest.revision ?? 0) < BigInt(task?.revision ?? 0)) return;
    if (task && latest.revision !== task.revision && stateOf(task) !== "running") {
      lacksPayload = true;
      refresh();
    }
    if (task && latest.state !== task.state) redrawGraph();
    task = { ...latest, spec: { payload: task?.spec?.payload, ...latest.spec } };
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
        pendingActions(task, changed),
        may("submit") && !task.children && again,
        button("Share", () => shareTask(id), { "data-key": "Share" }),
      ),
      notice(task),
    );
    const bar = progress(task);
    patch(
      main,
      task.children ? card("Children", children(id, task.children)) : bar && card("Progress", bar),
      task.files && card("Files", files(task)),
      Boolean(task.result?.text || task.result?.data) && card("Result", content(task.result ?? {})),
      task.attempts &&
        card(
          "Attempts",
          h("ol", { class: "timeline" }, task.attempts.map((it) => attempt(it, latest)).reverse()),
        ),
    );
    patch(
      side,
      card("Details", details(task)),
      task.spec?.payload && card("Payload", content(task.spec.payload)),
    );
    log.update(task);
  }

  let [rewatch, redrawGraph] = [() => {}, () => {}];
  const refresh = poll(page, async () => {
    const isFirst = !task;
    // Why a task is queued changes without a revision, so the watch does not tell.
    if (!task || lacksPayload || stateOf(task) === "queued") {
      const latest = (await read(page, "TaskService/Get", { id })).task;
      lacksPayload = false;
      if (task?.spec) task.spec.payload = latest.spec?.payload;
      draw(latest);
    } else if (!isFinal(task)) draw(task);
    if (isFirst) {
      rewatch = watch(page, id, draw);
      redrawGraph = pollGently(page, 1000, async () => {
        const { tasks = [], partial = false } = await read(page, "TaskService/GetGraph", { id });
        graph.update(tasks, partial);
      });
    }
    return 1000;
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
 * @param {string} parentId
 * @param {Counts} counts
 */
function children(parentId, counts) {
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
          { class: state, href: filterLink({ parentId, states: [stateName(state)] }) },
          `${count(counts[state])} ${state}`,
        ),
      ),
      h("a", { href: filterLink({ parentId }) }, `All ${count(total)}`),
    ),
  ];
}

/**
 * @param {Attempt} attempt
 * @param {Task} task
 */
function attempt({ number, worker, startTime, endTime, failure }, task) {
  const gaveResult = stateOf(task) === "succeeded" && number === task.attempts?.at(-1)?.number;
  const harmless = /CANCELLED|SNOOZED|INTERRUPTED/.test(failure?.reason ?? "");
  const [tone, outcome] = failure
    ? [harmless ? "cancelled" : "failed", failureOf(failure)]
    : endTime
      ? ["succeeded", task.spawns && !gaveResult ? "Spawned children" : "Succeeded"]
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
  /** @type {(text: string | undefined, filter: Filter) => Content} */
  const filterBy = (text, filter) => text && h("a", { href: filterLink(filter) }, text);
  /** @param {string} [id] */
  const link = (id) => id && h("a", { href: taskLink(id) }, id);
  /** @param {string} [time] */
  const at = (time) => time && dateTime(time);
  const pairs = Object.entries(labels).map(([name, value]) =>
    filterBy(`${name}=${value}`, { labels: { [name]: value } }),
  );
  /** @type {Record<string, Content>} */
  const rows = {
    Kind: filterBy(kind, { kind }),
    Queue: queue && h("a", { href: queueLink(queue) }, queue),
    Key: filterBy(key, { key }),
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
    Due: at(task.nextRunTime),
    Expires: at(task.expireTime),
    Started: at(task.startTime),
    Ended: at(task.endTime),
    "Ran for": runTime(task),
  };
  return facts(Object.entries(rows));
}
