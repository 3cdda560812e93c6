// Runs the tasks until SIGTERM or Ctrl-C.

import { app } from "./tasks.js";

await app.startWorker();
console.log("working");
