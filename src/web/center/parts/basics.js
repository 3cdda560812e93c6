// The small pieces that every page is made of.

import { is, session } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { dateTime, relative } from "../lib/format.js";

/** @import { Content } from "../lib/types.js" */

const ICONS = {
  queues: "M4 6h16M4 12h11M4 18h6",
  tasks: "M4 7l2 2 3-4M13 7h7M4 17l2 2 3-4M13 17h7",
  schedules: "M12 3a9 9 0 100 18 9 9 0 000-18M12 8v4l3 2",
  workers: "M4 5h16v6H4zM4 13h16v6H4zM7.5 8h.01M7.5 16h.01",
  submit: "M12 5v14M5 12h14",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  theme: "M12 3a9 9 0 109 9 7 7 0 01-9-9",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 017 0v3",
  alert: "M12 4L3 20h18zM12 10v4M12 17h.01",
};

/** @param {keyof typeof ICONS} name */
export const icon = (name) =>
  svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );

/** @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

const toasts = h("div", { class: "toasts", role: "status" });
const offline = h(
  "div",
  { class: "offline", role: "status", hidden: true },
  "Connection lost. Reconnecting…",
);
session.addEventListener("offline", () => (offline.hidden = false));
session.addEventListener("online", () => (offline.hidden = true));

/** Where short messages and the lost-connection notice appear. */
export const notices = h("div", {}, offline, toasts);

/**
 * @param {string} text
 * @param {boolean} bad
 */
export function toast(text, bad = false) {
  const message = toasts.appendChild(h("p", { class: bad ? "toast bad" : "toast" }, text));
  setTimeout(() => message.remove(), bad ? 9000 : 4000);
}

/**
 * A button that reports its action's failure.
 * @param {Content} label
 * @param {() => unknown} action
 * @param {import("../lib/dom.js").Attributes} attributes
 */
export function button(label, action, attributes = {}) {
  async function onclick() {
    try {
      await action();
    } catch (error) {
      toast(explain(error), true);
    }
  }
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * @param {Content} title
 * @param {Content} subtitle
 * @param {Content[]} actions
 */
export const heading = (title, subtitle, ...actions) =>
  h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, subtitle)),
    h("div", { class: "actions" }, actions),
  );

/**
 * @param {string} title
 * @param {Content[]} content
 */
export const card = (title, ...content) =>
  h(
    "section",
    { class: "card padded", "data-key": title, "aria-label": title },
    h("h2", {}, title),
    content,
  );

/**
 * What stands in for a list with nothing in it, or for a page that cannot be shown.
 * @param {keyof typeof ICONS} picture
 * @param {string} title
 * @param {Content[]} advice
 */
export const empty = (picture, title, ...advice) =>
  h(
    "div",
    { class: "card empty", "data-key": "empty" },
    icon(picture),
    h("h2", {}, title),
    advice.map((line) => h("p", {}, line)),
  );

/** @param {unknown} error */
export function problem(error) {
  if (is(error, "PERMISSION_DENIED")) {
    const submit = h("a", { href: "#/submit" }, "submit tasks");
    const advice = ["Sign in with another token, or see whether this one may ", submit, "."];
    return empty("lock", "This token may not see this page", explain(error), advice);
  }
  if (is(error, "NOT_FOUND")) {
    return empty(
      "alert",
      "Not found",
      explain(error),
      "It may have been deleted, or have expired.",
    );
  }
  return empty(
    "alert",
    "This cannot be shown",
    explain(error),
    button("Try again", () => location.reload()),
  );
}

/**
 * A table whose rows become cards on a narrow screen.
 * @param {string} name Also its class, in lower case.
 * @param {string[]} columns
 * @param {{ key: string, cells: Content[] }[]} rows
 */
export function table(name, columns, rows) {
  const classes = columns.map((column) => `col-${column.toLowerCase().replace(" ", "-")}`);
  /** @type {(content: Content, at: number) => Node} */
  const cell = (content, at) => h("td", { class: classes[at], "data-label": columns[at] }, content);
  return h(
    "div",
    { class: "card scrolls", "data-key": name },
    h(
      "table",
      { class: name.toLowerCase(), "aria-label": name },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          columns.map((text, at) => h("th", { class: classes[at] }, h("span", {}, text))),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", { "data-key": row.key }, row.cells.map(cell))),
      ),
    ),
  );
}

/**
 * @param {string} text
 * @param {string} tone A state, whose colour it takes.
 */
export const badge = (text, tone = text) => h("span", { class: `badge ${tone}` }, text);

/** @param {string[]} texts */
export const chips = (texts) =>
  h(
    "span",
    { class: "chips" },
    texts.map((text) => h("span", { class: "chip" }, text)),
  );

/** @param {Content[]} content */
export const aside = (...content) => h("div", { class: "aside" }, content);

/** @param {string} [time] */
export const when = (time) =>
  time && h("time", { datetime: time, title: dateTime(time) }, relative(time));
