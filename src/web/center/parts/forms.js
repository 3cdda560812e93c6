// Fields, forms and dialogs.

import { h } from "../lib/dom.js";
import { button, explain } from "./basics.js";

/** @import { Content } from "../lib/types.js" */
/** @typedef {(name: string) => string} Values Gives a field's text, without outer spaces. */

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Content} [hint]
 */
export const labelled = (label, control, hint) =>
  h(
    "div",
    { class: "field" },
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint),
  );

/**
 * @param {string} label
 * @param {string} name
 * @param {import("../lib/dom.js").Attributes} attributes
 * @param {Content} [hint]
 */
export const field = (label, name, attributes = {}, hint) =>
  labelled(
    label,
    h("input", {
      name,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      ...attributes,
    }),
    hint,
  );

/**
 * @param {string} name
 * @param {Record<string, string>} labels By value.
 * @param {string} [chosen]
 */
export const select = (name, labels, chosen) =>
  h(
    "select",
    { name },
    Object.entries(labels).map(([value, label]) =>
      h("option", { value, selected: value === chosen }, label),
    ),
  );

/**
 * @param {string} label
 * @param {string} name
 * @param {boolean} [checked]
 */
export const checkbox = (label, name, checked) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);

/** @param {Content[]} fields */
export const grid = (...fields) => h("div", { class: "grid" }, fields);

/**
 * Suggestions for the fields whose `list` is `id`. Without them the fields work all the same.
 * @param {string} id
 * @param {Promise<string[]>} names
 */
export function suggestions(id, names) {
  const list = h("datalist", { id });
  names.then(
    (all) => list.append(...[...new Set(all)].map((value) => h("option", { value }))),
    () => {},
  );
  return list;
}

/**
 * @param {HTMLFormElement} element
 * @returns {Values}
 */
export function valuesOf(element) {
  const data = new FormData(element);
  return (name) => String(data.get(name) ?? "").trim();
}

/**
 * A form that is sent once at a time, and shows a failure beside what was typed.
 * @param {Content} fields
 * @param {{ label: string, danger?: boolean, run: (values: Values) => unknown }} action
 * @param {Content} [otherButtons]
 */
export function form(fields, { label, danger, run }, otherButtons) {
  const error = h("p", { class: "error", role: "alert" });
  const send = h("button", { class: danger ? "primary danger" : "primary" }, label);
  const element = h("form", {}, fields, error, h("div", { class: "actions" }, otherButtons, send));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaDisabled) return;
    [send.ariaDisabled, error.textContent] = ["true", ""];
    try {
      await run(valuesOf(element));
    } catch (failure) {
      error.textContent = explain(failure);
    }
    send.ariaDisabled = null;
  };
  return element;
}

/**
 * A form over the page, which closes once its action has succeeded.
 * @param {string} title
 * @param {Content} fields
 * @param {Parameters<typeof form>[1]} action
 */
export function dialog(title, fields, action) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  /** @param {Values} values */
  async function run(values) {
    await action.run(values);
    element.close();
  }
  const back = button("Back", () => element.close());
  element.append(h("h2", {}, title), form(fields, { ...action, run }, back));
  document.body.appendChild(element).showModal();
  return element;
}

/**
 * Asks before doing something that cannot be undone.
 * @param {string} question
 * @param {string} consequence
 * @param {string} label
 * @param {() => unknown} run
 */
export const confirm = (question, consequence, label, run) =>
  dialog(question, h("p", {}, consequence), { label, danger: true, run });
