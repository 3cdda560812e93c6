// A real, throwaway server for tests.

import { ask, bridge } from "./bridge.js";
import { addon } from "./native.js";

export interface TestServer {
  /** As `HOST:PORT`, for an app's `server`. */
  readonly address: string;
  /** Shuts it down, and removes its data. */
  stop(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** Keeps a server that the test holds only by its address from being collected. */
const running = new Set<object>();

/**
 * Starts a server on threads of this process, on a free loopback port, with its data in a temporary
 * folder. `config` is the text of a configuration file. It does not keep the process alive.
 */
export async function startServer({ config = "" }: { config?: string } = {}): Promise<TestServer> {
  const server = new addon.TestServer(bridge);
  const address = await ask<string>(() => server.start(config));
  running.add(server);
  const stop = async () => {
    await ask(() => server.stop());
    running.delete(server);
  };
  return { address, stop, [Symbol.asyncDispose]: stop };
}
