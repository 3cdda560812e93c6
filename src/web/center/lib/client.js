// Calls the service, follows tasks and downloads their files, through the JSON and WebSocket bridges.
// It imports nothing and touches no page, so any web application can use it.

/** @import { File, Filter, Replies, Streams, Task } from "./types.js" */

/** A stream that is silent for this many milliseconds is lost, since the server speaks at every keepalive. */
const SILENCE = 90_000;
const FINAL = ["STATE_SUCCEEDED", "STATE_FAILED", "STATE_CANCELLED"];
/** The statuses that may pass by themselves. */
const PASSING = ["UNAVAILABLE", "ABORTED", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN", "CANCELLED"];

/** A failed call. */
export class ApiError extends Error {
  /** @param {{ status?: string, message?: string, reason?: string }} error Empty when no answer came. */
  constructor({ status = "UNAVAILABLE", message = "The server cannot be reached.", reason = "" }) {
    super(message);
    this.name = "ApiError";
    /** The gRPC status, such as `NOT_FOUND`. */
    this.status = status;
    /** Such as `TASK_NOT_FOUND`. Empty unless the service itself answered. */
    this.reason = reason;
  }
}

/**
 * Whether `error` is a failed call with one of these gRPC statuses.
 * @param {unknown} error
 * @param {string[]} statuses
 */
export const is = (error, ...statuses) =>
  error instanceof ApiError && statuses.includes(error.status);

/**
 * Whether trying again may help. A proxy's own answer is `UNKNOWN`, and says nothing of the token.
 * @param {unknown} error
 */
export const mayPass = (error) => is(error, ...PASSING);

/** @param {Task} task */
export const isFinal = (task) => FINAL.includes(task.state);

/**
 * Waits longer after each failure in a row, up to a few seconds.
 * @param {number} failures
 * @returns {Promise<void>}
 */
export function backOff(failures) {
  const wait = Math.min(300 * 2 ** failures, 3000) * (0.5 + Math.random());
  return new Promise((resolve) => setTimeout(resolve, wait));
}

/** @param {Response} response */
async function refusalOf(response) {
  const body = await response.json().catch(() => undefined);
  if (typeof body?.status === "string") return new ApiError(body);
  const isLost = response.status > 501;
  const message = `The server answered with the HTTP status ${response.status}.`;
  return new ApiError({ status: isLost ? undefined : "UNKNOWN", message });
}

export class Client {
  /**
   * @param {object} options
   * @param {string | URL} options.server Its address, which may have a path when a proxy is in front.
   * @param {string} [options.token] A share token, or any other.
   * @param {(error?: ApiError) => void} [options.onAnswer] Hears how each call and stream fares.
   */
  constructor({ server, token = "", onAnswer = () => {} }) {
    this.server = new URL(String(server).replace(/\/?$/, "/"));
    this.token = token;
    this.onAnswer = onAnswer;
  }

  /**
   * The whole address of a path that the service gave.
   * @param {string} path
   */
  url(path) {
    return new URL(`.${path}`, this.server);
  }

  /** @param {ApiError} error */
  #failed(error) {
    this.onAnswer(error);
    return error;
  }

  /**
   * Makes a unary call, once.
   * @template {keyof Replies} M
   * @param {M} method Such as `TaskService/Get`.
   * @param {object} request
   * @param {{ signal?: AbortSignal, timeout?: number }} options The timeout is in milliseconds.
   * @returns {Promise<Replies[M]>}
   */
  async call(method, request, { signal, timeout } = {}) {
    const headers = new Headers({ "content-type": "application/json" });
    if (this.token) headers.set("authorization", `Bearer ${this.token}`);
    if (timeout) headers.set("grpc-timeout", `${timeout}m`);
    // The server keeps to the timeout, unless the connection has died.
    const signals = [signal, timeout && AbortSignal.timeout(timeout + 2000)].filter((it) => !!it);
    let reply;
    try {
      const response = await fetch(this.url(`/taskyard.v1.${method}`), {
        method: "POST",
        headers,
        body: JSON.stringify(request),
        signal: AbortSignal.any(/** @type {AbortSignal[]} */ (signals)),
      });
      reply = await (response.ok ? response.json() : refusalOf(response));
    } catch {
      signal?.throwIfAborted();
      reply = new ApiError({});
    }
    if (reply instanceof ApiError) throw this.#failed(reply);
    this.onAnswer();
    return reply;
  }

  /**
   * Makes a streaming call, once. It ends quietly when `signal` is aborted.
   * @template {keyof Streams} M
   * @param {M} method
   * @param {object} request
   * @param {{ signal?: AbortSignal }} options
   * @returns {AsyncGenerator<Streams[M], void>}
   */
  async *stream(method, request, { signal } = {}) {
    const url = this.url(`/ws/taskyard.v1.${method}`);
    url.protocol = url.protocol.replace("http", "ws");
    // A subprotocol cannot hold brackets, which encodeURIComponent leaves.
    const token = encodeURIComponent(this.token).replaceAll("(", "%28").replaceAll(")", "%29");
    const socket = new WebSocket(url, token ? [`bearer.${token}`] : []);
    /** @type {(string | number)[]} Messages, and then the code with which it closed. */
    const events = [];
    let wake = () => {};
    /** @param {string | number} event */
    const push = (event) => (events.push(event), wake());
    const leave = () => push(1000);
    socket.onopen = () => socket.send(JSON.stringify(request));
    socket.onmessage = ({ data }) => push(data);
    socket.onclose = ({ code }) => push(code);
    signal?.addEventListener("abort", leave);
    try {
      while (!signal?.aborted) {
        const event = events.shift();
        if (event === undefined) {
          const silence = setTimeout(() => push(0), SILENCE);
          await new Promise((resolve) => (wake = () => resolve(undefined)));
          clearTimeout(silence);
          continue;
        }
        if (event === 1000) return;
        const reply = typeof event === "string" ? JSON.parse(event) : { error: {} };
        if (reply.error) throw this.#failed(new ApiError(reply.error));
        this.onAnswer();
        yield reply;
      }
    } finally {
      signal?.removeEventListener("abort", leave);
      socket.close();
    }
  }

  /**
   * Reads a stream to its end, and opens it again whenever it breaks.
   * @template {keyof Streams} M
   * @param {M} method
   * @param {() => object} request Asked for at each opening, so that it can say where to resume.
   * @param {{ signal?: AbortSignal }} options
   * @returns {AsyncGenerator<Streams[M], void>}
   */
  async *follow(method, request, { signal } = {}) {
    for (let failures = 0; !signal?.aborted; await backOff(failures++)) {
      try {
        for await (const reply of this.stream(method, request(), { signal })) {
          failures = 0;
          yield reply;
        }
        return;
      } catch (error) {
        if (!mayPass(error)) throw error;
      }
    }
  }

  /**
   * Gives a task as it is now and after each change, up to a final state.
   * @param {string} id
   * @param {{ signal?: AbortSignal }} options
   */
  async *watch(id, options = {}) {
    for await (const { task } of this.follow("TaskService/Watch", () => ({ id }), options)) {
      yield task;
    }
  }

  /**
   * Gives the unfinished tasks that match, and then every match that changes. One may come twice.
   * @param {Filter} filter With a share token, `{}` is all that it covers.
   * @param {{ signal?: AbortSignal, finishedSince?: string }} options
   */
  async *watchMany(filter = {}, { signal, finishedSince } = {}) {
    const request = () => ({ filter, finishedSince });
    for await (const reply of this.follow("TaskService/WatchMany", request, { signal })) {
      yield* reply.tasks ?? [];
      finishedSince = reply.resumeTime ?? finishedSince;
    }
  }

  /**
   * An address from which a browser can save a file. It throws unless the file can be had, since a
   * link that fails tells the page nothing.
   * @param {Task} task
   * @param {File} file
   */
  async downloadUrl(task, file) {
    const url = await this.#fileUrl(task, file);
    // Only the first byte, which unlike HEAD shows that the file store has it.
    const response = await this.#fetchFile(url, file.size ? { range: "bytes=0-0" } : {});
    await response.body?.cancel();
    return url;
  }

  /**
   * A file's content.
   * @param {Task} task
   * @param {File} file
   */
  async download(task, file) {
    return this.#fetchFile(await this.#fileUrl(task, file), {});
  }

  /**
   * A browser's download sends no header, and only a share token may go in an address.
   * @param {Task} task
   * @param {File} file
   */
  async #fileUrl({ id }, file) {
    const url = this.url(file.downloadPath);
    const isFit = !this.token || this.token.startsWith("share.");
    const { token } = isFit ? this : await this.call("TaskService/Share", { id });
    if (token) url.searchParams.set("token", token);
    return url;
  }

  /**
   * @param {URL} url
   * @param {Record<string, string>} headers
   */
  async #fetchFile(url, headers) {
    const response = await fetch(url, { headers, cache: "no-store" }).catch(() => undefined);
    if (response?.ok) return response;
    throw this.#failed(response ? await refusalOf(response) : new ApiError({}));
  }
}
