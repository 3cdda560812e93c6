// A filter as the parameters of an address, and in words. What cannot be read is an error, since
// leaving it out would widen the filter.

import { readLabels, writeLabels } from "./format.js";
import { FAILURES, STATES, stateName } from "./task.js";
import { dateTime, isZoneless, readTime } from "./time.js";

/** @import { Filter } from "./types.js" */
/**
 * @typedef {object} Parameter
 * @property {string} label
 * @property {Exclude<keyof Filter, "states">} field
 * @property {boolean} [isTime]
 */

/** @type {Record<string, Parameter>} All but `state`, which may be repeated. */
export const PARAMETERS = {
  queue: { label: "Queue", field: "queue" },
  kind: { label: "Kind", field: "kind" },
  key: { label: "Key", field: "key" },
  labels: { label: "Labels", field: "labels" },
  parent: { label: "Parent", field: "parentId" },
  depends_on: { label: "Depends on", field: "dependsOn" },
  after: { label: "Created after", field: "createdAfter", isTime: true },
  before: { label: "Created before", field: "createdBefore", isTime: true },
  ended_after: { label: "Ended after", field: "endedAfter", isTime: true },
  ended_before: { label: "Ended before", field: "endedBefore", isTime: true },
  reason: { label: "Failure reason", field: "failureReason" },
  message: { label: "Failure contains", field: "failureContains" },
  group: { label: "Failure group", field: "failureGroup" },
};
export const REASONS = Object.keys(FAILURES).map((reason) => reason.toLowerCase());

/**
 * @param {string} text
 * @param {readonly string[]} known
 */
function oneOf(text, known) {
  if (known.includes(text)) return text;
  throw new Error(`“${text}” is not one of ${known.join(", ")}.`);
}

/**
 * @param {string} name
 * @param {string} text
 * @param {number} [now]
 */
function readValue(name, text, now) {
  if (name === "reason") return `FAILURE_REASON_${oneOf(text, REASONS).toUpperCase()}`;
  if (name === "labels" && !text.trim()) throw new Error("No label is given.");
  if (name === "labels") return readLabels(text);
  if (!PARAMETERS[name].isTime) return text;
  if (isZoneless(text))
    throw new Error(`“${text}” has no zone. Press Enter in that field for yours.`);
  return readTime(text, now);
}

/**
 * @param {URLSearchParams} params
 * @param {number} [now] What a time such as "2h ago" counts from.
 * @returns {Filter}
 */
export function readFilter(params, now) {
  /** @type {Filter} */
  const filter = {};
  for (const [name, text] of params) {
    if (name !== "state" && !Object.hasOwn(PARAMETERS, name)) {
      const known = ["state", ...Object.keys(PARAMETERS)].join(", ");
      throw new Error(`The address has “${name}”, which is not a filter. Those are ${known}.`);
    }
    const { label = "State", field } = PARAMETERS[name] ?? {};
    try {
      if (!field) (filter.states ??= []).push(stateName(oneOf(text, STATES)));
      else if (field in filter) throw new Error("It is given twice.");
      else Object.assign(filter, { [field]: readValue(name, text, now) });
    } catch (cause) {
      throw new Error(`${label}: ${cause instanceof Error ? cause.message : cause}`, { cause });
    }
  }
  return filter;
}

/**
 * The parameters that are set, each with its value as text.
 * @param {Filter} filter
 */
const entries = (filter) =>
  Object.entries(PARAMETERS).flatMap(([name, { field }]) => {
    const value = filter[field];
    if (typeof value === "object") return writeLabels(value) ? [[name, writeLabels(value)]] : [];
    const text = name === "reason" ? value?.replace("FAILURE_REASON_", "").toLowerCase() : value;
    return text === undefined ? [] : [[name, text]];
  });

/** @param {Filter} filter */
const statesOf = ({ states = [] }) =>
  states.map((state) => state.replace("STATE_", "").toLowerCase());

/**
 * @param {Filter} filter
 * @param {"tasks" | "failures"} page
 */
export function filterLink(filter, page = "tasks") {
  const states = statesOf(filter).map((state) => ["state", state]);
  return `#/${page}?${new URLSearchParams([...entries(filter), ...states])}`;
}

/**
 * Each condition of a filter, such as `["Queue", "exports"]`.
 * @param {Filter} filter
 */
export function describe(filter) {
  const conditions = entries(filter).map(([name, text]) => {
    const { label, isTime } = PARAMETERS[name];
    return [label, isTime ? dateTime(text) : text || "(none)"];
  });
  const states = statesOf(filter).join(" or ");
  return states ? [["State", states], ...conditions] : conditions;
}
