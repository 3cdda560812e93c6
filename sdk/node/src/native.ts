// The addon, which `../native` builds. Messages are protobuf JSON.

/** Names an answer that will come through the bridge. */
export type Ticket = number;
/** A spec and its payload, both as JSON. */
export type WireSpec = [spec: string, payload: string];

export interface Bridge {
  take(): string;
  send(): void;
  abandon(ticket: Ticket): void;
}

export interface Feed {
  read(): Ticket;
  close(): void;
}

export interface Download extends Feed {
  take(): Buffer | null;
}

export interface Connection {
  origin(): string;
  submit(spec: string, payload: string, trace: string): Ticket;
  submitBatch(specs: WireSpec[], trace: string): Ticket;
  submitMany(specs: WireSpec[], trace: string): Ticket;
  call(method: string, request: string, trace: string): Ticket;
  stream(method: string, request: string): Feed;
  download(id: string, name: string): Download;
  startWorker(number: number, options: string): Worker;
}

export interface Worker {
  address(): string | null;
  ready(): Ticket;
  shutDown(): void;
  stopped(): Ticket;
}

export type StopReason = "cancelled" | "timed_out" | "interrupted" | "worker_lost";

export interface Attempts {
  progress(serial: number, done: number, total: number, message: string): void;
  log(serial: number, line: string): void;
  stopReason(serial: number): StopReason | null;
  checkpoint(serial: number, state: string): void;
  uploadFile(serial: number, name: string, path: string): Ticket;
  upload(serial: number, name: string, content: Uint8Array): Ticket;
  dependency(serial: number, id: string): Ticket;
  children(serial: number): Feed;
  succeed(serial: number, result: string, moreFollow: boolean): void;
  fail(serial: number, message: string, permanent: boolean): void;
  snooze(serial: number, seconds: number, holdSimilar: boolean): void;
  spawn(serial: number, children: WireSpec[]): void;
}

interface Addon {
  Bridge: new (wake: () => void) => Bridge;
  Connection: new (bridge: Bridge, options: string) => Connection;
  Attempts: new (bridge: Bridge) => Attempts;
  TestServer: new (bridge: Bridge) => { start(config: string): Ticket; stop(): Ticket };
  inboxRow(spec: string, payload: string): [id: string, row: string];
  newId(): string;
  parseSeconds(text: string): number | null;
  runCli(launcher: string[], words: string[]): number;
}

function load(): Addon {
  const platform = `${process.platform}-${process.arch}`;
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- `import` loads no addon.
    return require(`./taskyard.${platform}.node`) as Addon;
  } catch (cause) {
    const advice = `build the package on ${platform}, and keep it out of bundles`;
    throw new Error(`taskyard cannot load its addon; ${advice}`, { cause });
  }
}

export const addon = load();
