// Schedules, with their next runs.

import { allPages, call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { dateTime, plural } from "../lib/format.js";
import { poll } from "../lib/live.js";
import { taskLink, tasksLink } from "../lib/task.js";
import { aside, badge, button, chips, empty, heading, table, when } from "../parts/basics.js";
import { confirm } from "../parts/forms.js";

/** @import { Page, Schedule } from "../lib/types.js" */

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
function row({ name, cron, timeZone, tasks = [], paused, nextTimes = [], lastFireTime }, refresh) {
  async function trigger() {
    location.hash = taskLink((await call("ScheduleService/TriggerSchedule", { name })).taskId);
  }
  async function togglePause() {
    // Put replaces the whole schedule, so start from its latest form.
    const { schedule } = await call("ScheduleService/GetSchedule", { name });
    await call("ScheduleService/PutSchedule", { schedule: { ...schedule, paused: !paused } });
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
      aside(h("code", {}, cron), ` · ${timeZone ?? "UTC"}`),
    ],
    chips(tasks.map((step) => step.id ?? step.kind ?? "")),
    when(lastFireTime) ?? "Never",
    paused
      ? "None while paused"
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
