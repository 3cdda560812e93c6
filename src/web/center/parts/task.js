// A task's state, progress, content and files, as the operator's and the end user's pages show them.

import { h } from "../lib/dom.js";
import { bytes, count, indented } from "../lib/format.js";
import { client } from "../lib/session.js";
import { stateOf } from "../lib/task.js";
import { elapsed, span } from "../lib/time.js";
import { button, explain } from "./act.js";
import { aside, badge, icon } from "./basics.js";

/** @import { File, Payload, Task } from "../lib/types.js" */

/** @param {Task} task */
export function stateBadge(task) {
  const state = stateOf(task);
  return task.cancelTime && state === "running" ? badge("stopping", "cancelled") : badge(state);
}

/**
 * How long it took, or has been running. A task between two attempts has neither.
 * @param {Task} task
 */
export function runTime({ state, startTime, endTime }) {
  const isOnTheClock = endTime || state === "STATE_RUNNING";
  return startTime && isOnTheClock && span(elapsed(startTime, endTime));
}

/**
 * A bar with its figures, or nothing for a task that has not reported and does not run.
 * @param {Task} task
 */
export function progress(task) {
  const state = stateOf(task);
  const { done = "0", total, message } = task.progress ?? {};
  if (!task.progress && state !== "running") return undefined;

  const percent = total && Math.min(100, Number((BigInt(done) * 100n) / BigInt(total)));
  const atRest = state === "succeeded" ? 100 : 0;
  const value = total || state === "running" ? percent : atRest;
  const figures = total ? `${count(done)} of ${count(total)}` : done !== "0" && count(done);
  return h(
    "div",
    { class: `progress ${state}` },
    h("progress", { max: 100, value, "aria-label": "Progress" }),
    h("span", { class: "percent" }, total && `${percent}%`),
    aside([figures, message].filter(Boolean).join(" · ")),
  );
}

/**
 * @param {string} href
 * @param {string} name
 */
const save = (href, name) => h("a", { href, download: name }).click();

/** @type {WeakMap<Payload, string>} */
const shown = new WeakMap();

/**
 * A payload or a result: text as it is, JSON indented, and anything else to download.
 * @param {Payload} payload
 */
export function content(payload) {
  const { text, data } = payload;
  if (data) {
    const binary = atob(data);
    return button([icon("download"), `Binary data, ${bytes(String(binary.length))}`], () => {
      const href = URL.createObjectURL(
        new Blob([Uint8Array.from(binary, (it) => it.charCodeAt(0))]),
      );
      save(href, "data.bin");
      URL.revokeObjectURL(href);
    });
  }
  if (!text) return h("p", { class: "muted" }, "Empty");
  if (!shown.has(payload)) shown.set(payload, indented(text));
  return h("pre", { tabindex: 0 }, shown.get(payload));
}

/**
 * @param {Task} task
 * @param {File} file
 */
async function download(task, file) {
  try {
    save((await client.downloadUrl(task, file)).href, file.name);
  } catch (cause) {
    throw new Error(`${file.name} could not be downloaded. ${explain(cause)}`, { cause });
  }
}

/** @param {Task} task */
export const files = (task) =>
  task.files &&
  h(
    "ul",
    { class: "files" },
    task.files.map((file) =>
      h(
        "li",
        {},
        button(
          [
            icon("download"),
            h("bdi", {}, file.name),
            h("span", { class: "muted" }, bytes(file.size)),
          ],
          () => download(task, file),
        ),
      ),
    ),
  );
