// Numbers, labels and JSON as people read and write them.

const NUMBER = new Intl.NumberFormat();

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
 * Reads a whole number, and keeps it as text, which protobuf JSON takes without rounding. Empty
 * text gives nothing.
 * @param {string} text
 * @param {{ bits?: number, signed?: boolean }} range
 */
export function readInteger(text, { bits = 32, signed = false } = {}) {
  if (!text) return undefined;
  if (!(signed ? /^-?\d+$/ : /^\d+$/).test(text)) {
    throw new Error(`“${text}” is not a whole number${signed ? "" : " of zero or more"}.`);
  }
  const number = BigInt(text);
  if (number !== (signed ? BigInt.asIntN(bits, number) : BigInt.asUintN(bits, number))) {
    throw new Error(`${text} is too large.`);
  }
  return String(number);
}

const QUOTED = /"(?:[^"\\]|\\.)*"/.source;
/** A value that is not quoted runs on past a comma, unless another label follows. */
const LABEL = new RegExp(
  `[\\s,]*(${QUOTED}|[^=,\\s][^=,]*?)\\s*=\\s*(${QUOTED}|.*?)(?:[\\s,]*$|\\s*,(?=[\\s,]*(?:${QUOTED}\\s*|[^=,]+)=))`,
  "gy",
);

/**
 * Reads `user=42, city="Paris, TX"`. Spaces around names and values count only inside quotes.
 * @param {string} text
 */
export function readLabels(text) {
  /** @type {Map<string, string>} */
  const labels = new Map();
  /** @param {string} part */
  const plain = (part) => (new RegExp(`^${QUOTED}$`).test(part) ? JSON.parse(part) : part);
  const rest = text.replace(LABEL, (_, name, value) => {
    if (labels.has(plain(name))) throw new Error(`The label ${name} is given twice.`);
    labels.set(plain(name), plain(value));
    return "";
  });
  if (rest.trim()) throw new Error(`“${rest.trim()}” is not a label. Write it like user=42.`);
  return Object.fromEntries(labels);
}

/**
 * Labels as `readLabels` takes them.
 * @param {Record<string, string>} labels
 */
export function writeLabels(labels = {}) {
  /** @param {string} part */
  const quoted = (part) => (/^$|^\s|\s$|[,="]/.test(part) ? JSON.stringify(part) : part);
  return Object.entries(labels)
    .map((pair) => pair.map(quoted).join("="))
    .join(", ");
}

/**
 * The line of a failure's message that gives the cause.
 * @param {string} message
 */
export const headline = (message = "") => message.trim().split("\n", 1)[0];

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

/**
 * Reads ids that commas or spaces set apart.
 * @param {string} text
 */
export const readIds = (text) => text.split(/[\s,]+/).filter(Boolean);
