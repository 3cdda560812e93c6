// The limits of queues and keys: in a line, and in dialogs that change them.

import { is } from "../lib/client.js";
import { h } from "../lib/dom.js";
import { count, readInteger } from "../lib/format.js";
import { client } from "../lib/session.js";
import { readDuration, writeDuration } from "../lib/time.js";
import { button, toast } from "./act.js";
import {
  FieldError,
  checkbox,
  confirm,
  dialog,
  field,
  grid,
  labelled,
  select,
  valuesOf,
} from "./forms.js";

/** @import { Content, Key, Queue, Rate } from "../lib/types.js" */
/** @import { Values } from "./forms.js" */
/** @typedef {Record<string, unknown>} Settings */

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

/** @param {Key} key */
export function describeKey({ settings: { weight, concurrency, rate, capacity } = {} }) {
  const limits = [
    weight && `weight ${count(weight)}`,
    concurrency && `${count(concurrency)} at once`,
    rate && describeRate(rate),
    capacity && `capacity ${count(capacity)}`,
  ];
  return limits.filter(Boolean).join(" · ") || "The queue's limits";
}

/** @type {(label: string, name: string, value?: string | number, placeholder?: string) => Node} */
const number = (label, name, value, placeholder = "no limit") =>
  field(label, name, { value, placeholder, inputmode: "numeric" });

/** @type {(label: string, name: string, value: string | undefined, placeholder: string) => Node} */
const duration = (label, name, value, placeholder) =>
  field(label, name, { value: writeDuration(value), placeholder });

/** @type {(label: string, name: string, rate?: Rate, placeholder?: string) => Node[]} */
const rate = (label, name, { limit, per, burst } = {}, placeholder) => [
  number(label, name, limit, placeholder),
  duration("Per", `${name}.per`, per, "1s"),
  number("Burst", `${name}.burst`, burst, "1"),
];

/** @param {string} text */
const readCapacity = (text) => readInteger(text, { bits: 63 });

/**
 * @param {Values} values
 * @param {string} name
 */
function readRate(values, name) {
  const limit = values(name, readInteger);
  const [per, burst] = [values(`${name}.per`, readDuration), values(`${name}.burst`, readInteger)];
  if (limit) return { limit, per, burst };
  if (per || burst)
    throw new FieldError(name, "Per and Burst need it. Fill it in, or empty those.");
  return undefined;
}

/**
 * A dialog that saves only what was edited, so that another operator's change meanwhile stands.
 * @param {string} title
 * @param {Content} fields
 * @param {(values: Values) => Settings} read
 * @param {{ label: string, save: (values: Values, change: { settings: Settings, updateMask?: string }) => unknown }} action
 */
function settingsDialog(title, fields, read, { label, save }) {
  const element = dialog(title, fields, {
    label,
    run(values) {
      const all = Object.entries(read(values));
      const edited = all.filter(
        ([name, value]) => JSON.stringify(value) !== JSON.stringify(opened[name]),
      );
      const updateMask = edited.map(([name]) => name).join() || undefined;
      return save(values, { settings: Object.fromEntries(edited), updateMask });
    },
  });
  const opened = read(valuesOf(/** @type {HTMLFormElement} */ (element.querySelector("form"))));
  return element;
}

/** @param {Values} values */
const readQueue = (values) => ({
  concurrency: values("concurrency", readInteger),
  maxConcurrency: values("maxConcurrency", readInteger),
  keepAlive: values("keepAlive", readDuration),
  capacity: values("capacity", readCapacity),
  whenFull: values("whenFull") || undefined,
  retention: values("retention", readDuration),
  rate: readRate(values, "rate"),
  within: values("within") || undefined,
  keyRate: readRate(values, "keyRate"),
  keyConcurrency: values("keyConcurrency", readInteger),
  keyCapacity: values("keyCapacity", readCapacity),
  ordered: values("ordered") ? true : undefined,
});

/**
 * Refuses to create what exists, since the service would replace it.
 * @param {Promise<unknown>} lookup
 */
export async function mustBeNew(lookup) {
  const error = await lookup.then(
    () => new FieldError("name", "That one exists already."),
    (error) => error,
  );
  if (!is(error, "NOT_FOUND")) throw error;
}

/**
 * Edits a queue's settings, or makes a new queue.
 * @param {Queue | undefined} queue
 * @param {(isDeleted?: boolean) => void} changed
 */
export function editQueue(queue, changed) {
  const now = queue?.settings ?? {};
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
  const element = settingsDialog(
    queue ? `Limits of ${queue.name}` : "New queue",
    fields,
    readQueue,
    {
      label: queue ? "Save" : "Create",
      async save(values, change) {
        if (queue && !change.updateMask) return;
        const name = queue?.name ?? values("name");
        if (!queue) await mustBeNew(client.call("QueueService/GetQueue", { name }));
        await client.call("QueueService/UpdateQueue", { name, ...change, allowMissing: !queue });
        toast(`Saved ${name}.`);
        changed();
      },
    },
  );

  if (!queue || queue.name === "default") return;
  const remove = () =>
    confirm(
      `Delete ${queue.name}?`,
      "Its settings are removed. It must hold no tasks.",
      "Delete queue",
      async () => {
        await client.call("QueueService/DeleteQueue", { name: queue.name });
        element.close();
        changed(true);
      },
    );
  element.querySelector(".actions")?.prepend(button("Delete queue…", remove, { class: "apart" }));
}

/** @param {Values} values */
const readKey = (values) => ({
  weight: values("weight", readInteger),
  concurrency: values("concurrency", readInteger),
  capacity: values("capacity", readCapacity),
  rate: readRate(values, "rate"),
});

/**
 * Edits one key's settings, or those of a key that is yet to be named.
 * @param {string} queue
 * @param {Key | undefined} key
 * @param {() => void} changed
 */
export function editKey(queue, key, changed) {
  const [now, inherited] = [key?.settings ?? {}, "the queue's"];
  const fields = [
    !key && field("Key", "key", { required: true }),
    h(
      "p",
      {},
      "Each of these replaces the queue's limit for this key. A key of weight 3 gets three starts for each of a key of weight 1.",
    ),
    grid(
      number("Weight", "weight", now.weight, "1"),
      number("Concurrency", "concurrency", now.concurrency, inherited),
      number("Capacity", "capacity", now.capacity, inherited),
      rate("Rate", "rate", now.rate, inherited),
    ),
  ];
  settingsDialog(key ? `Limits of ${key.key}` : "Limits of a key", fields, readKey, {
    label: "Save",
    async save(values, change) {
      if (!change.updateMask && key) return;
      if (!change.updateMask) throw new Error("Give at least one limit.");
      const name = key?.key ?? values("key");
      await client.call("QueueService/UpdateKey", { queue, key: name, ...change });
      toast(`Saved ${name}.`);
      changed();
    },
  });
}
