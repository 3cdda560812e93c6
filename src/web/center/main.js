// The operator's task center: its frame, and the page that the address names.

import { ApiError } from "./lib/client.js";
import { h } from "./lib/dom.js";
import { persist } from "./lib/live.js";
import { forgetToken, identify, may, resume, session, signOut } from "./lib/session.js";
import { failuresPage } from "./pages/failures.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInForm } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { taskPage } from "./pages/task.js";
import { tasksPage } from "./pages/tasks.js";
import { workersPage } from "./pages/workers.js";
import { button, notices } from "./parts/act.js";
import { empty, icon, problem } from "./parts/basics.js";

/** @import { Page } from "./lib/types.js" */

const SECTIONS = /** @type {const} */ ([
  {
    name: "queues",
    title: "Queues",
    role: "read",
    pages: { queues: queuesPage, queue: queuePage },
  },
  { name: "tasks", title: "Tasks", role: "read", pages: { tasks: tasksPage, task: taskPage } },
  { name: "failures", title: "Failures", role: "read", pages: { failures: failuresPage } },
  { name: "schedules", title: "Schedules", role: "read", pages: { schedules: schedulesPage } },
  { name: "workers", title: "Workers", role: "read", pages: { workers: workersPage } },
  { name: "submit", title: "Submit", role: "submit", pages: { submit: submitPage } },
]);
const THEME = "taskyard.theme";

const app = h("div", { class: "app" });
let visit = new AbortController();
/** @type {"starting" | "signing in" | "ready"} */
let phase = "starting";

/** Ends the page that is showing. */
function leave() {
  visit.abort();
  visit = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

function route() {
  if (phase !== "ready") return;
  leave();
  const [, named, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const path = named || (!may("read") && may("submit") ? "submit" : "queues");
  const section = SECTIONS.find(({ pages }) => Object.hasOwn(pages, path));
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
  if (!section) {
    root.append(empty("alert", "No such page", h("a", { href: "#/" }, "Go to the start")));
  } else if (may(section.role)) {
    Reflect.get(section.pages, path)(page);
  } else {
    const message = `This needs a token with the role “${section.role}”.`;
    page.fail(new ApiError({ status: "PERMISSION_DENIED", message }));
  }
}

/** @param {string} [current] */
function sidebar(current) {
  const { name, roles = [], queues } = session.caller;
  const rights = [may("admin") ? "admin" : roles.join(", "), queues && `in ${queues.join(", ")}`];
  const links = SECTIONS.filter(({ role }) => may(role)).map(({ name, title }) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, icon(name), title),
  );
  return h(
    "header",
    { class: "sidebar" },
    h(
      "a",
      { class: "brand", href: "#/", "aria-label": "Taskyard" },
      h("img", { src: "center/icon.svg", alt: "" }),
      h("span", {}, "Taskyard"),
    ),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div",
      { class: "settings" },
      name &&
        h(
          "p",
          { class: "caller" },
          h("strong", {}, name),
          h("span", {}, rights.filter(Boolean).join(" ")),
        ),
      button([icon("theme"), h("span", {}, "Theme")], switchTheme, { "aria-label": "Theme" }),
      name && button([icon("lock"), "Sign out"], signOut),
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

function begin() {
  phase = "ready";
  route();
}

function askForToken() {
  if (phase === "signing in") return;
  phase = "signing in";
  leave();
  forgetToken();
  app.replaceChildren(signInForm(begin));
  app.querySelector("input")?.focus();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.body.append(app, notices);
session.addEventListener("refused", askForToken);
addEventListener("hashchange", route);
resume();
persist({ signal: visit.signal, fail: (error) => app.append(problem(error)) }, () =>
  identify().then(begin),
);
