// Writes options as protobuf JSON. A name that is not known is an error, never ignored.

import { addon } from "./native.js";

/** Milliseconds, or text such as `"500ms"`, `"5s"`, `"1h 30m"` or `"30d"`. */
export type Duration = number | `${number}${string}`;

/** How to write each option. */
export type Fields<Options> = {
  [Name in keyof Options]-?: (value: NonNullable<Options[Name]>, name: string) => unknown;
};

/** Leaves out the options that are undefined or null. */
export function write<Options extends object>(
  options: Options,
  fields: Fields<Options>,
  what: string,
): { [Name in keyof Options]?: unknown } {
  if (typeof options !== "object" || options === null) {
    throw new TypeError(`${what} must be an object`);
  }
  const written: { [Name in keyof Options]?: unknown } = {};
  for (const name of Object.keys(options) as (keyof Options & string)[]) {
    if (!Object.hasOwn(fields, name)) {
      throw new TypeError(`${what} has no "${name}"; expected ${Object.keys(fields).join(", ")}`);
    }
    const value = options[name];
    if (value !== undefined && value !== null) written[name] = fields[name](value, name);
  }
  return written;
}

function check<Value>(expected: string, fits: (value: Value) => boolean) {
  return (value: Value, name: string): Value => {
    if (fits(value)) return value;
    throw new TypeError(`${name} must be ${expected}, not ${show(value)}`);
  };
}

function show(value: unknown): string {
  return typeof value === "string" ? JSON.stringify(value) : String(value);
}

export const same = <Value>(value: Value): Value => value;
export const text = check<string>("a string", (value) => typeof value === "string");
export const flag = check<boolean>("true or false", (value) => typeof value === "boolean");
export const integer = check<number>("a whole number", Number.isSafeInteger);
export const count = check<number>(
  "a whole number of at least 1",
  (value) => Number.isSafeInteger(value) && value >= 1,
);

export function labels(pairs: Record<string, string>): Record<string, string> {
  for (const [name, value] of Object.entries(pairs)) text(value, `labels.${name}`);
  return pairs;
}

export function seconds(value: Duration, name: string): number {
  const parsed = typeof value === "string" ? addon.parseSeconds(value) : value / 1000;
  if (parsed !== null && parsed >= 0 && parsed < 1e11) return parsed;
  const expected = 'milliseconds, or a duration such as "500ms", "5s" or "1h 30m"';
  throw new TypeError(`${name} must be ${expected}, not ${show(value)}`);
}

export function duration(value: Duration, name: string): string {
  return `${seconds(value, name).toFixed(6)}s`;
}

export function time(value: Date, name: string): string {
  if (value instanceof Date && !Number.isNaN(value.getTime())) return value.toISOString();
  throw new TypeError(`${name} must be a valid Date, not ${show(value)}`);
}

/** Writes a word as a value of the enum whose names begin with `prefix`. */
export function constant(prefix: string) {
  return (value: string, name: string): string => `${prefix}_${text(value, name).toUpperCase()}`;
}
