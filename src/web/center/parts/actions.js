// Release, cancel, retry, delete and share: for one task, or for all that match a filter.

import { base, call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, plural } from "../lib/format.js";
import { isFinal, stateOf, titleOf } from "../lib/task.js";
import { button, toast } from "./basics.js";
import { confirm, dialog, labelled, select } from "./forms.js";

/** @import { Filter, Task } from "../lib/types.js" */
/** @typedef {"Release" | "Cancel" | "Retry" | "Delete"} Verb */

const CONSEQUENCES = {
  Cancel: "Whatever is running is stopped, and children are cancelled too.",
  Retry: "Failed and cancelled tasks run again, with whatever failed because of them.",
  Delete: "Results, logs, files and children are removed for good.",
};
const DONE = { Cancel: "Cancelled", Retry: "Retrying", Delete: "Deleted" };

/**
 * The buttons that fit a task's state.
 * @param {Task} task
 * @param {(verb: Verb) => void} changed
 */
export function taskActions(task, changed) {
  /** @param {Verb} verb */
  async function run(verb) {
    await call(`TaskService/${verb}`, { id: task.id });
    changed(verb);
  }
  /** @param {Verb} verb */
  function action(verb) {
    const careful = verb === "Cancel" || verb === "Delete";
    const ask = () =>
      careful
        ? confirm(`${verb} “${titleOf(task)}”?`, CONSEQUENCES[verb], `${verb} task`, () =>
            run(verb),
          )
        : run(verb);
    return button(verb, ask, { "data-key": verb });
  }
  const unsuccessful =
    stateOf(task) !== "succeeded" || task.children?.failed || task.children?.cancelled;
  return [
    task.waitReason === "WAIT_REASON_HELD" && action("Release"),
    isFinal(task) && Boolean(unsuccessful) && action("Retry"),
    action(isFinal(task) ? "Delete" : "Cancel"),
  ];
}

/**
 * Narrows a filter to spare the tasks that are submitted from now on. Unset if it has no tasks.
 * @param {Filter} filter
 */
async function upToNow(filter) {
  const { tasks } = await call("TaskService/List", { filter, pageSize: 1 });
  if (!tasks) return undefined;
  // The bound leaves its own time out, and the server rounds it up to the next microsecond.
  const [seconds, fraction = ""] = tasks[0].createTime.slice(0, -1).split(".");
  return { ...filter, createdBefore: `${seconds}.${fraction.padEnd(6, "0")}001Z` };
}

/**
 * Counts the tasks that `verb` would change, and asks before changing them.
 * @param {keyof typeof DONE} verb
 * @param {Filter} wanted
 * @param {() => void} changed
 * @param {string} consequence
 */
export async function forMatching(verb, wanted, changed, consequence = CONSEQUENCES[verb]) {
  const page = location.hash;
  const filter = await upToNow(wanted);
  const { count } = filter ? await call(`TaskService/${verb}`, { filter, dryRun: true }) : {};
  if (location.hash !== page) return;
  if (!count) return toast(`There is nothing to ${verb.toLowerCase()}.`);
  const label = `${verb} ${plural(count, "task")}`;
  confirm(`${label}?`, consequence, label, async () => {
    const reply = await call(`TaskService/${verb}`, { filter });
    toast(`${DONE[verb]} ${plural(reply.count, "task")}.`);
    changed();
  });
}

/**
 * Makes a link for an end user.
 * @param {{ id: string } | { filter: Filter }} target
 */
export function share(target) {
  const lifetimes = {
    "3600s": "An hour",
    "86400s": "A day",
    "604800s": "A week",
    "2592000s": "30 days",
  };
  const sees =
    "id" in target
      ? "this task's title, progress, times, result and files"
      : "the titles, progress, times and files of matching tasks in every state, later ones too";
  const about = `Whoever has the link sees ${sees}, and can change nothing.`;
  dialog("Share", [h("p", {}, about), labelled("Valid for", select("ttl", lifetimes))], {
    label: "Make link",
    async run(values) {
      const { path, expireTime } = await call("TaskService/Share", {
        ...target,
        ttl: values("ttl"),
      });
      const link = h("input", { readonly: true, value: new URL(`.${path}`, base).href });
      dialog("Your link", labelled("Link", link, `Expires ${dateTime(expireTime)}`), {
        label: "Copy",
        async run() {
          link.select();
          // Browsers offer the clipboard only over HTTPS and on loopback.
          if (!isSecureContext) throw new Error("The link is selected; copy it with the keyboard.");
          await navigator.clipboard.writeText(link.value);
          toast("Link copied.");
        },
      });
    },
  });
}
