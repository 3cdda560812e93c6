// Schedules, with their status, last outcomes and next runs.

import { h, patch } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { plural } from "../lib/format.js";
import { poll, read, readAll } from "../lib/live.js";
import { client, may } from "../lib/session.js";
import { stateOf, taskLink } from "../lib/task.js";
import { dateTime, now } from "../lib/time.js";
import { button, explain, stillHere, toast } from "../parts/act.js";
import { aside, badge, chips, empty, heading, table, when } from "../parts/basics.js";
import { confirm } from "../parts/forms.js";
import { editSchedule } from "../parts/schedule.js";

/** @import { Page, Schedule, Task } from "../lib/types.js" */

/** How many runs of each schedule are shown, and for how many schedules they are read at once. */
const [RUNS, ASKED] = [8, 24];
const COLUMNS = ["Schedule", "Steps", "Last runs", "Next runs", "Actions"];

/**
 * The statuses in which a schedule does not fire, though nobody paused it.
 * @type {Record<string, string>}
 */
const TROUBLES = { SCHEDULE_STATUS_BLOCKED: "blocked", SCHEDULE_STATUS_UNDECLARED: "undeclared" };

/** @type {Map<string, string>} The due time of each Run now that got no answer. It fires only once. */
const unanswered = new Map();

/** @param {string} name */
const runsOf = (name) => ({ kind: "group", labels: { schedule: name } });

/** @param {Page} page */
export function schedulesPage(page) {
  /** @type {Map<string, Task[]>} With the one that was read longest ago first. */
  const runs = new Map();
  /** @param {string} name */
  async function readRuns(name) {
    const { tasks = [] } = await read(page, "TaskService/List", {
      filter: runsOf(name),
      pageSize: RUNS,
    });
    runs.delete(name);
    runs.set(name, tasks.filter((task) => !task.spec?.labels?.step).reverse());
  }
  const refresh = poll(page, async () => {
    const schedules = (await readAll(page, "ScheduleService/ListSchedules")).flatMap(
      (it) => it.schedules ?? [],
    );
    const fired = new Set(schedules.filter((it) => it.lastTaskId).map((it) => it.name));
    const inTurn = [...[...fired].filter((name) => !runs.has(name)), ...runs.keys()];
    await Promise.all(
      inTurn
        .filter((name) => fired.has(name))
        .slice(0, ASKED)
        .map(readRuns),
    );
    const rows = schedules.map((it) => row(page, it, runs.get(it.name), refresh));
    const create =
      may("admin") && button("New schedule", () => editSchedule(page, undefined, refresh));
    const advice = [
      "A ",
      h("code", {}, "[schedules.NAME]"),
      " section of the configuration declares one.",
    ];
    patch(
      page.root,
      heading("Schedules", plural(rows.length, "schedule"), create),
      rows.length
        ? table("Schedules", COLUMNS, rows)
        : empty("schedules", "Nothing is scheduled", advice),
    );
    return 2000;
  });
}

/**
 * @param {Schedule} schedule
 * @param {Task[]} runs
 */
function lastRuns({ lastFireTime, lastTaskId, lastOutcome, timeZone = "UTC" }, runs = []) {
  const time = when(lastFireTime);
  const outcome = lastOutcome?.replace("STATE_", "").toLowerCase();
  const marks = runs.map((task) => {
    const title = `${dateTime(task.createTime, timeZone)}: ${stateOf(task)}`;
    return h("a", { class: stateOf(task), href: taskLink(task.id), title, "aria-label": title });
  });
  return [
    time && lastTaskId ? h("a", { href: taskLink(lastTaskId) }, time) : (time ?? "Never"),
    outcome && badge(outcome),
    marks.length > 0 && h("div", { class: "runs" }, marks),
  ];
}

/**
 * In the schedule's own zone, where they agree with its cron line.
 * @param {Schedule} schedule
 */
function nextRuns({ paused, status = "", nextTimes = [], timeZone = "UTC" }) {
  if (paused) return "None while paused";
  if (TROUBLES[status] === "undeclared") return "None until it is declared again";
  return [when(nextTimes[0]), nextTimes.slice(0, 3).map((time) => aside(dateTime(time, timeZone)))];
}

/**
 * @param {Page} page
 * @param {Schedule} schedule
 * @param {Task[] | undefined} runs
 * @param {() => void} refresh
 */
function row(page, schedule, runs, refresh) {
  const { name, cron, timeZone = "UTC", tasks = [], paused, statusMessage } = schedule;
  const trouble = TROUBLES[schedule.status ?? ""];
  async function trigger() {
    const [isHere, dueTime] = [stillHere(), unanswered.get(name) ?? new Date(now()).toISOString()];
    unanswered.set(name, dueTime);
    const { taskId } = await client.call("ScheduleService/TriggerSchedule", { name, dueTime });
    unanswered.delete(name);
    if (isHere()) location.hash = taskLink(taskId);
    else toast(`Started ${name}.`);
  }
  async function togglePause() {
    // Put replaces the whole schedule, so start from its latest form.
    const latest = (await client.call("ScheduleService/GetSchedule", { name })).schedule;
    await client.call("ScheduleService/PutSchedule", { schedule: { ...latest, paused: !paused } });
    refresh();
  }
  const remove = () =>
    confirm(
      `Delete ${name}?`,
      "It fires no more. Its earlier runs are kept.",
      "Delete schedule",
      async () => {
        await client.call("ScheduleService/DeleteSchedule", { name });
        refresh();
      },
    );
  const actions = [
    button("Run now", trigger),
    button(paused ? "Resume" : "Pause", togglePause),
    button("Edit", () => editSchedule(page, schedule, refresh)),
    !schedule.declared && button("Delete", remove),
  ];
  const cells = [
    [
      h("a", { class: "name", href: filterLink(runsOf(name)) }, name),
      paused && badge("paused", "waiting"),
      trouble && badge(trouble, "failed"),
      aside(h("code", {}, cron), ` · ${timeZone}`, schedule.declared && " · from the file"),
      statusMessage && h("p", { class: "error" }, explain(statusMessage)),
    ],
    chips(tasks.map((step) => step.id ?? step.kind ?? "")),
    lastRuns(schedule, runs),
    nextRuns(schedule),
    may("admin") && h("div", { class: "actions" }, actions),
  ];
  return { key: name, cells };
}
