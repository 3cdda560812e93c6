// A queue's limits: in a line, and in a dialog that changes them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, readDuration, writeDuration } from "../lib/format.js";
import { button, toast } from "./basics.js";
import { checkbox, confirm, dialog, field, grid, labelled, select, valuesOf } from "./forms.js";

/** @import { Queue, Rate } from "../lib/types.js" */
/** @import { Values } from "./forms.js" */

/** @param {Rate} rate */
const describeRate = ({ limit, per = "1s" }) =>
  `${count(limit)}/${writeDuration(per).replace(/^1(?=[a-z])/, "")}`;

/** @param {Queue} queue */
export function describeLimits({ settings = {}, currentConcurrency }) {
  const { concurrency, maxConcurrency, capacity, rate, keyConcurrency, keyRate, keyCapacity } =
    settings;
  const limits = [
    concurrency && `${count(currentConcurrency ?? concurrency)} at once`,
    maxConcurrency && `up to ${count(maxConcurrency)}`,
    capacity && `capacity ${count(capacity)}`,
    rate && describeRate(rate),
    keyConcurrency && `${count(keyConcurrency)} per key`,
    keyRate && `${describeRate(keyRate)} per key`,
    keyCapacity && `${count(keyCapacity)} queued per key`,
    settings.ordered && "ordered",
    settings.within && `within ${settings.within}`,
  ];
  return limits.filter(Boolean).join(" · ") || "No limits";
}

/**
 * The settings in the form. Counts stay text, which protobuf JSON takes without rounding.
 * @param {Values} values
 * @returns {Record<string, unknown>}
 */
function read(values) {
  /** @param {string} name */
  const given = (name) => values(name) || undefined;
  /** @param {string} name */
  const rate = (name) =>
    given(name) && {
      limit: given(name),
      per: readDuration(values(`${name}Per`)),
      burst: given(`${name}Burst`),
    };
  const plain = [
    "concurrency",
    "maxConcurrency",
    "capacity",
    "whenFull",
    "keyConcurrency",
    "keyCapacity",
    "within",
  ];
  return {
    ...Object.fromEntries(plain.map((name) => [name, given(name)])),
    ordered: given("ordered") && true,
    rate: rate("rate"),
    keyRate: rate("keyRate"),
    keepAlive: readDuration(values("keepAlive")),
    retention: readDuration(values("retention")),
  };
}

/**
 * Edits a queue's settings, or makes a new queue.
 * @param {Queue | undefined} queue
 * @param {() => void} changed
 */
export function editQueue(queue, changed) {
  const now = queue?.settings ?? {};
  /** @type {(label: string, name: string, value?: string | number, placeholder?: string) => Node} */
  const number = (label, name, value, placeholder = "no limit") =>
    field(label, name, {
      value,
      placeholder,
      inputmode: "numeric",
      pattern: "\\s*\\d+\\s*",
      title: "A whole number",
    });
  /** @type {(label: string, name: string, value: string | undefined, placeholder: string) => Node} */
  const duration = (label, name, value, placeholder) =>
    field(label, name, { value: writeDuration(value), placeholder });
  /** @type {(label: string, name: string, rate?: Rate) => Node[]} */
  const rate = (label, name, { limit, per, burst } = {}) => [
    number(label, name, limit),
    duration("Per", `${name}Per`, per, "1s"),
    number("Burst", `${name}Burst`, burst, "1"),
  ];

  const fields = [
    !queue && field("Name", "name", { required: true }),
    h("h3", {}, "The whole queue"),
    grid(
      number("Concurrency", "concurrency", now.concurrency),
      number("Max concurrency", "maxConcurrency", now.maxConcurrency, "no growth"),
      duration("Keep added slots for", "keepAlive", now.keepAlive, "1m"),
      number("Capacity", "capacity", now.capacity),
      labelled(
        "When full",
        select("whenFull", { "": "Reject", WHEN_FULL_WAIT: "Wait" }, now.whenFull),
      ),
      duration("Keep finished tasks for", "retention", now.retention, "server's setting"),
      rate("Rate", "rate", now.rate),
    ),
    field(
      "Within",
      "within",
      { value: now.within, placeholder: "no other queue" },
      "Another queue, whose concurrency, rate and pause also hold here.",
    ),
    h("h3", {}, "Each key"),
    grid(rate("Key rate", "keyRate", now.keyRate)),
    grid(
      number("Key concurrency", "keyConcurrency", now.keyConcurrency),
      number("Key capacity", "keyCapacity", now.keyCapacity),
    ),
    checkbox("Ordered: each key's tasks run one at a time, in order", "ordered", now.ordered),
  ];
  const element = dialog(queue ? `Limits of ${queue.name}` : "New queue", fields, {
    label: queue ? "Save" : "Create",
    async run(values) {
      const settings = read(values);
      // Only what was edited, so that another operator's change meanwhile stands.
      const edited = Object.keys(settings).filter(
        (name) => JSON.stringify(settings[name]) !== JSON.stringify(opened[name]),
      );
      if (queue && !edited.length) return;
      const name = queue?.name ?? values("name");
      if (!queue) {
        const found = await call("QueueService/GetQueue", { name }).catch((error) => error);
        if (found.queue) throw new Error(`A queue named ${name} exists already.`);
      }
      await call("QueueService/UpdateQueue", {
        name,
        settings,
        updateMask: edited.join() || undefined,
        allowMissing: !queue,
      });
      toast(`Saved ${name}.`);
      changed();
    },
  });
  const opened = read(valuesOf(/** @type {HTMLFormElement} */ (element.querySelector("form"))));

  if (!queue || queue.name === "default") return;
  const remove = () =>
    confirm(
      `Delete ${queue.name}?`,
      "Its settings are removed. It must hold no tasks.",
      "Delete queue",
      async () => {
        await call("QueueService/DeleteQueue", { name: queue.name });
        element.close();
        changed();
      },
    );
  element.querySelector(".actions")?.prepend(button("Delete queue…", remove, { class: "apart" }));
}
