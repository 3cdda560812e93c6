// The small pieces that every page is made of.

import { is } from "../lib/client.js";
import { h, svg } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { dateTime, relative } from "../lib/time.js";
import { button, explain } from "./act.js";

/** @import { Content } from "../lib/types.js" */

const ICONS = {
  queues: "M4 6h16M4 12h11M4 18h6",
  tasks: "M4 7l2 2 3-4M13 7h7M4 17l2 2 3-4M13 17h7",
  failures: "M12 3a9 9 0 100 18 9 9 0 000-18M9 9l6 6M15 9l-6 6",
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
    const advice = may("submit") && ["It may ", h("a", { href: "#/submit" }, "submit tasks"), "."];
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
  const classes = columns.map((column) => `col-${column.toLowerCase().replaceAll(" ", "-")}`);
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

/**
 * Names beside their values, leaving out those with none.
 * @param {Content[][]} pairs
 */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
