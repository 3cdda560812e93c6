// BullMQ on Redis. Completed jobs and their return values stay in Redis (the default).

import { Queue, QueueEvents, Worker } from "bullmq";
import { config, main, until } from "./workloads.js";

const connection = { host: "127.0.0.1", port: config.port };

await main({
  async worker(handler) {
    await new Worker("bench", handler, {
      connection,
      concurrency: config.concurrency,
    }).waitUntilReady();
  },

  async producer() {
    const queue = new Queue("bench", { connection });
    await queue.waitUntilReady();
    const events =
      config.workload === "latency" ? new QueueEvents("bench", { connection }) : undefined;
    await events?.waitUntilReady();
    return {
      submit: (data) => queue.add("noop", data),
      submitBatch: (batch) => queue.addBulk(batch.map((data) => ({ name: "noop", data }))),
      roundTrip:
        events &&
        (async (data) => (await queue.add("noop", data)).waitUntilFinished(events, 30_000)),
      drained: (n) => until(async () => (await queue.getCompletedCount()) >= n, 5),
      stored: () => queue.getCompletedCount(),
    };
  },
});
