// Turns what the addon sends into settled promises and workers' events.

import { MessageChannel } from "node:worker_threads";

import { type Refusal, TaskyardError } from "./errors.js";
import { addon, type Feed, type StopReason, type Ticket } from "./native.js";

/** An attempt as the addon hands it over. */
export type Assignment = [
  serial: number,
  id: string,
  queue: string,
  key: string,
  labels: Record<string, string>,
  attempt: number,
  spawns: number,
  dependsOn: string[],
  traceparent: string,
  checkpoint: string | null,
];

export interface Listener {
  start(kind: number, assignments: Assignment[], payloads: string[]): void;
  stop(serial: number, reason: StopReason): void;
}

type Letter =
  | ["answer", Ticket, unknown]
  | ["error", Ticket, Refusal]
  | ["start", worker: number, kind: number, Assignment[]]
  | ["stop", worker: number, serial: number, StopReason];

export const bridge = new addon.Bridge(deliver);
/** By their workers' numbers. */
export const listeners = new Map<number, Listener>();

const waiting = new Map<Ticket, (letter: Letter | undefined) => void>();
/** Holds the process open for as long as an answer is awaited, and no longer. */
const keepAlive = new MessageChannel().port1;
let hasUnsent = false;

function deliver() {
  const pieces = bridge.take().split("\0");
  let next = 1;
  for (const letter of JSON.parse(pieces[0] as string) as Letter[]) {
    if (letter[0] === "start") {
      const payloads = pieces.slice(next, (next += letter[3].length));
      listeners.get(letter[1])?.start(letter[2], letter[3], payloads);
    } else if (letter[0] === "stop") listeners.get(letter[1])?.stop(letter[2], letter[3]);
    else settle(letter[1], letter);
  }
}

function send() {
  hasUnsent = false;
  bridge.send();
}

function settle(ticket: Ticket, letter?: Letter) {
  waiting.get(ticket)?.(letter);
  if (waiting.delete(ticket) && waiting.size === 0) keepAlive.unref();
}

/** Makes a call of the addon, and waits for its answer. `signal` ends the call. */
export async function ask<Answer>(call: () => Ticket, signal?: AbortSignal): Promise<Answer> {
  signal?.throwIfAborted();
  const ticket = call();
  if (!hasUnsent) process.nextTick(send);
  hasUnsent = true;
  if (waiting.size === 0) keepAlive.ref();
  const abandon = () => {
    bridge.abandon(ticket);
    settle(ticket);
  };
  signal?.addEventListener("abort", abandon);
  const letter = await new Promise<Letter | undefined>((resolve) => waiting.set(ticket, resolve));
  signal?.removeEventListener("abort", abandon);
  if (!letter) throw signal?.reason;
  // Made here, so that its stack leads back to the caller.
  if (letter[0] === "error") throw new TaskyardError(letter[2]);
  return letter[2] as Answer;
}

/** Each message of a feed, which is opened at the first read and closed when the reader leaves. */
export async function* read<Message, Item>(
  open: () => Feed,
  convert: (message: Message) => Item,
  signal?: AbortSignal,
): AsyncGenerator<Item, void> {
  const feed = open();
  try {
    for (;;) {
      const message = await ask<Message | null>(() => feed.read(), signal);
      if (message === null) return;
      yield convert(message);
    }
  } finally {
    feed.close();
  }
}
