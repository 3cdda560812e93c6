// A form that submits one task, blank or filled in from another.

import { call, is } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { readDuration, readLabels, writeDuration } from "../lib/format.js";
import { persist } from "../lib/live.js";
import { taskLink } from "../lib/task.js";
import { explain, heading } from "../parts/basics.js";
import { knownNames } from "../parts/filter.js";
import { checkbox, field, form, grid, labelled, select } from "../parts/forms.js";

/** @import { Page, TaskSpec } from "../lib/types.js" */
/** @import { Values } from "../parts/forms.js" */

const JSON_TYPE = "application/json";

/** @param {Page} page */
export function submitPage(page) {
  const id = page.params.get("like");
  persist(page, async () => {
    const like = id ? (await call("TaskService/Get", { id }, page.signal)).task.spec : undefined;
    const title = heading("Submit a task", "Only the kind is required.");
    page.root.append(title, h("div", { class: "card padded narrow" }, submitForm(like ?? {})));
  });
}

/** @param {TaskSpec} like */
function submitForm(like) {
  const placeholder = '{"seconds": 10}';
  const payload = h(
    "textarea",
    { name: "payload", rows: 7, spellcheck: "false", placeholder },
    like.payload?.text,
  );
  const copied = payload.value;
  const type = like.payload?.text ? (like.payload.contentType ?? "") : JSON_TYPE;
  const types = { [type]: type || "None", [JSON_TYPE]: "JSON", "text/plain": "Text" };
  const labels = Object.entries(like.labels ?? {}).map((pair) => pair.join("="));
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
    labelled(
      "Payload",
      payload,
      like.payload?.data && "The original's payload is binary, and was not copied.",
    ),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      grid(
        labelled("Payload type", select("type", types, type)),
        field("Id", "id", { placeholder: "generated" }),
        field("Key", "key", { value: like.key, placeholder: "such as a tenant" }),
        field("Labels", "labels", { value: labels.join(", "), placeholder: "user=42, plan=pro" }),
        field("Priority", "priority", { type: "number", value: like.priority, placeholder: "0" }),
        field("Delay", "delay", { placeholder: "such as 5m" }),
        field("Timeout", "timeout", {
          value: writeDuration(like.timeout),
          placeholder: "such as 1h",
        }),
        field("Max attempts", "maxAttempts", {
          type: "number",
          min: 1,
          value: like.retry?.maxAttempts,
        }),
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
    knownNames(),
    receipt,
  ];
  return form(fields, {
    label: "Submit",
    async run(values) {
      // A text area changes line ends, so a payload that was not edited is sent as it came.
      const spec = toSpec(
        values,
        payload.value === copied ? (like.payload?.text ?? "") : payload.value,
      );
      const retry = like.retry
        ? { ...like.retry, maxAttempts: spec.retry?.maxAttempts }
        : spec.retry;
      const { task } = await call("TaskService/Submit", { task: { ...spec, retry } });
      receipt.textContent = `Submitted as ${task.id}.`;
      // A token that may only submit stays here, with its receipt.
      const refusal = await call("TaskService/Get", { id: task.id }).catch((error) => error);
      if (!is(refusal, "PERMISSION_DENIED")) location.hash = taskLink(task.id);
    },
  });
}

/**
 * @param {Values} values
 * @param {string} text The payload, which is sent as typed so that no number is rounded.
 */
function toSpec(values, text) {
  const contentType = values("type");
  try {
    if (text && contentType === JSON_TYPE) JSON.parse(text);
  } catch (cause) {
    const advice = "For plain text, change its type under More options.";
    throw new Error(`The payload is not JSON: ${explain(cause)}. ${advice}`, { cause });
  }
  const plain = ["kind", "queue", "title", "id", "key", "priority", "parentId", "onFinish"];
  return {
    ...Object.fromEntries(plain.map((name) => [name, values(name) || undefined])),
    payload: text ? { text, contentType } : undefined,
    labels: readLabels(values("labels")),
    delay: readDuration(values("delay")),
    timeout: readDuration(values("timeout")),
    retry: values("maxAttempts") ? { maxAttempts: values("maxAttempts") } : undefined,
    dependsOn: values("dependsOn")
      .split(/[\s,]+/)
      .filter(Boolean),
    hold: Boolean(values("hold")),
    alwaysRun: Boolean(values("alwaysRun")),
  };
}
