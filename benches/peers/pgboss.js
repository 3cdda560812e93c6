// pg-boss on PostgreSQL. Completed jobs and their outputs stay in its job table.

import { PgBoss } from "pg-boss";
import { config, main, postgresUrl, until } from "./workloads.js";

async function connect() {
  const boss = new PgBoss({
    connectionString: postgresUrl,
    max: config.pool,
    schedule: false,
    useListenNotify: Boolean(config.notify),
  });
  boss.on("error", console.error);
  await boss.start();
  await boss.createQueue("bench", { notify: Boolean(config.notify) });
  return boss;
}

await main({
  async worker(handler) {
    const boss = await connect();
    const options = /** @type {const} */ ({
      localConcurrency: config.concurrency,
      batchSize: config.batch,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5,
      notifyPollingIntervalSeconds: 0.5,
      perJobResults: true,
    });
    await boss.work("bench", options, (jobs) =>
      Promise.all(
        jobs.map(async ({ id }) => ({ id, status: "completed", output: await handler() })),
      ),
    );
  },

  async producer() {
    const boss = await connect();
    const completed = async () => {
      const sql = `select count(*)::int as count from pgboss.job
                   where name = 'bench' and state = 'completed' and output is not null`;
      return (await boss.getDb().executeSql(sql)).rows[0].count;
    };
    return {
      submit: (data) => boss.send("bench", data),
      submitBatch: (batch) =>
        boss.insert(
          "bench",
          batch.map((data) => ({ data })),
        ),
      // Counting scans the table, so it is done seldom, and the store's own time is used.
      async drained(n) {
        await until(async () => (await completed()) >= n, 500);
        const sql = "select max(completed_on) as last from pgboss.job where name = 'bench'";
        return (await boss.getDb().executeSql(sql)).rows[0].last.getTime();
      },
      stored: completed,
    };
  },
});
