// Makes links for end users.

import { h } from "../lib/dom.js";
import { describe } from "../lib/filter.js";
import { readLabels } from "../lib/format.js";
import { client } from "../lib/session.js";
import { dateTime } from "../lib/time.js";
import { toast } from "./act.js";
import { facts } from "./basics.js";
import { dialog, field, grid, labelled, select } from "./forms.js";

/** @import { Content, Filter } from "../lib/types.js" */
/** @import { Values } from "./forms.js" */

const LIFETIMES = {
  "3600s": "An hour",
  "86400s": "A day",
  "604800s": "A week",
  "2592000s": "30 days",
};

/**
 * @param {Content} fields
 * @param {(values: Values) => object} target
 */
function ask(fields, target) {
  dialog("Share", [fields, labelled("Valid for", select("ttl", LIFETIMES))], {
    label: "Make link",
    async run(values) {
      const { path, expireTime } = await client.call("TaskService/Share", {
        ...target(values),
        ttl: values("ttl"),
      });
      const link = h("input", { readonly: true, value: client.url(path).href });
      dialog("Your link", labelled("Link", link, `Expires ${dateTime(expireTime)}`), {
        label: "Copy",
        async run() {
          link.select();
          // Browsers offer the clipboard only over HTTPS and on loopback.
          if (!isSecureContext) throw new Error("The link is selected; copy it with the keyboard.");
          await navigator.clipboard.writeText(link.value);
          toast("Link copied.");
        },
      });
    },
  });
}

/** @param {string} id */
export function shareTask(id) {
  const sees = "this task's title, progress, times, result and files";
  ask(h("p", {}, `Whoever has the link sees ${sees}, and can change nothing.`), () => ({ id }));
}

/**
 * A link needs a key, a label or a parent, so it asks for one if the filter has none.
 * @param {Filter} wanted
 */
export function shareMatching(wanted) {
  const { queue, kind, key, labels, parentId, dependsOn, createdAfter, createdBefore } = wanted;
  const filter = { queue, kind, key, labels, parentId, dependsOn, createdAfter, createdBefore };
  const conditions = describe(filter);
  const hasOwner = Boolean(key || parentId || labels);
  const later = createdBefore ? "" : ", later ones too";
  const about = `Whoever has the link sees the titles, progress, times, results and files of these tasks${later}, and can change nothing.`;
  const fields = [
    h("p", {}, about),
    conditions.length < describe(wanted).length &&
      h(
        "p",
        { class: "warning" },
        "A link covers every state, so what the filter says of states, failures and end times is left out.",
      ),
    conditions.length > 0 && facts(conditions),
    !hasOwner && [
      h("p", {}, "Say whose tasks they are. They need not have any yet."),
      grid(
        field("Key", "key", { placeholder: "such as a tenant" }),
        field("Labels", "labels", { placeholder: "user=42" }),
      ),
    ],
  ];
  ask(fields, (values) => {
    if (hasOwner) return { filter };
    if (!values("key") && !values("labels")) throw new Error("Give a key or a label.");
    return {
      filter: { ...filter, key: values("key") || key, labels: values("labels", readLabels) },
    };
  });
}
