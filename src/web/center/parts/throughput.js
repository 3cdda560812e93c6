// Tasks finished each second, worked out from the queues' counts each time that they are read.

import { h, svg } from "../lib/dom.js";
import { rounded } from "../lib/format.js";

/** @import { Queue } from "../lib/types.js" */
/** @typedef {{ time: number, succeeded: number, failed: number }} Sample */

/** The milliseconds that the chart spans, and that each of its bars does. */
const [WINDOW, BAR] = [120_000, 2000];
const BARS = WINDOW / BAR;

/**
 * The last counts of each queue.
 * @type {Map<string, Sample>}
 */
let last = new Map();
/**
 * The rates of all queues together, oldest first.
 * @type {(Sample & { since: number })[]}
 */
let rates = [];

/** @param {Queue[]} queues */
export function record(queues) {
  const time = Date.now();
  const rate = { since: time, time, succeeded: 0, failed: 0 };
  const before = last;
  last = new Map();

  for (const { name, finished } of queues) {
    const now = {
      time,
      succeeded: Number(finished?.succeeded ?? 0),
      failed: Number(finished?.failed ?? 0),
    };
    const old = before.get(name);
    last.set(name, now);
    if (!old || old.time >= time) continue;
    rate.since = old.time;
    for (const state of /** @type {const} */ (["succeeded", "failed"])) {
      // A count falls when its queue is deleted and made again.
      rate[state] += (Math.max(0, now[state] - old[state]) * 1000) / (time - old.time);
    }
  }
  if (rate.since < time) rates = [...rates.filter((it) => it.time > time - WINDOW - BAR), rate];
}

/** @param {Sample[]} samples */
function mean(samples) {
  /** @param {"succeeded" | "failed"} state */
  const of = (state) => samples.reduce((sum, it) => sum + it[state], 0) / (samples.length || 1);
  return { succeeded: of("succeeded"), failed: of("failed") };
}

/** Tasks finished a second, over the last few seconds. */
export function currentRate() {
  const { succeeded, failed } = mean(rates.slice(-3));
  return succeeded + failed;
}

/** @param {number} peak */
function roundUp(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
}

export function chart() {
  const newest = Math.floor((rates.at(-1)?.time ?? 0) / BAR);
  const bars = Array.from({ length: BARS }, (_, at) => {
    const start = (newest - BARS + 1 + at) * BAR;
    // The time spent on another page gets its average.
    return mean(rates.filter(({ since, time }) => since < start + BAR && time >= start));
  });
  const peak = Math.max(...bars.map((bar) => bar.succeeded + bar.failed));
  const top = roundUp(peak);

  /** @type {(state: string, at: number, from: number, size: number) => Node} */
  const rect = (state, at, from, size) =>
    svg("rect", {
      class: state,
      rx: 2,
      x: `${((at + 0.14) * 100) / BARS}%`,
      width: `${72 / BARS}%`,
      y: `${100 - ((from + size) * 100) / top}%`,
      height: `${(size * 100) / top}%`,
    });
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, rounded(value))),
    ),
    svg(
      "svg",
      { role: "img", "aria-label": `Throughput, at most ${rounded(peak)} tasks a second` },
      ["0%", "50%", "100%"].map((y) => svg("line", { x2: "100%", y1: y, y2: y })),
      bars.map(({ succeeded, failed }, at) =>
        svg(
          "g",
          {},
          svg(
            "title",
            {},
            `${rounded(succeeded)} succeeded and ${rounded(failed)} failed a second`,
          ),
          rect("succeeded", at, 0, succeeded),
          rect("failed", at, succeeded, failed),
        ),
      ),
    ),
    h(
      "div",
      { class: "times" },
      h("span", {}, "2m ago"),
      h("span", {}, "tasks finished per second"),
      h("span", {}, "now"),
    ),
  );
}
