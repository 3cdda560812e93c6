import { Client } from "taskyard/browser";

const client = new Client({ server: "https://tasks.example.com", token: "share.x" });
for await (const task of client.watch("id")) {
  // @ts-expect-error A task has no such field.
  console.log(task.state, task.status);
}
