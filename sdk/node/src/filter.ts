// Chooses tasks.

import { constant, type Fields, labels, text, time, write } from "./fields.js";
import { type FailureReason, type State, type Wire, word } from "./views.js";

/** Matches the tasks that meet every field. */
export interface Filter {
  queue?: string;
  kind?: string;
  key?: string;
  /** Any of these. */
  states?: readonly State[];
  /** All of these. */
  labels?: Record<string, string>;
  parentId?: string;
  createdAfter?: Date;
  createdBefore?: Date;
  endedAfter?: Date;
  endedBefore?: Date;
  failureReason?: FailureReason;
  /** Part of the failure's message, in the same case. */
  failureContains?: string;
  /** The name of a group of failures, as `summarize` gives it. */
  failureGroup?: string;
  /** The id of a task that they wait for. */
  dependsOn?: string;
}

const FIELDS: Fields<Filter> = {
  queue: text,
  kind: text,
  key: text,
  states(states, name) {
    if (!Array.isArray(states) || states.length === 0) {
      throw new TypeError(`${name} must be an array of at least one state`);
    }
    return states.map((state: string) => constant("STATE")(state, name));
  },
  labels(pairs, name) {
    if (Object.keys(pairs).length === 0)
      throw new TypeError(`${name} must have at least one label`);
    return labels(pairs);
  },
  parentId: text,
  createdAfter: time,
  createdBefore: time,
  endedAfter: time,
  endedBefore: time,
  failureReason: constant("FAILURE_REASON"),
  failureContains: text,
  failureGroup: text,
  dependsOn: text,
};

export function writeFilter(filter: Filter): object {
  const written = write(filter, FIELDS, "a filter");
  // A variable that was never set must not turn one tenant's tasks into everyone's.
  const unset = Object.keys(filter).find((name) => !(name in written));
  if (unset) throw new TypeError(`the filter's ${unset} has no value; leave it out to match any`);
  return written;
}

export function readFilter(filter: Wire<Filter> = {}): Filter {
  const entries = Object.entries(filter).map(([name, value]: [string, unknown]) => {
    if (name === "states") return [name, (value as string[]).map((state) => word("STATE", state))];
    if (name === "failureReason") return [name, word("FAILURE_REASON", value as string)];
    return [name, FIELDS[name as keyof Filter] === time ? new Date(value as string) : value];
  });
  return Object.fromEntries(entries) as Filter;
}
