// An app's way to its server.

import { ask, bridge, read } from "./bridge.js";
import { type Duration, type Fields, seconds, text, write } from "./fields.js";
import { addon, type Connection as Native } from "./native.js";
import { outgoing } from "./trace.js";

/** What is left out comes from the command line's variables, such as `TASKYARD_SERVER`. */
export interface ConnectionOptions {
  /** `HOST:PORT` or `https://HOST:PORT`. Default `127.0.0.1:50051`. */
  server?: string | undefined;
  token?: string | undefined;
  /** The path of a PEM certificate to trust in place of the system's authorities. */
  tlsCa?: string | undefined;
  /** The path of a client certificate. */
  tlsCert?: string | undefined;
  /** The path of its key. */
  tlsKey?: string | undefined;
  /** How long a call keeps trying while the service is away. Default 30 s. */
  retryFor?: Duration | undefined;
}

export interface Abortable {
  /** Stops waiting. What the service has already accepted stays so. */
  signal?: AbortSignal | undefined;
}

const FIELDS: Fields<ConnectionOptions> = {
  server: text,
  token: text,
  tlsCa: text,
  tlsCert: text,
  tlsKey: text,
  retryFor: seconds,
};

export class Connection {
  #options = "{}";
  #native: Native | undefined;

  configure(options: ConnectionOptions): void {
    const { server, token, tlsCa, tlsCert, tlsKey, retryFor } = write(options, FIELDS, "an App");
    const tls = { tls_ca: tlsCa, tls_cert: tlsCert, tls_key: tlsKey };
    this.#options = JSON.stringify({ server, token, ...tls, retry_for: retryFor });
    this.#native = undefined;
  }

  /** Made at first use, so that variables which are set after the imports still count. */
  get native(): Native {
    return (this.#native ??= new addon.Connection(bridge, this.#options));
  }

  call<Reply>(method: string, request: object, signal?: AbortSignal): Promise<Reply> {
    return ask(() => this.native.call(method, JSON.stringify(request), outgoing()), signal);
  }

  stream<Message, Item>(
    method: string,
    request: object,
    convert: (message: Message) => Item,
    signal?: AbortSignal,
  ): AsyncGenerator<Item, void> {
    return read(() => this.native.stream(method, JSON.stringify(request)), convert, signal);
  }

  /** The items of every page of a listing. */
  async all<Item>(method: string, field: string, request: object = {}): Promise<Item[]> {
    type Page = Record<string, Item[] | undefined> & { nextPageToken?: string };
    const items: Item[] = [];
    let page: Page = {};
    do {
      page = await this.call(method, { ...request, pageSize: 1000, pageToken: page.nextPageToken });
      items.push(...(page[field] ?? []));
    } while (page.nextPageToken);
    return items;
  }
}
