// What failed and why: failures in groups by their cause.

import { h, patch } from "../lib/dom.js";
import { filterLink } from "../lib/filter.js";
import { count, headline, plural } from "../lib/format.js";
import { pollGently, read } from "../lib/live.js";
import { may } from "../lib/session.js";
import { failureOf, taskLink } from "../lib/task.js";
import { button } from "../parts/act.js";
import { forMatching } from "../parts/actions.js";
import { aside, empty, heading, table, when } from "../parts/basics.js";
import { filtered } from "../parts/filter.js";

/** @import { Filter, Group, Page } from "../lib/types.js" */
/** @import { Scope } from "../lib/live.js" */

const GROUPS = 100;

/** @param {Page} page */
export function failuresPage(page) {
  const layout = {
    path: "failures",
    main: ["queue", "kind", "message", "ended_after"],
    hasStates: false,
  };
  const { form, results } = filtered(page, layout, list);
  page.root.append(
    heading("Failures", "Those that differ only in numbers and ids are one group"),
    form,
    results,
  );
}

/**
 * @param {Scope} scope
 * @param {HTMLElement} root
 * @param {Filter} wanted
 */
function list(scope, root, wanted) {
  // Cancelled tasks are no failures, unless they are asked for.
  const filter = wanted.failureReason ? wanted : { states: ["STATE_FAILED"], ...wanted };
  const refresh = pollGently(scope, 2000, async () => {
    const request = { filter, groupBy: "GROUP_BY_FAILURE", limit: GROUPS };
    const { total, groups = [], groupCount } = await read(scope, "TaskService/Summarize", request);
    const cut =
      Number(groupCount) > groups.length ? `, of which these are the ${groups.length} largest` : "";
    const rows = groups.map((group) => row(group, refresh));
    root.removeAttribute("aria-busy");
    patch(
      root,
      rows.length
        ? [
            h(
              "p",
              { class: "muted" },
              `${plural(total, "task")} in ${plural(groupCount, "group")}${cut}`,
            ),
            table("Failures", ["Cause", "Tasks", "Latest", "Actions"], rows),
          ]
        : empty("tasks", Object.keys(wanted).length ? "No failure matches" : "No task has failed"),
    );
  });
}

/**
 * @param {Group} group
 * @param {() => void} refresh
 */
function row(group, refresh) {
  const { name = "", filter, exampleId, exampleFailure = {}, exampleEndTime } = group;
  const [href, cause] = [filterLink(filter), name.split(/: (.*)/s)[1]];
  const reason = failureOf(exampleFailure);
  const cells = [
    [
      h(
        "a",
        { class: "name", href },
        /ERROR|DEPENDENCY/.test(exampleFailure.reason ?? "")
          ? (cause ?? reason)
          : [reason, cause].filter(Boolean).join(": "),
      ),
      exampleId &&
        aside(
          "Such as ",
          h("a", { href: taskLink(exampleId) }, exampleId),
          exampleFailure.message && `: ${headline(exampleFailure.message)}`,
        ),
    ],
    h("a", { class: "count failed", href }, count(group.count)),
    when(exampleEndTime),
    may("submit") &&
      h(
        "div",
        { class: "actions" },
        button("Retry", () => forMatching("Retry", filter, refresh)),
      ),
  ];
  return { key: name, cells };
}
