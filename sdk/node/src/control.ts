// The requests that a handle and a filter have in common.

import type { Connection } from "./connection.js";
import { type Duration, duration, flag, integer, time, write } from "./fields.js";

export interface Changes {
  priority?: number | undefined;
  /** Replaces a delay or a backoff, so `new Date()` ends it. */
  runTime?: Date | undefined;
}

export function writeChanges(changes: Changes): object {
  return write(changes, { priority: integer, runTime: time }, "an update");
}

export interface ShareOptions {
  /** Default 1 h, and at most 30 days. */
  ttl?: Duration | undefined;
  /** Also makes a `releaseUrl`, for one held task. */
  mayRelease?: boolean | undefined;
}

export interface Share {
  /** A page for the end user. */
  url: string;
  /** The same grant, for `taskyard/browser`. */
  token: string;
  expireTime: Date;
  /** A POST here, with no token, releases the task with that body as its input. */
  releaseUrl: string | undefined;
}

export async function share(
  connection: Connection,
  target: object,
  options: ShareOptions,
): Promise<Share> {
  type Reply = { path: string; token: string; expireTime: string; releasePath?: string };
  const request = { ...target, ...write(options, { ttl: duration, mayRelease: flag }, "a share") };
  const { path, token, expireTime, releasePath } = await connection.call<Reply>("Share", request);
  const url = (path: string) => `${connection.native.origin()}/${path.replace(/^\//, "")}`;
  const releaseUrl = releasePath === undefined ? undefined : url(releasePath);
  return { url: url(path), token, expireTime: new Date(expireTime), releaseUrl };
}
