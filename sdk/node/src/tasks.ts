// Reads and changes every task that matches a filter.

import type { Abortable, Connection } from "./connection.js";
import { type Changes, type Share, share, type ShareOptions, writeChanges } from "./control.js";
import { constant, count, flag, time, write } from "./fields.js";
import { type Filter, readFilter, writeFilter } from "./filter.js";
import { number, type TaskInfo, taskInfo, type Wire } from "./views.js";

export interface DryRun {
  /** Only counts. */
  dryRun?: boolean | undefined;
}

export interface SummaryOptions {
  /** Failures that differ only in numbers and ids are one group. */
  groupBy?: "state" | "queue" | "kind" | "key" | "failure" | undefined;
  /** How many groups to give. Default 50. */
  limit?: number | undefined;
}

export interface Summary {
  total: number;
  /** The largest first, each with a filter that selects it. */
  groups: { name: string; count: number; exampleId: string; filter: Filter }[];
}

/** Each change gives how many tasks it changed, and refuses an empty filter. */
export class Tasks {
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Newest first, a page at a time. With `full`, each has its input and result. */
  list(
    filter: Filter = {},
    { full, signal }: Abortable & { full?: boolean | undefined } = {},
  ): AsyncGenerator<TaskInfo, void> {
    const request = { filter: writeFilter(filter), pageSize: 1000, full };
    return this.#connection.stream("List", request, taskInfo<unknown>, signal);
  }

  /**
   * The unfinished tasks that match, and then each change, until the reader leaves. It resumes by
   * itself and misses nothing, but a task may come twice: keep the higher `revision`.
   */
  watch(
    filter: Omit<Filter, "states"> = {},
    { finishedSince, signal }: Abortable & { finishedSince?: Date | undefined } = {},
  ): AsyncGenerator<TaskInfo, void> {
    const since = finishedSince && time(finishedSince, "finishedSince");
    const request = { filter: writeFilter(filter), finishedSince: since };
    return this.#connection.stream("WatchMany", request, taskInfo<unknown>, signal);
  }

  /** Counts the tasks that match, in groups. */
  async summarize(filter: Filter = {}, options: SummaryOptions = {}): Promise<Summary> {
    const grouping = write(options, { groupBy: constant("GROUP_BY"), limit: count }, "a summary");
    const request = { filter: writeFilter(filter), ...grouping };
    const reply = await this.#connection.call<Wire<Summary>>("Summarize", request);
    const groups = (reply.groups ?? []).map(({ name = "", count, exampleId = "", filter }) => {
      return { name, count: number(count), exampleId, filter: readFilter(filter) };
    });
    return { total: number(reply.total), groups };
  }

  cancel(filter: Filter, options: DryRun = {}): Promise<number> {
    return this.#change("Cancel", filter, options);
  }

  retry(filter: Filter, options: DryRun = {}): Promise<number> {
    return this.#change("Retry", filter, options);
  }

  update(filter: Filter, changes: Changes, options: DryRun = {}): Promise<number> {
    return this.#change("Update", filter, options, changes);
  }

  delete(filter: Filter, options: DryRun = {}): Promise<number> {
    return this.#change("Delete", filter, options);
  }

  /** A link that shows them all, later ones too. The filter must name a key, label or parent. */
  async share(filter: Filter, options: Pick<ShareOptions, "ttl"> = {}): Promise<Share> {
    return share(this.#connection, { filter: writeFilter(filter) }, options);
  }

  async #change(method: string, filter: Filter, options: DryRun, changes: Changes = {}) {
    const request = {
      filter: writeFilter(filter),
      ...write(options, { dryRun: flag }, "a change by filter"),
      ...writeChanges(changes),
    };
    return number((await this.#connection.call<{ count?: string }>(method, request)).count);
  }
}
