// A picture of the tasks around one: its children or siblings, and what they depend on.

import { call, is } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { isFinal, stateOf, taskLink, titleOf } from "../lib/task.js";

/** @import { Task } from "../lib/types.js" */

/** More tasks than this make no useful picture. */
const MOST = 40;
const [WIDTH, HEIGHT, COLUMN, ROW] = [136, 48, 168, 62];
/** A picture up to this wide shrinks to fit a desktop. A wider one scrolls. */
const SHRINKS = 5 * COLUMN;

/**
 * @param {Task} task
 * @param {Map<string, Task>} known The last answer, whose finished tasks are not fetched again.
 * @param {AbortSignal} signal
 */
export async function neighbours(task, known, signal) {
  const found = new Map([[task.id, task]]);
  const parentId = task.children ? task.id : task.spec?.parentId;
  if (parentId) {
    const family = await call("TaskService/List", { filter: { parentId }, pageSize: MOST }, signal);
    if (!family.nextPageToken) family.tasks?.reverse().forEach((it) => found.set(it.id, it));
  }
  // The loop also visits what it adds.
  for (const { spec } of found.values()) {
    for (const id of spec?.dependsOn?.slice(0, MOST) ?? []) {
      if (found.has(id) || found.size > MOST) continue;
      const old = known.get(id);
      try {
        found.set(
          id,
          old && isFinal(old) ? old : (await call("TaskService/Get", { id }, signal)).task,
        );
      } catch (error) {
        if (!is(error, "NOT_FOUND")) throw error;
      }
    }
  }
  return found;
}

/**
 * What each task waits for. A parent is joined only to the children that no other child waits for.
 * @param {Task[]} tasks
 */
function edges(tasks) {
  const needed = new Set(tasks.flatMap((task) => task.spec?.dependsOn ?? []));
  /** @type {(task: Task, other: Task) => boolean | undefined} */
  const waits = (task, { id, spec, createTime }) =>
    // A later task has only taken the id of a dependency that was removed.
    (task.spec?.dependsOn?.includes(id) && Date.parse(createTime) <= Date.parse(task.createTime)) ||
    (spec?.parentId === task.id && !needed.has(id));
  return new Map(tasks.map((task) => [task, tasks.filter((other) => waits(task, other))]));
}

/**
 * Puts each task one column to the right of the last that it waits for.
 * @param {Map<Task, Task[]>} waitsFor
 */
function layout(waitsFor) {
  /** @type {Map<Task, number>} */
  const depths = new Map();
  /** @type {(task: Task) => number} */
  const depth = (task) => {
    const value = depths.get(task) ?? Math.max(-1, ...(waitsFor.get(task) ?? []).map(depth)) + 1;
    depths.set(task, value);
    return value;
  };
  /** @type {Task[][]} */
  const columns = [];
  for (const task of waitsFor.keys()) (columns[depth(task)] ??= []).push(task);
  const rows = Math.max(...columns.map((column) => column.length));
  /** @param {Task} task */
  function place(task) {
    const column = columns[depth(task)];
    const row = column.indexOf(task) + (rows - column.length) / 2;
    return { x: depth(task) * COLUMN + 2, y: row * ROW + 2 };
  }
  return {
    place,
    width: (columns.length - 1) * COLUMN + WIDTH + 4,
    height: (rows - 1) * ROW + HEIGHT + 4,
  };
}

/**
 * @param {Task[]} tasks
 * @param {string} currentId
 */
export function graph(tasks, currentId) {
  const waitsFor = edges(tasks);
  const { place, width, height } = layout(waitsFor);
  const lines = [...waitsFor].flatMap(([task, earlier]) =>
    earlier.map((other) => {
      const [from, to] = [place(other), place(task)];
      const [x, y, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
      const bend = (x + to.x) / 2;
      return svg("path", {
        d: `M${x} ${y}C${bend} ${y} ${bend} ${endY} ${to.x - 2} ${endY}m-5-4l5 4-5 4`,
      });
    }),
  );
  const boxes = tasks.map((task) => {
    const { x, y } = place(task);
    const [title, state] = [titleOf(task), stateOf(task)];
    return svg(
      "a",
      {
        href: taskLink(task.id),
        class: state,
        "data-key": task.id,
        "aria-current": task.id === currentId && "true",
      },
      svg("title", {}, `${title}: ${state}`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 9 }),
      // A nested picture clips a long title.
      svg(
        "svg",
        { x: x + 12, y, width: WIDTH - 20, height: HEIGHT },
        svg("text", { y: 20 }, title),
        svg("text", { y: 37, class: "state" }, state),
      ),
    );
  });
  return h(
    "div",
    { class: "scrolls" },
    svg(
      "svg",
      {
        class: width < SHRINKS ? "graph shrinks" : "graph",
        viewBox: `0 0 ${width} ${height}`,
        width,
        height,
      },
      svg("g", {}, lines),
      svg("g", {}, boxes),
    ),
  );
}
