// The one way to run what a person asks for: once for each intent, and with its failure shown.

import { h } from "../lib/dom.js";
import { session } from "../lib/session.js";

/** @import { Content } from "../lib/types.js" */

const toasts = h("div", { class: "toasts", role: "status" });
const offline = h(
  "div",
  { class: "offline", role: "status", hidden: true },
  "Connection lost. Reconnecting…",
);
session.addEventListener("connection", () => (offline.hidden = session.isOnline));

/** Where short messages and the lost-connection notice appear. */
export const notices = h("div", {}, offline, toasts);

/** @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * @param {string} text
 * @param {boolean} bad
 */
export function toast(text, bad = false) {
  const message = toasts.appendChild(h("p", { class: bad ? "toast bad" : "toast" }, text));
  setTimeout(() => message.remove(), bad ? 9000 : 4000);
}

// By a double click's second half, something else may be under the pointer: the next row's button,
// Resume in place of Pause, or a dialog. So that half is dropped, as are the repeats of a held key.
let beganOnButton = false;
addEventListener(
  "click",
  (event) => {
    if (event.detail <= 1) {
      beganOnButton = event.target instanceof Element && event.target.closest("button") !== null;
    } else if (beganOnButton) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) {
    event.preventDefault();
  }
});

/**
 * Runs a control's action, unless its last is still under way.
 * @param {Element} control
 * @param {() => unknown} action
 * @param {(error: unknown) => void} report
 */
export async function act(control, action, report = (error) => toast(explain(error), true)) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (error) {
    report(error);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/**
 * @param {Content} label
 * @param {() => unknown} action
 * @param {import("../lib/dom.js").Attributes} attributes
 */
export function button(label, action, attributes = {}) {
  /** @param {Event} event */
  const onclick = (event) => act(/** @type {Element} */ (event.currentTarget), action);
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * Gives a check of whether the visitor is still where they are now, for an action that ends late.
 */
export function stillHere() {
  const [page, address] = [document.querySelector("main"), location.hash];
  return () => Boolean(page?.isConnected) && location.hash === address;
}
