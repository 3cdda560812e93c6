// Schedules, with their status, last outcome and next runs.

import { allPages, call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { dateTime, plural } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { taskLink, tasksLink } from "../lib/task.js";
import { aside, badge, button, chips, empty, heading, table, when } from "../parts/basics.js";
import { confirm } from "../parts/forms.js";

/** @import { Page, Schedule } from "../lib/types.js" */

/**
 * The statuses in which a schedule does not fire, though nobody paused it.
 * @type {Record<string, string>}
 */
const TROUBLES = {
  SCHEDULE_STATUS_BLOCKED: "blocked",
  SCHEDULE_STATUS_UNDECLARED: "undeclared",
};

/** @param {Schedule} schedule */
function lastRun({ lastFireTime, lastTaskId, lastOutcome }) {
  const time = when(lastFireTime);
  const outcome = lastOutcome?.replace("STATE_", "").toLowerCase();
  return [
    time && lastTaskId ? h("a", { href: taskLink(lastTaskId) }, time) : (time ?? "Never"),
    outcome && aside("Last outcome ", badge(outcome)),
  ];
}

/** @param {Page} page */
export function schedulesPage(page) {
  const refresh = poll(page, async () => {
    const pages = await allPages("ScheduleService/ListSchedules", page.signal);
    const rows = pages.flatMap((it) => it.schedules ?? []).map((it) => row(it, refresh));
    const advice = [
      "Add a ",
      h("code", {}, "[schedules.NAME]"),
      " section to the configuration, or use ",
      h("code", {}, "taskyard schedule put"),
      ".",
    ];
    patch(
      page.root,
      heading("Schedules", plural(rows.length, "schedule")),
      rows.length
        ? table("Schedules", ["Schedule", "Steps", "Last run", "Next runs", "Actions"], rows)
        : empty("schedules", "Nothing is scheduled", advice),
    );
    return 2000;
  });
}

/**
 * @param {Schedule} schedule
 * @param {() => void} refresh
 */
function row(schedule, refresh) {
  const { name, cron, timeZone, tasks = [], paused, nextTimes = [], statusMessage } = schedule;
  const trouble = TROUBLES[schedule.status ?? ""];
  async function trigger() {
    location.hash = taskLink((await call("ScheduleService/TriggerSchedule", { name })).taskId);
  }
  async function togglePause() {
    // Put replaces the whole schedule, so start from its latest form.
    const latest = (await call("ScheduleService/GetSchedule", { name })).schedule;
    await call("ScheduleService/PutSchedule", { schedule: { ...latest, paused: !paused } });
    refresh();
  }
  const remove = () =>
    confirm(
      `Delete ${name}?`,
      "It fires no more. Its earlier runs are kept.",
      "Delete schedule",
      async () => {
        await call("ScheduleService/DeleteSchedule", { name });
        refresh();
      },
    );

  const runs = tasksLink({ kind: "group", labels: `schedule=${name}` });
  const cells = [
    [
      h("a", { class: "name", href: runs }, name),
      paused && badge("paused", "waiting"),
      trouble && badge(trouble, "failed"),
      aside(h("code", {}, cron), ` · ${timeZone ?? "UTC"}`),
      statusMessage && h("p", { class: "error" }, statusMessage),
    ],
    chips(tasks.map((step) => step.id ?? step.kind ?? "")),
    lastRun(schedule),
    paused
      ? "None while paused"
      : trouble === "undeclared"
        ? "None until it is declared again"
        : [when(nextTimes[0]), nextTimes.slice(0, 3).map((time) => aside(dateTime(time)))],
    h(
      "div",
      { class: "actions" },
      button("Run now", trigger),
      button(paused ? "Resume" : "Pause", togglePause),
      button("Delete", remove),
    ),
  ];
  return { key: name, cells };
}
