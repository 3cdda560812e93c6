// A task's log, as it is written.

import { h, patch } from "../lib/dom.js";
import { follow, within } from "../lib/live.js";
import { explain } from "./basics.js";

/** @import { Task } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

/** Characters kept on the page, which is as much as the server keeps of one attempt. */
const KEPT = 4.5 * 2 ** 20;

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
    let [attempt, size] = [0, 0];
    const request = { id, attempt: Number(choice.value), follow: true };
    follow(reading, "TaskService/ReadLog", request, (reply, first) => {
      // A stream that is opened again starts from the top.
      if (first || (reply.text && reply.attempt !== attempt)) {
        text.replaceChildren();
        [attempt, size] = [reply.attempt ?? 0, 0];
      }
      if (!reply.text) return;
      const atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 30;
      text.append(reply.text);
      for (size += reply.text.length; size > KEPT && text.firstChild; text.firstChild.remove()) {
        size -= text.firstChild.textContent?.length ?? 0;
      }
      if (atEnd) text.scrollTop = text.scrollHeight;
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
  return { element, update, reopen: read };
}
