// Graphile Worker on PostgreSQL. It deletes a job on success and has no results.

import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { config, main, postgresUrl, until } from "./workloads.js";

const JOBS = "graphile_worker._private_jobs";
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});
const refetchDelay = config.refetch_delay_ms
  ? { durationMs: config.refetch_delay_ms, threshold: config.local_queue - 1 }
  : undefined;
const preset = {
  worker: {
    connectionString: postgresUrl,
    logger,
    maxPoolSize: config.pool,
    concurrentJobs: config.concurrency,
    localQueue: { size: config.local_queue, refetchDelay },
    completeJobBatchDelay: config.batch_delay_ms,
    failJobBatchDelay: config.batch_delay_ms,
  },
};

await main({
  async worker(handler) {
    const noop = async () => void (await handler());
    await run({ preset, taskList: { noop }, crontab: "", noHandleSignals: true });
  },

  async producer() {
    const utils = await makeWorkerUtils({ preset });
    await utils.migrate();
    /** @param {string} sql */
    const value = async (sql) =>
      (await utils.withPgClient((pg) => pg.query(`select (${sql}) as v`))).rows[0].v;
    let accepted = 0;
    return {
      async submit(payload) {
        await utils.addJob("noop", payload);
        accepted++;
      },
      async submitBatch(batch) {
        const jobs = await utils.addJobs(batch.map((payload) => ({ identifier: "noop", payload })));
        accepted += jobs.length;
      },
      drained: () => until(async () => (await value(`select max(id) from ${JOBS}`)) === null, 10),
      async stored() {
        const queued = Number(await value(`select count(*) from ${JOBS}`));
        return config.workload === "backlog" ? queued : accepted - queued;
      },
    };
  },
});
