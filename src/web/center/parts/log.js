// A task's log, as it is written.

import { h, patch } from "../lib/dom.js";
import { persist, within } from "../lib/live.js";
import { client } from "../lib/session.js";
import { explain } from "./act.js";

/** @import { Task } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

/** Characters kept on the page, which is as much as the server keeps of one attempt. */
const KEPT = 4.5 * 2 ** 20;
/** The log is in blocks of about so many characters, which are laid out only when in view. */
const BLOCK = 16_000;
/** New text is gathered for this many milliseconds, since showing any costs a layout. */
const GATHER = 100;

/**
 * Makes a function that adds text to a log.
 * @param {HTMLElement} log
 * @param {AbortSignal} signal
 */
function writer(log, signal) {
  let [pending, size] = ["", 0];
  function flush() {
    if (signal.aborted) return;
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    size += pending.length;
    // The last block may end within a line, so it is made again with what follows.
    let rest = (log.lastChild?.textContent ?? "") + pending;
    const last = log.lastChild;
    if (last instanceof Element && rest.length <= BLOCK) last.append(pending);
    else {
      last?.remove();
      while (rest) {
        const end = rest.indexOf("\n", BLOCK) + 1 || rest.length;
        log.append(h("div", {}, rest.slice(0, end)));
        rest = rest.slice(end);
      }
    }
    pending = "";
    for (; size > KEPT && log.firstChild !== log.lastChild; log.firstChild?.remove()) {
      size -= log.firstChild?.textContent?.length ?? 0;
    }
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
  /** @param {string} text */
  return (text) => {
    if (!pending) setTimeout(flush, GATHER);
    pending += text;
  };
}

/**
 * @param {Scope} page
 * @param {string} id
 */
export function logCard(page, id) {
  const text = h("pre", { class: "log", tabindex: 0, "data-empty": "Nothing has been logged." });
  const choice = h("select", { "aria-label": "Attempt", onchange: read });
  const element = h(
    "section",
    { class: "card padded", "aria-label": "Log", hidden: true },
    h("div", { class: "toolbar" }, h("h2", {}, "Log"), choice),
    text,
  );
  let reading = within(page);
  let latest = 0;

  function read() {
    reading.end();
    reading = within({ ...page, fail: (error) => text.replaceChildren(explain(error)) });
    text.replaceChildren();
    if (element.hidden) return;
    const scope = reading;
    const write = writer(text, scope.signal);
    // The latest attempt is asked for by its number, and afresh when another begins.
    const request = { id, attempt: Number(choice.value) || latest, follow: true, cursor: "" };
    persist(scope, async () => {
      for await (const reply of client.follow("TaskService/ReadLog", () => request, scope)) {
        request.cursor = reply.cursor ?? request.cursor;
        if (reply.text) write(reply.text);
      }
    });
  }

  /** @param {Task} task */
  function update({ attempts = [] }) {
    choice.hidden = attempts.length < 2;
    patch(
      choice,
      h("option", { value: 0 }, "Latest attempt"),
      attempts.map(({ number }) =>
        h("option", { value: number, "data-key": number }, `Attempt ${number}`),
      ),
    );
    const number = attempts.at(-1)?.number ?? 0;
    if (number === latest) return;
    latest = number;
    element.hidden = false;
    if (choice.value === "0") read();
  }
  return { element, update };
}
