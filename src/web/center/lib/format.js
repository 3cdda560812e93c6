// Numbers, times and JSON as people read and write them.

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
  ["ms", 0.001],
];
const NUMBER = new Intl.NumberFormat();
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/**
 * A whole number with every digit, however large.
 * @param {string | number} value
 */
export const count = (value = 0) => NUMBER.format(BigInt(value));

/**
 * Such as "1 task" or "1,200 tasks".
 * @param {string | number | undefined} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

/** @param {number} value */
export const rounded = (value) => NUMBER.format(Number(value.toFixed(value < 10 ? 1 : 0)));

/** @param {string} size */
export function bytes(size = "0") {
  const power = Math.min(Math.floor((size.length - 1) / 3), 4);
  return `${rounded(Number(size) / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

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
export const elapsed = (start, end) =>
  ((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000;

/**
 * Such as "5m ago" or "in 2h 10m".
 * @param {string} time
 */
export function relative(time) {
  const seconds = Math.round(elapsed(time));
  if (Math.abs(seconds) < 2) return "now";
  return seconds > 0 ? `${span(seconds).split(" ")[0]} ago` : `in ${span(-seconds)}`;
}

/** @param {string} time */
export const dateTime = (time) => DATE.format(new Date(time));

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
 * Reads "90s", "1.5h" or "30d" as a protobuf duration. Empty text gives nothing.
 * @param {string} text
 */
export function readDuration(text) {
  if (!text) return undefined;
  const [, number, name] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/.exec(text) ?? [];
  const unit = UNITS.find(([known]) => known === name);
  if (!unit)
    throw new Error(`“${text}” is not a duration. Write it like 500ms, 30s, 5m, 2h or 7d.`);
  return `${(Number(number) * unit[1]).toFixed(3)}s`;
}

/**
 * Reads "user=42, plan=pro".
 * @param {string} text
 */
export function readLabels(text) {
  const pairs = text ? text.split(/,\s*(?=[^,=]+=)/) : [];
  return Object.fromEntries(
    pairs.map((pair) => {
      const at = pair.indexOf("=");
      if (at < 1) throw new Error(`“${pair}” is not a label. Write it like user=42.`);
      return [pair.slice(0, at), pair.slice(at + 1)];
    }),
  );
}

/**
 * Indents JSON by moving only its white space, since parsing would round its numbers.
 * @param {string} text Given back as it is unless it is a JSON object or array.
 */
export function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return text;
  } catch {
    return text;
  }
  let depth = 0;
  /** @param {number} level */
  const newline = (level) => "\n" + "  ".repeat(Math.min(level, 20));
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + newline(++depth);
    if (token === "}" || token === "]") return newline(--depth) + token;
    if (token === ",") return token + newline(depth);
    return token === ":" ? ": " : token.trim();
  });
}
