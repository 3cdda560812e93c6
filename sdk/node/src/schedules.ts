// Recurring work.

import type { Connection } from "./connection.js";
import { type Fields, flag, same, text, time, write } from "./fields.js";
import { Handle } from "./handle.js";
import { type Spec, writeGraph } from "./spec.js";
import { date, type State, type Wire, word } from "./views.js";

export interface Schedule {
  /** Five fields, six with leading seconds, or a nickname such as `@daily`. */
  cron: string;
  /** Each firing is a group of these. Their ids are names for `dependsOn`. */
  tasks: readonly Spec[];
  /** An IANA name. Default UTC. */
  timeZone?: string | undefined;
  /** Left out, it stays as it is. */
  paused?: boolean | undefined;
  /** By default a firing is skipped while the one before is unfinished. */
  allowOverlap?: boolean | undefined;
  /** By default the latest time that was missed in an outage is made up. */
  skipMissed?: boolean | undefined;
}

export interface ScheduleInfo {
  name: string;
  cron: string;
  timeZone: string;
  /** The kind of each step. */
  kinds: string[];
  paused: boolean;
  allowOverlap: boolean;
  skipMissed: boolean;
  status: "active" | "paused" | "blocked" | "undeclared";
  /** Why it does not fire, unless it is active or paused. */
  statusMessage: string;
  /** The next five. */
  nextTimes: Date[];
  lastFireTime: Date | undefined;
  lastTaskId: string | undefined;
  lastOutcome: State | undefined;
}

type WireSchedule = Wire<ScheduleInfo> & { tasks?: { kind: string }[] };

const FIELDS: Fields<Schedule> = {
  cron: text,
  tasks: same,
  timeZone: text,
  paused: flag,
  allowOverlap: flag,
  skipMissed: flag,
};

export class Schedules {
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Creates or replaces a schedule, so every process may do so as it starts. */
  async set(name: string, schedule: Schedule): Promise<ScheduleInfo> {
    const written = write(schedule, FIELDS, "a schedule");
    if (!Array.isArray(schedule.tasks)) throw new TypeError("tasks must be an array of specs");
    const tasks = (await writeGraph(schedule.tasks, { local: true })).map(([spec, text]) => ({
      ...(JSON.parse(spec) as object),
      payload: { text, contentType: "application/json" },
    }));
    return scheduleInfo(await this.#call("PutSchedule", { schedule: { name, ...written, tasks } }));
  }

  async get(name: string): Promise<ScheduleInfo> {
    return scheduleInfo(await this.#call("GetSchedule", { name }));
  }

  async list(): Promise<ScheduleInfo[]> {
    const schedules = await this.#connection.all<WireSchedule>("ListSchedules", "schedules");
    return schedules.map(scheduleInfo);
  }

  pause(name: string): Promise<ScheduleInfo> {
    return this.#setPaused(name, true);
  }

  resume(name: string): Promise<ScheduleInfo> {
    return this.#setPaused(name, false);
  }

  /** Fires it now, or as at `dueTime` for a backfill, and gives the firing's group. */
  async trigger(name: string, dueTime?: Date): Promise<Handle> {
    const request = { name, dueTime: dueTime && time(dueTime, "dueTime") };
    const { taskId } = await this.#connection.call<{ taskId: string }>("TriggerSchedule", request);
    return new Handle(this.#connection, taskId);
  }

  async delete(name: string): Promise<void> {
    await this.#connection.call("DeleteSchedule", { name });
  }

  async #setPaused(name: string, paused: boolean) {
    const schedule = { ...(await this.#call("GetSchedule", { name })), paused };
    return scheduleInfo(await this.#call("PutSchedule", { schedule }));
  }

  async #call(method: string, request: object) {
    return (await this.#connection.call<{ schedule: WireSchedule }>(method, request)).schedule;
  }
}

function scheduleInfo(schedule: WireSchedule): ScheduleInfo {
  return {
    name: schedule.name ?? "",
    cron: schedule.cron ?? "",
    timeZone: schedule.timeZone ?? "UTC",
    kinds: (schedule.tasks ?? []).map((task) => task.kind),
    paused: schedule.paused ?? false,
    allowOverlap: schedule.allowOverlap ?? false,
    skipMissed: schedule.skipMissed ?? false,
    status: word("SCHEDULE_STATUS", schedule.status) as ScheduleInfo["status"],
    statusMessage: schedule.statusMessage ?? "",
    nextTimes: (schedule.nextTimes ?? []).map((time) => new Date(time)),
    lastFireTime: date(schedule.lastFireTime),
    lastTaskId: schedule.lastTaskId,
    lastOutcome: word("STATE", schedule.lastOutcome) as State | undefined,
  };
}
