// Tasks under one parent, as their caller holds them.

import type { Connection } from "./connection.js";
import { Handle, type WaitOptions } from "./handle.js";
import { Tasks } from "./tasks.js";
import { resultOf, type TaskInfo } from "./views.js";

/** The parent's handle. Its progress counts its children, and it ends when they all have. */
export class Group<Result = unknown> extends Handle<null> {
  readonly #tasks: Tasks;

  /** @internal */
  constructor(
    connection: Connection,
    id: string,
    /** In the order in which they were given. */
    readonly children: Handle<Result>[],
  ) {
    super(connection, id);
    this.#tasks = new Tasks(connection);
  }

  /** Waits for all, and gives their results in order. `TaskFailed` is of the first that has none. */
  async results(options: WaitOptions = {}): Promise<Result[]> {
    await this.finished(options);
    const { signal } = options;
    const listed = new Map<string, TaskInfo>();
    for await (const child of this.#tasks.list({ parentId: this.id }, { full: true, signal })) {
      listed.set(child.id, child);
    }
    const results: Result[] = [];
    for (const child of this.children) {
      const task = listed.get(child.id);
      // One may be the child of another, or still be stopping after the group was cancelled.
      results.push(task?.endTime ? (resultOf(task) as Result) : await child.result({ signal }));
    }
    return results;
  }
}
