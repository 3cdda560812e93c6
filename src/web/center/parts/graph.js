// A picture of the tasks around one: all that it waits for, and all that wait for it.

import { h, patch, svg } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { neverRan, stateOf, taskLink } from "../lib/task.js";
import { button } from "./act.js";

/** @import { Task } from "../lib/types.js" */

const [WIDTH, HEIGHT] = [142, 62];
/** Between two layers, and between two tasks of one. */
const [GAP, SPACE] = [26, 10];
/** In a frame narrower than this, the layers go down and not across. */
const NARROW = 520;
const GENERATED_ID = /^[0-9a-f-]{32,36}$/;

/**
 * What each task waits for. A parent is joined only to the children that no other child waits for.
 * @param {Task[]} tasks
 */
function edges(tasks) {
  const byId = new Map(tasks.map((task) => [task.id, task]));
  /** @type {Map<Task, Task[]>} */
  const waitsFor = new Map();
  const needed = new Set();
  for (const task of tasks) {
    const earlier = (task.spec?.dependsOn ?? []).flatMap((id) => byId.get(id) ?? []);
    // A later task has only taken the id of a dependency that was removed.
    waitsFor.set(
      task,
      earlier.filter((it) => Date.parse(it.createTime) <= Date.parse(task.createTime)),
    );
    for (const it of earlier) if (it.spec?.parentId === task.spec?.parentId) needed.add(it);
  }
  for (const task of tasks.filter((it) => !needed.has(it))) {
    const parent = byId.get(task.spec?.parentId ?? "");
    if (parent) waitsFor.get(parent)?.push(task);
  }
  return waitsFor;
}

/**
 * Puts each task one layer after the last that it waits for, and as near to those as there is room.
 * @param {Map<Task, Task[]>} waitsFor
 */
function layout(waitsFor) {
  /** @type {Map<Task, { layer: number, place: number }>} */
  const spots = new Map();
  /** @type {Task[][]} */
  const layers = [];
  /** @type {(task: Task) => { layer: number, place: number }} */
  function spot(task) {
    let known = spots.get(task);
    if (!known) {
      spots.set(task, (known = { layer: 0, place: 0 }));
      known.layer = Math.max(-1, ...(waitsFor.get(task) ?? []).map((it) => spot(it).layer)) + 1;
      (layers[known.layer] ??= []).push(task);
    }
    return known;
  }
  [...waitsFor.keys()].forEach(spot);
  for (const layer of layers.filter(Boolean)) {
    const wishes = layer.map((task) => {
      const earlier = waitsFor.get(task) ?? [];
      return {
        task,
        wish: earlier.reduce((sum, it) => sum + spot(it).place, 0) / (earlier.length || 1),
      };
    });
    let free = 0;
    for (const { task, wish } of wishes.sort((a, b) => a.wish - b.wish)) {
      free = (spot(task).place = Math.max(free, wish)) + 1;
    }
  }
  return spot;
}

/**
 * Keeps both ends of a long text, since that is where similar ones differ.
 * @param {string} text
 * @param {number} most
 */
function shortened(text, most) {
  const letters = [...text];
  if (letters.length <= most) return text;
  return `${letters.slice(0, most / 2).join("")}…${letters.slice(1 - most / 2).join("")}`;
}

/** @param {Task} task */
const nameOf = ({ id, spec = {} }) =>
  spec.title || spec.labels?.step || (GENERATED_ID.test(id) && spec.kind) || id;

/** @param {Task} task */
const standing = (task) => (neverRan(task) && !task.children ? "did not run" : stateOf(task));

/** @param {Task} task */
const isCause = (task) => stateOf(task) === "failed" && !neverRan(task);

/**
 * @param {Task[]} tasks
 * @param {string} currentId
 * @param {boolean} isUpright
 */
