// A task's state, progress, content and files, as the operator's and the end user's pages show them.

import { base, call, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, elapsed, indented, span } from "../lib/format.js";
import { stateOf } from "../lib/task.js";
import { aside, badge, button, icon } from "./basics.js";

/** @import { File, Payload, Task } from "../lib/types.js" */

/** @param {Task} task */
export function stateBadge(task) {
  const state = stateOf(task);
  return task.cancelTime && state === "running" ? badge("stopping", "cancelled") : badge(state);
}

/** @param {Task} task */
export const runTime = (task) => task.startTime && span(elapsed(task.startTime, task.endTime));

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
 * A browser's download sends no header, and only a share token may go in an address.
 * @param {Task} task
 * @param {File} file
 */
async function download(task, file) {
  const url = new URL(`.${file.downloadPath}`, base);
  let { token } = session;
  if (token && !token.startsWith("share.")) {
    ({ token } = await call("TaskService/Share", { id: task.id, ttl: "3600s" }));
  }
  if (token) url.searchParams.set("token", token);
  save(url.href, file.name);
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
