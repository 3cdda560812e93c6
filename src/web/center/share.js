// The end user's page behind a Share link: `/share#<token>`, with `&id=<id>` for one task.

import { is, isFinal } from "./lib/client.js";
import { h, patch } from "./lib/dom.js";
import { persist, poll, read, watch, within } from "./lib/live.js";
import { client } from "./lib/session.js";
import { failureOf, stateOf } from "./lib/task.js";
import { dateTime } from "./lib/time.js";
import { button, notices } from "./parts/act.js";
import { aside, empty, heading, when } from "./parts/basics.js";
import { content, files, progress, runTime, stateBadge } from "./parts/task.js";

/** @import { Content, Task } from "./lib/types.js" */
/** @import { Scope } from "./lib/live.js" */

const PAGE_SIZE = 20;
/** Past this many changes in a second, asking for the list costs less than hearing of each. */
const FLOOD = 500;

const root = h("main", { class: "stack shared" });
const visit = new AbortController();

/** @type {Scope} */
const page = {
  signal: visit.signal,
  fail(error) {
    visit.abort();
    patch(
      root,
      is(error, "NOT_FOUND")
        ? empty("alert", "This task is no longer kept")
        : empty("lock", "This link does not work", "It may have expired. Ask for a new one."),
    );
  },
};

/** @param {Task} task */
function item(task) {
  const state = stateOf(task);
  const times = [
    task.endTime ? ["Ended ", when(task.endTime)] : ["Requested ", when(task.createTime)],
    runTime(task) && ` · ${isFinal(task) ? "took" : "running for"} ${runTime(task)}`,
    task.nextRunTime &&
      ` · ${task.startTime ? "tries again" : "starts"} ${dateTime(task.nextRunTime)}`,
  ];
  const failure = state === "failed" && task.failure && failureOf(task.failure);
  return h(
    "article",
    { class: "card padded", "data-key": task.id },
    h(
      "div",
      { class: "toolbar" },
      h("div", {}, h("h2", {}, task.spec?.title ?? "Task"), aside(times)),
      stateBadge(task),
    ),
    !isFinal(task) && progress(task),
    failure && failure !== "Failed" && h("p", { class: "error" }, failure),
    task.files
      ? files(task)
      : Boolean(task.result?.text || task.result?.data) && content(task.result ?? {}),
  );
}

/** @param {Content[]} content */
const draw = (...content) =>
  patch(
    root,
    heading("Your tasks", "This page keeps itself up to date. You can close it and come back."),
    content,
  );

/** @param {string} id */
function showOne(id) {
  /** @type {Task | undefined} */
  let task;
  // Keeps the times moving between changes.
  const redraw = poll(page, async () => {
    if (task) draw(item(task));
    return 1000;
  });
  watch(page, id, (latest) => {
    task = latest;
    redraw();
  });
}

/**
 * The newest `wanted` tasks, and whether there are more.
 * @param {number} wanted
 */
async function newest(wanted) {
  /** @type {Task[]} */
  const tasks = [];
  /** @type {string | undefined} */
  let pageToken;
  do {
    /** @type {{ tasks?: Task[], nextPageToken?: string }} */
    const reply = await read(page, "TaskService/List", {
      pageSize: Math.min(wanted - tasks.length, 1000),
      pageToken,
    });
    tasks.push(...(reply.tasks ?? []));
    pageToken = reply.nextPageToken;
  } while (pageToken && tasks.length < wanted);
  return { tasks, hasMore: Boolean(pageToken) };
}

function showMany() {
  let [wanted, pause] = [PAGE_SIZE, 10_000];
  const refresh = poll(page, async () => {
    const { tasks, hasMore } = await newest(wanted);
    const more = () => ((wanted = 2 * tasks.length), refresh());
    draw(
      tasks.length
        ? tasks.map(item)
        : empty("tasks", "Nothing here yet", "Tasks appear as soon as they are requested."),
      hasMore && button("Show older", more, { "data-key": "_more" }),
    );
    // Keeps the running times moving.
    return tasks.some((task) => stateOf(task) === "running") ? 1000 : pause;
  });

  const watching = within(page);
  let [second, changes] = [0, 0];
  persist(watching, async () => {
    for await (const { tasks = [] } of client.follow(
      "TaskService/WatchMany",
      () => ({}),
      watching,
    )) {
      const now = Math.floor(Date.now() / 1000);
      [second, changes] = [now, (now === second ? changes : 0) + tasks.length];
      if (changes > FLOOD) {
        watching.end();
        pause = 1000;
      }
      refresh();
    }
  });
}

const [token, ...rest] = location.hash.slice(1).split("&");
const id = new URLSearchParams(rest.join("&")).get("id");
client.token = token;
document.body.append(root, notices);
addEventListener("hashchange", () => location.reload());
if (!/^share\.[\w.-]+$/.test(token)) page.fail(undefined);
else if (id) showOne(id);
else showMany();
