import { App, type Handle } from "taskyard";
import { startServer } from "taskyard/testing";

export async function submit(): Promise<Handle<number, string>> {
  await using server = await startServer();
  const length = new App({ server: server.address }).task("length", (text: string) => text.length);
  return length.submit("four");
}
