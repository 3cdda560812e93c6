// The workloads of `taskyard bench`, for the peers' drivers.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {{ data: string }} Payload
 * @typedef {() => Promise<{ ok: boolean }>} Handler
 *
 * @typedef {object} Producer
 * @property {(payload: Payload) => Promise<unknown>} submit
 * @property {(payloads: Payload[]) => Promise<unknown>} submitBatch
 * @property {(payload: Payload) => Promise<unknown>} [roundTrip] Submits, and awaits the result.
 * @property {(n: number) => Promise<number | void>} drained Waits until the store has recorded n
 *   completions. It may return the store's own time of the last, in ms since the epoch.
 * @property {() => Promise<number>} stored The store's count of finished tasks or, in the backlog
 *   workload, of queued ones.
 */

/** @type {{ workload: "bulk" | "single" | "latency" | "backlog" } & Record<string, number>} */
export const config = JSON.parse(process.env.PEER_CONFIG ?? "");
export const postgresUrl = `postgres://bench@127.0.0.1:${config.port}/postgres`;

const BATCH = 1000;
const CALLERS = 64;
/** A socket in the run's folder. */
const STARTS = "starts.sock";

// Each is 256 bytes as JSON.
const payloads = Array.from({ length: BATCH }, () => ({
  data: randomBytes(123).toString("hex").slice(1),
}));

/**
 * @param {() => Promise<boolean>} check
 * @param {number} intervalMs
 */
export async function until(check, intervalMs) {
  const deadline = Date.now() + 300_000;
  while (!(await check())) {
    if (Date.now() > deadline) throw new Error("gave up waiting");
    await sleep(intervalMs);
  }
}

/** @param {Producer} peer */
async function submitInBatches(peer) {
  for (let sent = 0; sent < config.n; sent += BATCH) {
    await peer.submitBatch(payloads.slice(0, config.n - sent));
  }
}

/** @param {Producer} peer */
async function submitSingly(peer) {
  let sent = 0;
  const caller = async () => {
    while (sent < config.n) await peer.submit(payloads[sent++ % BATCH]);
  };
  await Promise.all(Array.from({ length: CALLERS }, caller));
}

/**
 * @param {Producer} peer
 * @param {(peer: Producer) => Promise<void>} submitAll
 */
async function throughput(peer, submitAll) {
  const start = Date.now();
  await submitAll(peer);
  const submitted = Date.now();
  const end = (await peer.drained(config.n)) ?? Date.now();
  const rate = (/** @type {number} */ time) => Math.round((config.n * 1000) / (time - start));
  return { tasks_per_s: rate(end), submits_per_s: rate(submitted) };
}

/** @param {(payload: Payload) => Promise<unknown>} roundTrip */
function untilResult(roundTrip) {
  return async (/** @type {Payload} */ payload) => {
    const start = performance.now();
    await roundTrip(payload);
    return performance.now() - start;
  };
}

/**
 * For a peer that keeps no results. Its worker tells when each handler starts, by the clock that
 * all processes share.
 * @param {Producer} peer
 */
async function untilStart(peer) {
  const starts = connect(STARTS);
  await once(starts, "data");
  let sent = 0;
  return async (/** @type {Payload} */ payload) => {
    const start = process.hrtime.bigint();
    const [[stamp]] = await Promise.all([once(starts, "data"), peer.submit(payload)]);
    await peer.drained(++sent);
    return Number(BigInt(String(stamp)) - start) / 1e6;
  };
}

/** @param {Producer} peer */
async function latency(peer) {
  const time = peer.roundTrip ? untilResult(peer.roundTrip) : await untilStart(peer);
  /** @type {number[]} */
  const samples = [];
  for (let i = 0; i < config.warmup + config.n; i++) {
    const took = await time(payloads[i % BATCH]);
    if (i >= config.warmup) samples.push(took);
  }
  await peer.drained(config.warmup + config.n);
  samples.sort((a, b) => a - b);
  const rank = (/** @type {number} */ share) =>
    Number(samples[Math.ceil(share * samples.length) - 1].toFixed(3));
  return { p50_ms: rank(0.5), p99_ms: rank(0.99), until: peer.roundTrip ? "result" : "start" };
}

/** @param {(handler: Handler) => Promise<void>} work */
async function runWorker(work) {
  let handled = 0;
  /** @type {import("node:net").Socket | undefined} */
  let producer;
  createServer((socket) => (producer = socket).on("error", () => {}).write("ready")).listen(STARTS);
  await work(async () => {
    producer?.write(String(process.hrtime.bigint()));
    handled++;
    return { ok: true };
  });
  console.log("ready");
  await once(process.stdin.resume(), "end");
  console.log(String(handled));
}

/** @param {Producer} peer */
async function runProducer(peer) {
  const figures = await {
    bulk: () => throughput(peer, submitInBatches),
    single: () => throughput(peer, submitSingly),
    latency: () => latency(peer),
    backlog: () => submitInBatches(peer).then(() => ({})),
  }[config.workload]();
  console.log(JSON.stringify({ ...figures, stored: await peer.stored() }));
  // Stays connected while the store is inspected.
  await once(process.stdin.resume(), "end");
}

/**
 * Runs the role that the first argument names.
 * @param {{ worker: (handler: Handler) => Promise<void>, producer: () => Promise<Producer> }} driver
 */
export async function main({ worker, producer }) {
  await (process.argv[2] === "worker" ? runWorker(worker) : runProducer(await producer()));
  process.exit(0);
}
