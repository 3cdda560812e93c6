// The operator's task center: its frame, and the page that the address names.

import { session } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { queuesPage } from "./pages/queues.js";
import { schedulesPage } from "./pages/schedules.js";
import { forgetToken, restoreToken, signInForm } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { workersPage } from "./pages/workers.js";
import { button, empty, icon, notices, problem } from "./parts/basics.js";

/** @import { Page } from "./lib/types.js" */

const SECTIONS = /** @type {const} */ ([
  { name: "queues", title: "Queues", open: queuesPage },
  { name: "tasks", title: "Tasks", open: tasksPage },
  { name: "schedules", title: "Schedules", open: schedulesPage },
  { name: "workers", title: "Workers", open: workersPage },
  { name: "submit", title: "Submit", open: submitPage },
]);
const THEME = "taskyard.theme";

const app = h("div", { class: "app" });
let visit = new AbortController();
let signingIn = false;

/** Ends the page that is showing. */
function leave() {
  visit.abort();
  visit = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

function route() {
  if (signingIn) return;
  leave();
  const [, path, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const section = SECTIONS.find(
    ({ name }) => name === (path === "task" ? "tasks" : path || "queues"),
  );
  document.title = section ? `${section.title} · Taskyard` : "Taskyard";

  const root = h("main", { class: "stack", tabindex: -1 });
  const own = visit;
  /** @type {Page} */
  const page = {
    root,
    params: new URLSearchParams(query),
    signal: own.signal,
    fail(error) {
      own.abort();
      root.replaceChildren(problem(error));
    },
  };
  const navigated = app.hasChildNodes();
  app.replaceChildren(sidebar(section?.name), root);
  if (navigated) root.focus({ preventScroll: true });
  scrollTo(0, 0);
  if (path === "task") taskPage(page);
  else if (section) section.open(page);
  else
    root.append(empty("alert", "No such page", h("a", { href: "#/queues" }, "Go to the queues")));
}

/** @param {string} [current] */
function sidebar(current) {
  const links = SECTIONS.map(({ name, title }) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, icon(name), title),
  );
  return h(
    "header",
    { class: "sidebar" },
    h(
      "a",
      { class: "brand", href: "#/queues" },
      h("img", { src: "center/icon.svg", alt: "" }),
      "Taskyard",
    ),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div",
      { class: "settings" },
      button([icon("theme"), "Theme"], switchTheme),
      session.token && button([icon("lock"), "Sign out"], signOut),
    ),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = dark ? "light" : "dark"));
}

function signOut() {
  forgetToken();
  // Nothing that the token could see stays in memory.
  location.reload();
}

function askForToken() {
  if (signingIn) return;
  signingIn = true;
  leave();
  forgetToken();
  app.replaceChildren(
    signInForm(() => {
      signingIn = false;
      route();
    }),
  );
  app.querySelector("input")?.focus();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.body.append(app, notices);
session.addEventListener("signed-out", askForToken);
addEventListener("hashchange", route);
restoreToken();
route();
