// Taskyard's own Node package, as `npm run build` leaves it in sdk/node.

import { createRequire } from "node:module";
import { config, main, until } from "./workloads.js";

const { App } = createRequire(import.meta.url)("../../sdk/node");
const app = new App({ server: `127.0.0.1:${config.port}` });

await main({
  async worker(handler) {
    app.task("noop", handler);
    await app.startWorker({ slots: config.slots });
  },

  async producer() {
    const noop = app.declare("noop");
    /** @returns {Promise<number>} */
    const stored = async () => (await app.queues.get("default")).counts.succeeded;
    await stored();
    return {
      submit: (payload) => noop.submit(payload),
      submitBatch: (batch) => noop.submitMany(batch),
      roundTrip: async (payload) => (await noop.submit(payload)).result(),
      drained: (n) => until(async () => (await stored()) >= n, 5),
      stored,
    };
  },
});