function picture(tasks, currentId, isUpright) {
  const waitsFor = edges(tasks);
  const spot = layout(waitsFor);
  /** @param {Task} task */
  function corner(task) {
    const { layer, place } = spot(task);
    return isUpright
      ? { x: place * (WIDTH + SPACE) + 2, y: layer * (HEIGHT + GAP) + 2 }
      : { x: layer * (WIDTH + GAP) + 2, y: place * (HEIGHT + SPACE) + 2 };
  }
  /** @type {(from: Task, to: Task) => string} */
  function arrow(from, to) {
    const [a, b] = [corner(from), corner(to)];
    if (isUpright) {
      const [x, y, endX, bend] = [a.x + WIDTH / 2, a.y + HEIGHT, b.x + WIDTH / 2, b.y - GAP / 2];
      return `M${x} ${y}C${x} ${bend} ${endX} ${bend} ${endX} ${b.y - 2}m-4-5l4 5 4-5`;
    }
    const [x, y, endY, bend] = [a.x + WIDTH, a.y + HEIGHT / 2, b.y + HEIGHT / 2, b.x - GAP / 2];
    return `M${x} ${y}C${bend} ${y} ${bend} ${endY} ${b.x - 2} ${endY}m-5-4l5 4-5 4`;
  }
  const arrows = [...waitsFor].flatMap(([task, earlier]) => earlier.map((it) => arrow(it, task)));
  const names = tasks.map((task) => shortened(nameOf(task), 30));
  const boxes = tasks.map((task, at) => {
    const isAmbiguous = names.indexOf(names[at]) !== names.lastIndexOf(names[at]);
    const size = { ...corner(task), width: WIDTH, height: HEIGHT };
    return svg(
      "a",
      {
        href: taskLink(task.id),
        class: standing(task).replaceAll(" ", "-"),
        "data-key": task.id,
        "aria-current": task.id === currentId && "true",
      },
      svg("title", {}, `${nameOf(task)}: ${standing(task)} (${task.spec?.kind}, ${task.id})`),
      svg("rect", { ...size, rx: 9 }),
      svg(
        "foreignObject",
        size,
        h(
          "div",
          {},
          h("strong", {}, names[at]),
          h("span", {}, standing(task), isAmbiguous && ` · …${task.id.slice(-6)}`),
        ),
      ),
    );
  });
  const width = Math.max(...tasks.map((task) => corner(task).x)) + WIDTH + 2;
  const height = Math.max(...tasks.map((task) => corner(task).y)) + HEIGHT + 2;
  const viewBox = `0 0 ${width} ${height}`;
  return svg(
    "svg",
    { class: "graph", viewBox, width, height },
    svg("path", { d: arrows.join("") }),
    svg("g", {}, boxes),
  );
}

/** @param {string} currentId */
export function graphCard(currentId) {
  const [bar, frame] = [h("div", { class: "toolbar" }), h("div", { class: "frame", tabindex: 0 })];
  const element = h(
    "section",
    { class: "card padded", "aria-label": "Graph", hidden: true },
    bar,
    frame,
  );
  /** Which of the failed tasks was last brought into view. */
  let turn = 0;

  /** @param {string} id */
  function center(id) {
    frame.classList.remove("whole");
    const box = frame.querySelector(`[data-key="${CSS.escape(id)}"]`)?.getBoundingClientRect();
    const view = frame.getBoundingClientRect();
    if (box)
      frame.scrollBy(
        box.x - view.x - (view.width - WIDTH) / 2,
        box.y - view.y - (view.height - HEIGHT) / 2,
      );
  }

  /**
   * @param {Task[]} tasks
   * @param {boolean} isPartial
   */
  function update(tasks, isPartial) {
    const wasHidden = element.hidden;
    element.hidden = tasks.length < 2;
    if (element.hidden) return;
    patch(frame, picture(tasks, currentId, frame.clientWidth < NARROW));
    const causes = tasks.filter(isCause);
    const overflows =
      frame.scrollWidth > frame.clientWidth || frame.scrollHeight > frame.clientHeight;
    const size = `${isPartial ? "The nearest " : ""}${plural(tasks.length, "task")}`;
    patch(
      bar,
      h("h2", {}, "Graph ", h("span", { class: "muted" }, size)),
      (overflows || frame.classList.contains("whole")) &&
        h(
          "div",
          { class: "actions" },
          causes.length > 0 &&
            button(causes.length > 1 ? "Next failure" : "The failure", () =>
              center(causes[++turn % causes.length].id),
            ),
          button("This task", () => center(currentId)),
          button("Whole graph", () => frame.classList.add("whole")),
        ),
    );
    // Whoever opens a task that failed because of another is looking for that one.
    const current = tasks.find((task) => task.id === currentId);
    if (wasHidden) center((current && neverRan(current) && causes[0]?.id) || currentId);
  }
  return { element, update };
}
