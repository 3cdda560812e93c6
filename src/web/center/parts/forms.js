// Fields, forms and dialogs.

import { h } from "../lib/dom.js";
import { act, button, explain } from "./act.js";

/** @import { Content, Payload } from "../lib/types.js" */
/**
 * Gives a field's text without outer spaces, or what `read` makes of that. If `read` throws, the
 * form shows that field and the reason.
 * @typedef {<T = string>(name: string, read?: (text: string) => T) => T} Values
 */

const JSON_TYPE = "application/json";

/** What is wrong with one field. */
export class FieldError extends Error {
  /**
   * @param {string} field Its name in the form.
   * @param {string} problem
   */
  constructor(field, problem) {
    super(problem);
    this.field = field;
  }
}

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
  /** @type {(name: string, read?: (text: string) => any) => any} */
  const values = (name, read = (text) => text) => {
    try {
      return read(String(data.get(name) ?? "").trim());
    } catch (error) {
      throw new FieldError(name, explain(error));
    }
  };
  return values;
}

/**
 * The field that stands for a path in a request, such as `settings.key_rate.per`. It is named as the
 * path's end is in JSON, with its dots, or else as a part above that.
 * @param {HTMLFormElement} element
 * @param {string} path
 */
function fieldAt(element, path) {
  const parts = path.replace(/_(.)/g, (_, letter) => letter.toUpperCase()).split(".");
  const starts = parts.flatMap((_, start) =>
    parts.slice(start).map((_, cut) => parts.slice(start, parts.length - cut)),
  );
  const fields = starts.map((names) => element.elements.namedItem(names.join(".")));
  return fields.find((it) => it instanceof HTMLElement);
}

/** @param {HTMLElement} [control] */
const labelOf = (control) => control?.closest("label")?.querySelector("span")?.textContent;

/**
 * Puts a failure in the form's own words, and brings its field into view.
 * @param {HTMLFormElement} element
 * @param {unknown} failure
 */
function blame(element, failure) {
  const message = failure instanceof Error ? failure.message : "";
  const [, path = "", problem = ""] =
    failure instanceof FieldError
      ? ["", failure.field, message]
      : (/^([\w.[\]]+): (.*)/s.exec(message) ?? []);
  const control = fieldAt(element, path);
  if (!control) return explain(failure);
  reveal(control);
  control.setAttribute("aria-invalid", "true");
  control.focus();
  if (failure instanceof FieldError) return `${labelOf(control)}: ${problem}`;
  // Text in quotes is the person's own.
  const worded = problem.replace(
    /"[^"]*"|\b[a-z]+(?:_[a-z]+)+\b/g,
    (name) => labelOf(fieldAt(element, name)) ?? name,
  );
  return `${labelOf(control)}: ${worded}`;
}

/** @param {EventTarget | null} control */
function reveal(control) {
  if (control instanceof Element) control.closest("details")?.setAttribute("open", "");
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
  element.addEventListener("invalid", ({ target }) => reveal(target), { capture: true });
  function attempt() {
    error.textContent = "";
    element.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    return run(valuesOf(element));
  }
  element.onsubmit = (event) => {
    event.preventDefault();
    act(send, attempt, (failure) => (error.textContent = blame(element, failure)));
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
 * @param {Content} consequence
 * @param {string} label
 * @param {() => unknown} run
 */
export const confirm = (question, consequence, label, run) =>
  dialog(question, h("div", { class: "stack" }, consequence), { label, danger: true, run });

/**
 * A field for a payload.
 * @param {string} name
 * @param {Payload} [original] What it starts with.
 * @param {number} rows
 */
export function payloadField(name, original, rows = 7) {
  const text = h(
    "textarea",
    { name, rows, spellcheck: "false", placeholder: '{"seconds": 10}' },
    original?.text,
  );
  const type = original?.text ? (original.contentType ?? "") : JSON_TYPE;
  const types = { [type]: type || "None", [JSON_TYPE]: "JSON", "text/plain": "Text" };
  const [choice, untouched] = [select(`${name}Type`, types, type), text.value];
  const hint = original?.data && "It is binary, and is kept unless you type another.";
  return {
    text: labelled("Payload", text, hint),
    type: labelled("Payload type", choice),
    /** It is sent as typed, so that no number is rounded. */
    read() {
      // A text area changes line ends, so a payload that was not edited is sent as it came.
      if (text.value === untouched && choice.value === type) return original;
      try {
        if (text.value && choice.value === JSON_TYPE) JSON.parse(text.value);
      } catch (error) {
        const advice = "For plain text, change the payload type.";
        throw new FieldError(text.name, `The payload is not JSON: ${explain(error)}. ${advice}`);
      }
      return text.value ? { text: text.value, contentType: choice.value } : undefined;
    },
  };
}
