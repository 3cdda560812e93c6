// The public API, through the JSON and WebSocket bridges.

/** @import { Replies, Streams } from "./types.js" */

/** The server's address, which may have a path when a proxy is in front. */
export const base = new URL("../../", import.meta.url);

/** A read with no answer after this many milliseconds counts as a lost connection. */
const READ_TIMEOUT = 30_000;
/** So does a stream that is silent for this long, since the server speaks at every keepalive. */
const SILENCE = 90_000;

/** Says "signed-out" when the token is refused, and "online" or "offline" after each call. */
export const session = Object.assign(new EventTarget(), { token: "" });

/** A failed call. */
class ApiError extends Error {
  /** @param {{ status?: string, message?: string }} error */
  constructor({ status = "UNAVAILABLE", message = "The server cannot be reached." }) {
    super(message);
    this.status = status;
  }
}

/**
 * Whether `error` is a failed call with one of these gRPC statuses.
 * @param {unknown} error
 * @param {string[]} statuses
 */
export const is = (error, ...statuses) =>
  error instanceof ApiError && statuses.includes(error.status);

/** @param {{ status?: string, message?: string, reason?: string }} [body] Unset when no answer came. */
function failure(body = {}) {
  const error = new ApiError(body);
  const lost = is(error, "UNAVAILABLE") && body.reason !== "OVERLOADED";
  session.dispatchEvent(new Event(lost ? "offline" : "online"));
  if (is(error, "UNAUTHENTICATED")) session.dispatchEvent(new Event("signed-out"));
  return error;
}

/**
 * Makes a unary call.
 * @template {keyof Replies} M
 * @param {M} method
 * @param {object} request
 * @param {AbortSignal} [signal] Given for a read that is safe to give up on.
 * @returns {Promise<Replies[M]>}
 */
export async function call(method, request, signal) {
  const headers = new Headers({ "content-type": "application/json" });
  if (session.token) headers.set("authorization", `Bearer ${session.token}`);
  let response, body;
  try {
    const url = new URL(`taskyard.v1.${method}`, base);
    const patience = signal && AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT)]);
    response = await fetch(url, {
      method: "POST",
      headers,
      body: JSON.stringify(request),
      signal: patience,
    });
    body = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw failure();
  }
  if (!response.ok) throw failure(body);
  session.dispatchEvent(new Event("online"));
  return body;
}

/**
 * Reads every page of a listing.
 * @template {`${string}/List${"Queues" | "Schedules" | "Workers"}` & keyof Replies} M
 * @param {M} method
 * @param {AbortSignal} [signal]
 */
export async function allPages(method, signal) {
  /** @type {Replies[M][]} */
  const pages = [];
  do {
    const pageToken = pages.at(-1)?.nextPageToken;
    pages.push(await call(method, { pageSize: 1000, pageToken }, signal));
  } while (pages.at(-1)?.nextPageToken);
  return pages;
}

/**
 * Makes a streaming call, and settles when it ends.
 * @template {keyof Streams} M
 * @param {M} method
 * @param {object} request
 * @param {AbortSignal} signal
 * @param {(reply: Streams[M], first: boolean) => void} receive
 * @returns {Promise<void>}
 */
export function stream(method, request, signal, receive) {
  const url = new URL(`ws/taskyard.v1.${method}`, base);
  url.protocol = url.protocol.replace("http", "ws");
  // A subprotocol cannot hold brackets, which encodeURIComponent leaves.
  const token = encodeURIComponent(session.token).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(url, token ? [`bearer.${token}`] : []);
  const leave = () => socket.close();
  signal.addEventListener("abort", leave);

  return new Promise((resolve, reject) => {
    let first = true;
    const giveUp = () => {
      reject(failure());
      leave();
    };
    let silence = setTimeout(giveUp, SILENCE);
    socket.onopen = () => socket.send(JSON.stringify(request));
    socket.onmessage = ({ data }) => {
      clearTimeout(silence);
      silence = setTimeout(giveUp, SILENCE);
      const reply = JSON.parse(data);
      if (reply.error) return reject(failure(reply.error));
      if (first) session.dispatchEvent(new Event("online"));
      receive(reply, first);
      first = false;
    };
    socket.onclose = ({ code }) => {
      clearTimeout(silence);
      signal.removeEventListener("abort", leave);
      if (code === 1000 || code >= 4000 || signal.aborted) resolve();
      else reject(failure());
    };
  });
}
