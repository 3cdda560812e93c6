// A form that submits one task, blank or filled in from another.

import { is } from "../lib/client.js";
import { h } from "../lib/dom.js";
import { readIds, readInteger, readLabels, writeLabels } from "../lib/format.js";
import { persist, read } from "../lib/live.js";
import { client, may, randomId } from "../lib/session.js";
import { taskLink } from "../lib/task.js";
import { readDuration, writeDuration } from "../lib/time.js";
import { explain, toast } from "../parts/act.js";
import { heading } from "../parts/basics.js";
import { knownNames } from "../parts/filter.js";
import { checkbox, field, form, grid, payloadField } from "../parts/forms.js";

/** @import { Page, TaskSpec } from "../lib/types.js" */
/** @import { Values } from "../parts/forms.js" */

/** A submit's deadline in milliseconds. It ends the wait for room in a full queue. */
const TIMEOUT = 5000;

/** @param {Page} page */
export function submitPage(page) {
  const id = page.params.get("like");
  persist(page, async () => {
    const like = id ? (await read(page, "TaskService/Get", { id })).task.spec : undefined;
    const title = heading("Submit a task", "Only the kind is required.");
    page.root.append(
      title,
      h("div", { class: "card padded narrow" }, submitForm(page, like ?? {})),
    );
  });
}

/**
 * @param {Page} page
 * @param {TaskSpec} like
 */
function submitForm(page, like) {
  const payload = payloadField("payload", like.payload);
  const receipt = h("p", { role: "status" });
  const fields = [
    grid(
      field(
        "Kind",
        "kind",
        { required: true, list: "kinds", value: like.kind },
        "Selects the handler, such as sleep or echo.",
      ),
      field("Queue", "queue", { list: "queues", value: like.queue, placeholder: "the kind's own" }),
    ),
    field("Title", "title", {
      value: like.title,
      placeholder: "For people, such as Orders, March",
    }),
    payload.text,
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      grid(
        payload.type,
        field("Id", "id", { placeholder: "generated" }),
        field("Key", "key", { value: like.key, placeholder: "such as a tenant" }),
        field("Labels", "labels", {
          value: writeLabels(like.labels),
          placeholder: "user=42, plan=pro",
        }),
        field("Priority", "priority", { value: like.priority, placeholder: "0" }),
        field("Delay", "delay", { placeholder: "such as 5m" }),
        field("Expires after", "ttl", { placeholder: "such as 1d" }),
        field("Timeout", "timeout", {
          value: writeDuration(like.timeout),
          placeholder: "such as 1h",
        }),
        field("Max attempts", "maxAttempts", {
          inputmode: "numeric",
          value: like.retry?.maxAttempts,
        }),
        field("Unique key", "unique", { value: like.unique?.key }),
        field("Depends on", "dependsOn", {
          value: like.dependsOn?.join(", "),
          placeholder: "ids, with commas",
        }),
        field("Parent", "parentId", { placeholder: "a held task's id" }),
        field("On finish", "onFinish", {
          list: "kinds",
          value: like.onFinish,
          placeholder: "a kind",
        }),
      ),
      checkbox("Hold until released", "hold"),
      checkbox("Run even if a dependency fails", "alwaysRun", like.alwaysRun),
    ),
    knownNames(page),
    receipt,
  ];
  // It lasts until a submit is known to have gone through, so pressing again makes no second task.
  let generated = randomId();

  /** @param {Values} values */
  async function run(values) {
    receipt.textContent = "";
    const id = values("id") || generated;
    const spec = { ...toSpec(values, like), id, payload: payload.read() };
    const { task, duplicate } = await client
      .call("TaskService/Submit", { task: spec }, { timeout: TIMEOUT })
      .catch((cause) => {
        if (is(cause, "UNAVAILABLE", "DEADLINE_EXCEEDED")) {
          throw new Error(
            `${explain(cause)} Pressing Submit again is safe: it makes no second task.`,
            { cause },
          );
        }
        if (!is(cause, "ALREADY_EXISTS") || id !== generated) throw cause;
        generated = randomId();
        throw new Error(
          `This was submitted as ${id} before you edited it. Press Submit again for another task.`,
          { cause },
        );
      });
    const isAnother = duplicate && task.id !== generated;
    generated = randomId();
    receipt.textContent = isAnother
      ? `No task was made, since ${task.id} exists.`
      : `Submitted as ${task.id}.`;
    if (page.signal.aborted || isAnother) toast(receipt.textContent);
    if (!page.signal.aborted && may("read")) location.hash = taskLink(task.id);
  }
  return form(fields, { label: "Submit", run });
}

/**
 * @param {Values} values
 * @param {TaskSpec} like
 */
function toSpec(values, like) {
  const plain = ["kind", "queue", "title", "key", "parentId", "onFinish"];
  const maxAttempts = values("maxAttempts", (text) => {
    if (Number(readInteger(text)) === 0) throw new Error("It must be at least 1.");
    return readInteger(text);
  });
  return {
    ...Object.fromEntries(plain.map((name) => [name, values(name) || undefined])),
    labels: values("labels", readLabels),
    priority: values("priority", (text) => readInteger(text, { signed: true })),
    delay: values("delay", readDuration),
    ttl: values("ttl", readDuration),
    timeout: values("timeout", readDuration),
    retry: like.retry || maxAttempts ? { ...like.retry, maxAttempts } : undefined,
    unique: values("unique") ? { ...like.unique, key: values("unique") } : undefined,
    dependsOn: values("dependsOn", readIds),
    hold: Boolean(values("hold")),
    alwaysRun: Boolean(values("alwaysRun")),
  };
}
