// Times and durations as people read and write them. Every time that is shown names its zone.

import { rounded } from "./format.js";

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
  ["ms", 0.001],
];
const WRITTEN_TIME =
  /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:\d\d)?)?$/i;

/** How many milliseconds the service's clock is ahead of this device's. */
let lead = 0;

/** @param {string} time The service's, as it has just said. */
export function setClock(time) {
  lead = Date.parse(time) - Date.now();
}

/** By the service's clock. */
export const now = () => Date.now() + lead;

/**
 * Roughly how long, in at most two units.
 * @param {number} seconds
 */
export function span(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))}ms`;
  if (seconds < 60) return `${rounded(seconds)}s`;
  const at = UNITS.findIndex(([, size]) => seconds >= size);
  const [[large, size], [small, smallSize]] = [UNITS[at], UNITS[at + 1]];
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)}${large}${rest ? ` ${rest}${small}` : ""}`;
}

/**
 * Seconds from `start` until `end`, or until now.
 * @param {string} start
 * @param {string} [end]
 */
export const elapsed = (start, end) => ((end ? Date.parse(end) : now()) - Date.parse(start)) / 1000;

/**
 * Such as "5m ago" or "in 2h 10m".
 * @param {string} time
 */
export function relative(time) {
  const seconds = Math.round(elapsed(time));
  if (Math.abs(seconds) < 2) return "now";
  return seconds > 0 ? `${span(seconds).split(" ")[0]} ago` : `in ${span(-seconds)}`;
}

/** @type {Map<string, Intl.DateTimeFormat>} They are slow to make. */
const formats = new Map();

/**
 * Such as "Jun 1, 2030, 2:30 AM GMT+2", with the seconds if it has any.
 * @param {string} time
 * @param {string} [timeZone] The device's by default, and also if the browser does not know this one.
 * @returns {string}
 */
export function dateTime(time, timeZone) {
  const date = new Date(time);
  const second = date.getSeconds() ? "2-digit" : undefined;
  let format = formats.get(`${timeZone} ${second}`);
  try {
    format ??= new Intl.DateTimeFormat(undefined, {
      ...{ year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit" },
      second,
      timeZone,
      timeZoneName: "short",
    });
  } catch {
    return dateTime(time);
  }
  formats.set(`${timeZone} ${second}`, format);
  return format.format(date);
}

/**
 * A protobuf duration in the largest unit that holds it exactly.
 * @param {string} [duration]
 */
export function writeDuration(duration) {
  if (!duration) return "";
  const seconds = parseFloat(duration);
  const unit = UNITS.find(([, size]) => size >= 1 && seconds && seconds % size === 0);
  return unit ? `${seconds / unit[1]}${unit[0]}` : `${seconds}s`;
}

/**
 * Reads "90s", "1.5h" or "1h 30m" as a protobuf duration. Empty text gives nothing.
 * @param {string} text
 */
export function readDuration(text) {
  if (!text) return undefined;
  let seconds = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?) ?(ms|[dhms])(?![a-z])\s*/gy, (_, number, name) => {
    seconds += Number(number) * (UNITS.find(([known]) => known === name)?.[1] ?? 0);
    return "";
  });
  if (rest) throw new Error(`“${text}” is not a duration. Write it like 500ms, 30s, 1h 30m or 7d.`);
  return `${seconds.toFixed(6)}s`;
}

/**
 * Whether a written time depends on its reader's zone.
 * @param {string} text
 */
export const isZoneless = (text) => WRITTEN_TIME.test(text) && !WRITTEN_TIME.exec(text)?.[4];

/**
 * Reads "2h ago", or a date with or without a time and an offset, as a protobuf timestamp. With no
 * offset it is in the device's zone.
 * @param {string} text
 * @param {number} from What "ago" counts from.
 */
export function readTime(text, from = now()) {
  const [, age] = /^(.+?) ago$/.exec(text) ?? [];
  const [, day, time = "00:00", seconds = ":00", offset = ""] = WRITTEN_TIME.exec(text) ?? [];
  const whole = `${day}T${time}${seconds}${offset.toUpperCase()}`;
  const date = new Date(age ? from - 1000 * parseFloat(readDuration(age) ?? "") : whole);
  // Some browsers take February 31 for a day in March.
  if (Number.isNaN(+date) || !(age || new Date(day).toJSON()?.startsWith(day))) {
    throw new Error(
      `“${text}” is not a time. Write it like 2030-01-31, 2030-01-31 09:00 or 2h ago.`,
    );
  }
  return offset ? whole : date.toISOString();
}

/**
 * A timestamp as `readTime` takes it: in the device's zone, with the offset.
 * @param {string} time
 */
export function writeTime(time) {
  const date = new Date(time);
  const east = -date.getTimezoneOffset();
  /** @type {(milliseconds: number, from: number, to: number) => string} */
  const part = (milliseconds, from, to) => new Date(milliseconds).toISOString().slice(from, to);
  const local = part(+date + east * 60_000, 0, 19)
    .replace("T", " ")
    .replace(/:00$/, "");
  return `${local} ${east < 0 ? "-" : "+"}${part(Math.abs(east) * 60_000, 11, 16)}`;
}
