// The form that narrows a list of tasks. Its fields are the parameters in the page's address.

import { h, patch } from "../lib/dom.js";
import { PARAMETERS, REASONS, readFilter } from "../lib/filter.js";
import { readAll, within } from "../lib/live.js";
import { may } from "../lib/session.js";
import { STATES } from "../lib/task.js";
import { isZoneless, now, readTime, writeTime } from "../lib/time.js";
import { explain } from "./act.js";
import { empty } from "./basics.js";
import { field, grid, labelled, select, suggestions } from "./forms.js";

/** @import { Filter, Page } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

/** @type {Record<string, Record<string, string>>} */
const ATTRIBUTES = {
  queue: { list: "queues" },
  kind: { list: "kinds" },
  labels: { placeholder: "user=42, a=b" },
};

/**
 * The queues and kinds that exist, for the fields whose `list` is "queues" or "kinds".
 * @param {Scope} scope
 */
export function knownNames(scope) {
  if (!may("read")) return undefined;
  const queues = readAll(scope, "QueueService/ListQueues").then((pages) =>
    pages.flatMap((it) => it.queues ?? []).map((queue) => queue.name),
  );
  const kinds = readAll(scope, "WorkerService/ListWorkers").then((pages) =>
    pages.flatMap((it) => it.workers ?? []).flatMap((worker) => worker.kinds ?? []),
  );
  return [suggestions("queues", queues), suggestions("kinds", kinds)];
}

/**
 * Converts a time. Text that is not a time is left for `readFilter` to refuse.
 * @param {string} text
 * @param {(time: string) => string} convert
 */
function converted(text, convert) {
  try {
    return text.endsWith("ago") ? text : convert(readTime(text));
  } catch {
    return text;
  }
}

/**
 * @param {string} name
 * @param {string | null} given
 */
function input(name, given) {
  const [{ label, isTime }, text] = [PARAMETERS[name], given ?? ""];
  if (name === "reason") {
    const reasons = ["", ...REASONS, text].map((it) => [it, it.replaceAll("_", " ") || "any"]);
    return labelled(label, select(name, Object.fromEntries(reasons), text));
  }
  const value = isTime && !isZoneless(text) ? converted(text, writeTime) : text;
  const placeholder = given === "" ? "(none)" : isTime ? "such as 2h ago" : "any";
  return field(label, name, { value, placeholder, ...ATTRIBUTES[name] });
}

/**
 * A filter's form, and a place for what it finds.
 * @param {Page} page
 * @param {{ path: string, main: string[], hasStates: boolean }} layout `main` are always in view.
 * @param {(scope: Scope, root: HTMLElement, filter: Filter) => void} show Called for each new filter.
 */
export function filtered(page, { path, main, hasStates }, show) {
  let { params } = page;
  const rest = Object.keys(PARAMETERS).filter((name) => !main.includes(name));
  const states = STATES.map((value) => {
    const checked = params.getAll("state").includes(value);
    const box = h("input", { type: "checkbox", name: "state", value, checked });
    return h("label", { class: `toggle ${value}` }, box, value);
  });
  const toggles = h("div", { class: "toggles", role: "group", "aria-label": "State" }, states);
  const form = h(
    "form",
    { class: "card padded filter", role: "search" },
    hasStates && toggles,
    grid(main.map((name) => input(name, params.get(name)))),
    h(
      "details",
      { open: rest.some((name) => params.has(name)) },
      h("summary", {}, "More filters"),
      grid(
        rest.map((name) => input(name, params.get(name))),
        !hasStates && h("div", { class: "wide" }, toggles),
      ),
    ),
    // Lets Enter send a form of several fields.
    h("button", { hidden: true }),
    knownNames(page),
  );
  const results = h("div", { class: "stack" });
  let [applied, listing] = [new FormData(form), within(page)];

  /** @param {unknown} error */
  function fail(error) {
    listing.end();
    const clear = h("a", { href: `#/${path}` }, "Clear the filters");
    patch(results, empty("alert", "This filter cannot be used", explain(error), clear));
    results.removeAttribute("aria-busy");
  }

  function start() {
    listing.end();
    listing = within({ signal: page.signal, fail });
    results.setAttribute("aria-busy", "true");
    // A page further down a list is valid only for the very same times.
    const state = history.state?.tokens?.length ? history.state : { now: now() };
    history.replaceState(state, "");
    try {
      show(listing, results, readFilter(params, state.now));
    } catch (error) {
      fail(error);
    }
  }

  /**
   * Takes in the fields that were edited. The others stay exactly as the address has them.
   * @param {string} [entered] A field to take in regardless.
   */
  function apply(entered) {
    const [typed, next] = [new FormData(form), new URLSearchParams(params)];
    for (const name of ["state", ...Object.keys(PARAMETERS)]) {
      const isEdited = String(typed.getAll(name)) !== String(applied.getAll(name));
      if (!isEdited && !(name === entered && isZoneless(params.get(name) ?? ""))) continue;
      next.delete(name);
      for (const text of typed
        .getAll(name)
        .map((it) => String(it).trim())
        .filter(Boolean)) {
        next.append(name, PARAMETERS[name]?.isTime ? converted(text, String) : text);
      }
    }
    applied = typed;
    if (String(next) === String(params)) return;
    params = next;
    history.replaceState(null, "", params.size ? `#/${path}?${params}` : `#/${path}`);
    start();
  }

  form.onchange = () => apply();
  form.onsubmit = (event) => {
    event.preventDefault();
    apply(document.activeElement?.getAttribute("name") ?? undefined);
  };
  start();
  return {
    form,
    results,
    /** The filter as the form has it at this moment. It throws if any part cannot be read. */
    current() {
      apply();
      return readFilter(params, history.state?.now);
    },
  };
}
