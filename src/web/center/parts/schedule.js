// The dialog that makes or edits a schedule.

import { h } from "../lib/dom.js";
import { readIds } from "../lib/format.js";
import { client } from "../lib/session.js";
import { dateTime } from "../lib/time.js";
import { button, toast } from "./act.js";
import { knownNames } from "./filter.js";
import { checkbox, dialog, field, grid, payloadField, suggestions } from "./forms.js";
import { mustBeNew } from "./limits.js";

/** @import { Schedule, TaskSpec } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */
/** @import { Values } from "./forms.js" */

/**
 * One step's fields. What they do not show of the step is kept.
 * @param {TaskSpec} step
 * @param {(element: HTMLElement) => void} remove
 */
function stepFields(step, remove) {
  const payload = payloadField("payload", step.payload, 3);
  /** @type {HTMLElement} */
  const element = h(
    "fieldset",
    { class: "card padded" },
    grid(
      field("Kind", "kind", { required: true, list: "kinds", value: step.kind }),
      field("Queue", "queue", { list: "queues", value: step.queue, placeholder: "the kind's" }),
      field("Step name", "id", { value: step.id, placeholder: "optional" }),
      field("After steps", "dependsOn", {
        value: step.dependsOn?.join(", "),
        placeholder: "names",
      }),
      payload.type,
    ),
    payload.text,
    h(
      "div",
      { class: "actions" },
      button("Remove step", () => remove(element)),
    ),
  );
  const controls = [...element.querySelectorAll("[name]")].map((it) => ({
    it,
    name: it.getAttribute("name"),
  }));
  let path = "";
  return {
    element,
    /**
     * Names its fields as the request does, so that a refusal finds the right one.
     * @param {number} place
     */
    moveTo(place) {
      path = `tasks[${place}].`;
      for (const { it, name } of controls) it.setAttribute("name", path + name);
    },
    /** @param {Values} values */
    read: (values) => ({
      ...step,
      ...Object.fromEntries(["kind", "queue", "id"].map((name) => [name, values(path + name)])),
      dependsOn: values(`${path}dependsOn`, readIds),
      payload: payload.read(),
    }),
  };
}

/**
 * @param {Scope} scope
 * @param {Schedule | undefined} schedule
 * @param {() => void} changed
 */
export function editSchedule(scope, schedule, changed) {
  const list = h("div", { class: "stack" });
  /** @type {ReturnType<typeof stepFields>[]} */
  let steps = [];
  /** @param {typeof steps} wanted */
  function arrange(wanted) {
    (steps = wanted).forEach((step, place) => step.moveTo(place));
    list.replaceChildren(...steps.map((step) => step.element));
  }
  /** @param {TaskSpec} step */
  const add = (step) =>
    arrange([
      ...steps,
      stepFields(step, (gone) => arrange(steps.filter((it) => it.element !== gone))),
    ]);
  (schedule?.tasks ?? [{}]).forEach(add);

  const zone = schedule ? schedule.timeZone : Intl.DateTimeFormat().resolvedOptions().timeZone;
  const fields = [
    schedule?.declared &&
      h(
        "p",
        { class: "warning" },
        "The configuration file declares this schedule. A change here holds until the same setting changes there.",
      ),
    !schedule && field("Name", "name", { required: true }),
    grid(
      field(
        "Cron",
        "cron",
        { required: true, value: schedule?.cron, placeholder: "30 2 * * *" },
        "Minute, hour, day, month and weekday, or such as @daily.",
      ),
      field("Time zone", "timeZone", { value: zone, list: "zones", placeholder: "UTC" }),
    ),
    checkbox("Fire even while the last run is unfinished", "allowOverlap", schedule?.allowOverlap),
    checkbox("Make up nothing after downtime", "skipMissed", schedule?.skipMissed),
    h("h3", {}, "Steps"),
    list,
    h(
      "div",
      {},
      button("Add step", () => add({})),
    ),
    suggestions("zones", Promise.resolve(Intl.supportedValuesOf("timeZone"))),
    knownNames(scope),
  ];
  dialog(schedule ? `Edit ${schedule.name}` : "New schedule", fields, {
    label: schedule ? "Save" : "Create",
    async run(values) {
      const name = schedule?.name ?? values("name");
      if (!steps.length) throw new Error("A schedule needs at least one step.");
      // With `paused` unset, a pause stays as it is.
      const wanted = {
        name,
        cron: values("cron"),
        timeZone: values("timeZone"),
        allowOverlap: Boolean(values("allowOverlap")),
        skipMissed: Boolean(values("skipMissed")),
        tasks: steps.map((step) => step.read(values)),
      };
      if (!schedule) await mustBeNew(client.call("ScheduleService/GetSchedule", { name }));
      const saved = (await client.call("ScheduleService/PutSchedule", { schedule: wanted }))
        .schedule;
      const next =
        saved.nextTimes &&
        ` It next runs ${dateTime(saved.nextTimes[0], saved.timeZone ?? "UTC")}.`;
      toast(`Saved ${name}.${next ?? ""}`);
      changed();
    },
  });
}
