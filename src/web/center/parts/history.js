// Charts of what queues did in the last hour, day or month.

import { h, patch, svg } from "../lib/dom.js";
import { count, rounded } from "../lib/format.js";
import { pollGently, read } from "../lib/live.js";
import { dateTime, span } from "../lib/time.js";
import { button } from "./act.js";

/** @import { Activity, Content, History } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */
/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {[string, string][]} series From the bottom up, each with its name and class.
 * @property {(activity: Activity) => number[]} tops Where each series ends.
 * @property {(activity: Activity) => string} say
 * @property {(value: number) => string} unit
 */

const SPANS = { Hour: "3600s", Day: "86400s", Month: "2592000s" };
const FINAL = /** @type {const} */ (["succeeded", "failed", "cancelled"]);

/** @type {keyof typeof SPANS} It carries over from page to page. */
let chosen = "Hour";

/** @param {string} [duration] */
const seconds = (duration = "0") => parseFloat(duration);

/** @type {Chart} */
const FINISHED = {
  title: "Finished",
  series: FINAL.map((state) => [state, state]),
  tops({ finished = {} }) {
    let sum = 0;
    return FINAL.map((state) => (sum += Number(finished[state] ?? 0)));
  },
  say: ({ finished = {} }) => FINAL.map((state) => `${count(finished[state])} ${state}`).join(", "),
  unit: (value) => new Intl.NumberFormat(undefined, { notation: "compact" }).format(value),
};

/** @param {import("../lib/types.js").Timing} [timing] */
export const describeTiming = (timing) =>
  timing ? `${span(seconds(timing.mean))}, at most ${span(seconds(timing.max))}` : "none";

/** @type {(title: string, field: "wait" | "run", tone: string) => Chart} */
const timing = (title, field, tone) => ({
  title,
  series: [
    ["mean", tone],
    ["longest", `${tone} faint`],
  ],
  tops: (activity) => [seconds(activity[field]?.mean), seconds(activity[field]?.max)],
  say: (activity) => describeTiming(activity[field]),
  unit: (value) => (value ? span(value) : "0"),
});
const CHARTS = [
  FINISHED,
  timing("Wait time", "wait", "queued"),
  timing("Run time", "run", "running"),
];

/**
 * A round number that is at least `peak`, and whose half is round too.
 * @param {number} peak
 */
function roundUp(peak) {
  const power = 10 ** Math.floor(Math.log10(peak));
  return power * ([2, 4, 6, 8].find((step) => step * power >= peak) ?? 10);
}

/** @param {number} peak In seconds. */
function roundUpTime(peak) {
  const unit = [86400, 3600, 60].find((size) => peak > size) ?? 1;
  return unit * roundUp(Math.max(peak / unit, 0.001));
}

/**
 * @param {Chart} chart
 * @param {History} history
 */
function draw({ title, series, tops, say, unit }, { step, periods }) {
  const isCount = title === FINISHED.title;
  const peak = Math.max(...periods.flatMap(({ activity }) => tops(activity)));
  const [top, width] = [
    isCount ? roundUp(Math.max(peak, 1)) : roundUpTime(peak),
    100 / periods.length,
  ];
  const bars = periods.map(({ startTime, activity }, at) => {
    const parts = tops(activity).map((end, place, ends) => {
      const [x, y] = [`${(at + 0.12) * width}%`, `${100 - (end * 100) / top}%`];
      const height = `${((end - (ends[place - 1] ?? 0)) * 100) / top}%`;
      return svg("rect", { class: series[place][1], x, y, width: `${0.76 * width}%`, height });
    });
    // So that a low bar is as easy to point at as a high one.
    const column = svg("rect", {
      class: "column",
      x: `${at * width}%`,
      width: `${width}%`,
      height: "100%",
    });
    return svg(
      "g",
      {},
      svg("title", {}, `${dateTime(startTime)}: ${say(activity)}`),
      column,
      parts,
    );
  });
  const each = isCount ? ` per ${span(seconds(step)).replace(/^1m$/, "minute")}` : "";
  const label = `${title}${each}, at most ${isCount ? rounded(peak) : unit(peak)}`;
  return h(
    "figure",
    { class: "chart" },
    h(
      "figcaption",
      { class: "legend" },
      h("strong", {}, title + each),
      series.map(([name, tone]) => h("span", { class: tone }, name)),
    ),
    h(
      "div",
      { class: "scale" },
      [top, top / 2, 0].map((value) => h("span", {}, unit(value))),
    ),
    svg(
      "svg",
      { role: "img", "aria-label": label },
      ["0%", "50%", "100%"].map((y) => svg("line", { x2: "100%", y1: y, y2: y })),
      bars,
    ),
    h(
      "div",
      { class: "times" },
      h("span", {}, dateTime(periods[0].startTime)),
      h("span", {}, "now"),
    ),
  );
}

/**
 * @param {Scope} scope
 * @param {{ queue?: string }} of
 * @param {(history: History) => Content} below
 */
export function historyCard(scope, of, below = () => undefined) {
  const element = h("section", { class: "card padded history", "aria-label": "History" });
  const refresh = pollGently(scope, 3000, async () => {
    const shown = chosen;
    const history = await read(scope, "QueueService/GetHistory", { ...of, span: SPANS[shown] });
    const choices = /** @type {(keyof typeof SPANS)[]} */ (Object.keys(SPANS)).map((name) =>
      button(name, () => ((chosen = name), refresh()), { "aria-pressed": String(name === shown) }),
    );
    patch(
      element,
      h(
        "div",
        { class: "toolbar" },
        h("h2", {}, `The last ${shown.toLowerCase()}`),
        h("div", { class: "actions" }, choices),
      ),
      h(
        "div",
        { class: "charts" },
        CHARTS.map((chart) => draw(chart, history)),
      ),
      below(history),
    );
  });
  return element;
}
