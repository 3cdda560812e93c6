// Release, update, cancel, retry and delete: for one task, or for all that match a filter.

import { isFinal } from "../lib/client.js";
import { h } from "../lib/dom.js";
import { describe } from "../lib/filter.js";
import { count, plural, readInteger } from "../lib/format.js";
import { client, identify, may } from "../lib/session.js";
import { stateName, stateOf, titleOf } from "../lib/task.js";
import { now } from "../lib/time.js";
import { button, stillHere, toast } from "./act.js";
import { facts } from "./basics.js";
import { FieldError, confirm, dialog, field, payloadField } from "./forms.js";

/** @import { Filter, Tally, Task } from "../lib/types.js" */
/** @typedef {keyof typeof VERBS} Verb */

const VERBS = {
  Cancel: {
    done: "Cancelled",
    states: ["waiting", "queued", "running"],
    consequence: "Whatever is running is stopped. Tasks that wait for these fail unstarted.",
    relatives: "children, in any queue",
    spared: "parents of running tasks",
  },
  Retry: {
    done: "Retrying",
    states: ["failed", "cancelled"],
    consequence: "They run again, with a fresh allowance of attempts.",
    relatives: "tasks that they need, or that failed because of them",
    spared: "tasks that cannot run again now",
  },
  Delete: {
    done: "Deleted",
    states: ["succeeded", "failed", "cancelled"],
    consequence: "Results, logs and files are removed for good.",
    relatives: "children, in any queue",
    spared: "still needed, or with children outside the filter",
  },
};

/** @param {Tally} tally */
const total = ({ count = "0", relatives = "0" }) =>
  plural(Number(count) + Number(relatives), "task");

/**
 * @param {Verb} verb
 * @param {Tally} tally
 */
const reach = (verb, { relatives, spared }) => [
  ["With them", relatives && `${count(relatives)} more: ${VERBS[verb].relatives}`],
  ["Left as they are", spared && `${count(spared)}: ${VERBS[verb].spared}`],
];

/**
 * The buttons that fit a task's state.
 * @param {Task} task
 * @param {(verb: string) => void} changed
 */
export function taskActions(task, changed) {
  const { id } = task;
  /** @param {Verb | "Release"} verb */
  async function run(verb) {
    /** @type {Tally} */
    const tally = await client.call(`TaskService/${verb}`, { id });
    if (verb !== "Release" && tally.relatives) toast(`${VERBS[verb].done} ${total(tally)}.`);
    changed(verb);
  }
  /** @param {Verb} verb */
  async function ask(verb) {
    const isHere = stillHere();
    const tally = await client.call(`TaskService/${verb}`, { id, dryRun: true });
    const text = [
      facts([["Task", id], ...reach(verb, tally)]),
      h("p", {}, VERBS[verb].consequence),
    ];
    const label = `${verb} ${tally.relatives ? total(tally) : "task"}`;
    if (isHere()) confirm(`${verb} “${titleOf(task)}”?`, text, label, () => run(verb));
  }
  const ending = isFinal(task) ? "Delete" : "Cancel";
  const unsuccessful =
    stateOf(task) !== "succeeded" || task.children?.failed || task.children?.cancelled;
  return (
    may("submit") && [
      task.waitReason === "WAIT_REASON_HELD" &&
        button("Release", () => run("Release"), { "data-key": "Release" }),
      isFinal(task) &&
        Boolean(unsuccessful) &&
        button("Retry", () => run("Retry"), { "data-key": "Retry" }),
      button(ending, () => ask(ending), { "data-key": ending }),
    ]
  );
}

/**
 * The further buttons of a task that has yet to run.
 * @param {Task} task
 * @param {(verb: string) => void} changed
 */
export function pendingActions(task, changed) {
  const { id, spec } = task;
  /** @param {object} changes */
  async function update(changes) {
    const { count } = await client.call("TaskService/Update", { id, ...changes });
    if (!count) toast("It has started or ended meanwhile, and is unchanged.", true);
    changed("Update");
  }
  function editPriority() {
    const hint = "Within a queue, higher starts first.";
    dialog(
      "Priority",
      field("Priority", "priority", { value: spec?.priority ?? 0, required: true }, hint),
      {
        label: "Save",
        run: (values) =>
          update({ priority: values("priority", (text) => readInteger(text, { signed: true })) }),
      },
    );
  }
  function release() {
    const fields = payloadField("payload", spec?.payload);
    dialog("Release with a payload", [fields.text, fields.type], {
      label: "Release",
      async run() {
        const payload = fields.read();
        if (!payload) throw new FieldError("payload", "It is empty.");
        await client.call("TaskService/Release", { id, payload });
        changed("Release");
      },
    });
  }
  // A second back, so that it has passed by the service's clock.
  const runNow = () => update({ runTime: new Date(now() - 1000).toISOString() });
  return (
    may("submit") &&
    ["waiting", "queued"].includes(stateOf(task)) && [
      task.waitReason === "WAIT_REASON_HELD" &&
        button("Release with payload", release, { "data-key": "payload" }),
      task.nextRunTime && button("Run now", runNow, { "data-key": "now" }),
      button("Priority", editPriority, { "data-key": "priority" }),
    ]
  );
}

/**
 * Counts all that `verb` would reach, and asks before doing it.
 * @param {Verb} verb
 * @param {Filter} wanted
 * @param {() => void} changed
 * @param {string} consequence
 */
export async function forMatching(verb, wanted, changed, consequence = VERBS[verb].consequence) {
  const isHere = stillHere();
  const conditions = describe(wanted);
  // What is submitted, or ends, while the question is open was not counted, and so is spared.
  const { time = "" } = await identify();
  /** @param {string} [bound] */
  const upToNow = (bound) => (bound && Date.parse(bound) < Date.parse(time) ? bound : time);
  const filter = {
    ...wanted,
    ...(!conditions.length && { states: VERBS[verb].states.map(stateName) }),
    ...(verb !== "Cancel" && { endedBefore: upToNow(wanted.endedBefore) }),
    createdBefore: upToNow(wanted.createdBefore),
  };
  const tally = await client.call(`TaskService/${verb}`, { filter, dryRun: true });
  if (!isHere()) return;
  if (!tally.count) {
    const why = tally.spared
      ? ` Left as they are: ${count(tally.spared)}, ${VERBS[verb].spared}.`
      : "";
    return toast(`There is nothing to ${verb.toLowerCase()}.${why}`);
  }
  const everything = [["Filter", `None: every task that is ${VERBS[verb].states.join(" or ")}`]];
  const text = [
    facts([
      ...(conditions.length ? conditions : everything),
      ["Matching", plural(tally.count, "task")],
      ...reach(verb, tally),
    ]),
    h("p", {}, consequence),
  ];
  confirm(`${verb} ${total(tally)}?`, text, `${verb} ${total(tally)}`, async () => {
    toast(`${VERBS[verb].done} ${total(await client.call(`TaskService/${verb}`, { filter }))}.`);
    changed();
  });
}
