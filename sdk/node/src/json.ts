// Values to and from JSON, with nothing lost in silence.

import { InvalidValue } from "./errors.js";

/** What `T` is after a trip through JSON: a `Date`, for one, is a string. */
export type Json<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Written }
    ? Written
    : T extends object
      ? { [Key in keyof T]: Json<T[Key]> }
      : T;

const MOST_DEPTH = 100;
/** Two, since one with an alternative is many times slower on ids and hashes. */
const [LONG_NUMBER, LONG_NUMBER_FIRST] = [/[\s:,[-]\d{16}/, /^\d{16}/];
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Writes JSON, with `undefined` as `null`. Where `JSON.stringify` would drop or change a value,
 * this throws, and names its place under `what`.
 */
export function stringify(value: unknown, what: string, allowDates = true): string {
  if (value === undefined) return "null";
  const fault = findFault(value, [], allowDates);
  if (fault) throw new InvalidValue(what + fault);
  return JSON.stringify(value);
}

/** The path to the first value that JSON cannot carry, and what is wrong with it. */
function findFault(value: unknown, parents: object[], allowDates: boolean): string | undefined {
  if (value === null || typeof value === "string" || typeof value === "boolean") return;
  if (typeof value === "number") return Number.isFinite(value) ? undefined : refuse(value);
  if (typeof value === "bigint") return refuse("a bigint", "; send it as a string");
  if (typeof value !== "object") return refuse(value === undefined ? value : `a ${typeof value}`);
  if (parents.includes(value)) return refuse("a circular reference");
  if (parents.length > MOST_DEPTH) return ` is nested more than ${MOST_DEPTH} deep`;
  if (ArrayBuffer.isView(value)) return refuse("binary data", "; send it as base64");
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) return refuse("an invalid Date");
    if (!allowDates) return refuse("a Date", "; send a string, or give the task an input schema");
  }
  parents.push(value);
  const fault = findFaultWithin(value, parents, allowDates);
  parents.pop();
  return fault;
}

function findFaultWithin(value: object, parents: object[], allowDates: boolean) {
  const { toJSON } = value as { toJSON?: unknown };
  if (typeof toJSON === "function") return findFault(toJSON.call(value), parents, allowDates);
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const fault = findFault(value[index], parents, allowDates);
      if (fault) return `[${index}]${fault}`;
    }
    return;
  }
  const tag = Object.prototype.toString.call(value);
  if (tag !== "[object Object]") return refuse(`an instance of ${tag.slice(8, -1)}`);
  for (const name of Object.keys(value)) {
    const member = (value as Record<string, unknown>)[name];
    // One that is left out reads as undefined again.
    const fault = member === undefined ? undefined : findFault(member, parents, allowDates);
    if (fault) return `.${name}${fault}`;
  }
}

function refuse(what: string | number | undefined, advice = "") {
  return ` is ${what}, which JSON cannot carry${advice}`;
}

/** As `JSON.parse`, but a whole number that it would round becomes a bigint. */
export function parse(text: string): unknown {
  if (!LONG_NUMBER.test(text) && !LONG_NUMBER_FIRST.test(text)) return JSON.parse(text);
  // A reviver is not shown a number's digits before Node 21, so they go through it as a string.
  const mark = `bigint${Math.random()}:`;
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d{16,}$/.test(token) && String(Number(token)) !== token ? `"${mark}${token}"` : token,
  );
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}
