// The parts of taskyard.v1 that the pages use, as protobuf JSON: a field at its default is left
// out, and 64-bit integers, times and durations are strings.

export type State = "waiting" | "queued" | "running" | "succeeded" | "failed" | "cancelled";
export type Counts = Partial<Record<State, string>>;
export type Payload = { text?: string; data?: string; contentType?: string };
export type Failure = { reason?: string; message?: string };
export type File = { name: string; size?: string; downloadPath: string };
export type Rate = { limit?: number; per?: string; burst?: number };

export interface TaskSpec {
  id?: string;
  kind?: string;
  title?: string;
  queue?: string;
  key?: string;
  priority?: number;
  labels?: Record<string, string>;
  payload?: Payload;
  timeout?: string;
  retry?: { maxAttempts?: number };
  dependsOn?: string[];
  parentId?: string;
  alwaysRun?: boolean;
  onFinish?: string;
  unique?: { key?: string };
}

export interface Attempt {
  number: number;
  worker?: string;
  startTime: string;
  endTime?: string;
  failure?: Failure;
}

export interface Task {
  id: string;
  spec?: TaskSpec;
  state: string;
  waitReason?: string;
  progress?: { done?: string; total?: string; message?: string };
  result?: Payload;
  failure?: Failure;
  revision?: string;
  createTime: string;
  startTime?: string;
  endTime?: string;
  cancelTime?: string;
  nextRunTime?: string;
  expireTime?: string;
  spawns?: number;
  attempts?: Attempt[];
  files?: File[];
  children?: Counts;
}

export interface Filter {
  queue?: string;
  kind?: string;
  key?: string;
  parentId?: string;
  states?: string[];
  labels?: Record<string, string>;
  createdAfter?: string;
  createdBefore?: string;
  endedAfter?: string;
  endedBefore?: string;
  dependsOn?: string;
  failureReason?: string;
  failureContains?: string;
  failureGroup?: string;
}

export interface Group {
  name?: string;
  count: string;
  exampleId?: string;
  filter: Filter;
  exampleFailure?: Failure;
  exampleEndTime?: string;
}

export type Tally = { count?: string; relatives?: string; spared?: string };
export type Timing = { count?: string; mean?: string; max?: string };
export type Activity = { finished?: Counts; wait?: Timing; run?: Timing };

export interface History {
  step: string;
  periods: { startTime: string; activity: Activity }[];
  kinds?: { queue?: string; kind?: string; activity: Activity }[];
}

export interface Caller {
  name?: string;
  roles?: string[];
  allQueues?: boolean;
  queues?: string[];
  time?: string;
}

export interface Key {
  key: string;
  settings?: {
    weight?: number;
    concurrency?: number;
    rate?: Rate;
    capacity?: string;
    paused?: boolean;
  };
  counts?: Counts;
}

export interface Member {
  name?: string;
  address?: string;
  leader?: boolean;
  version?: string;
  startTime?: string;
}

export interface QueueSettings {
  paused?: boolean;
  concurrency?: number;
  maxConcurrency?: number;
  keepAlive?: string;
  capacity?: string;
  whenFull?: string;
  rate?: Rate;
  keyConcurrency?: number;
  keyRate?: Rate;
  keyCapacity?: string;
  retention?: string;
  ordered?: boolean;
  within?: string;
}

export interface Queue {
  name: string;
  settings?: QueueSettings;
  counts?: Counts;
  finished?: Counts;
  currentConcurrency?: number;
  oldestQueuedAge?: string;
}

export interface Schedule {
  name: string;
  cron: string;
  timeZone?: string;
  tasks?: TaskSpec[];
  paused?: boolean;
  nextTimes?: string[];
  lastFireTime?: string;
  status?: string;
  statusMessage?: string;
  lastTaskId?: string;
  lastOutcome?: string;
  allowOverlap?: boolean;
  skipMissed?: boolean;
  declared?: boolean;
}

export interface Worker {
  name?: string;
  kinds?: string[];
  queues?: string[];
  slots?: number;
  running?: number;
  lastSeenTime?: string;
  draining?: boolean;
  disconnected?: boolean;
}

export interface Replies {
  "TaskService/Submit": { task: Task; duplicate?: boolean };
  "TaskService/Get": { task: Task };
  "TaskService/List": { tasks?: Task[]; nextPageToken?: string };
  "TaskService/Release": object;
  "TaskService/Summarize": { total?: string; groups?: Group[]; groupCount?: string };
  "TaskService/GetGraph": { tasks?: Task[]; partial?: boolean };
  "TaskService/Update": Tally;
  "TaskService/Cancel": Tally;
  "TaskService/Retry": Tally;
  "TaskService/Delete": Tally;
  "TaskService/Share": { path: string; token: string; expireTime: string };
  "QueueService/GetQueue": { queue: Queue };
  "QueueService/ListQueues": { queues?: Queue[]; nextPageToken?: string };
  "QueueService/UpdateQueue": object;
  "QueueService/DeleteQueue": object;
  "QueueService/ListKeys": { keys?: Key[]; nextPageToken?: string };
  "QueueService/UpdateKey": object;
  "QueueService/GetHistory": History;
  "NodeService/GetCaller": Caller;
  "NodeService/ListNodes": { nodes?: Member[] };
  "ScheduleService/ListSchedules": { schedules?: Schedule[]; nextPageToken?: string };
  "ScheduleService/GetSchedule": { schedule: Schedule };
  "ScheduleService/PutSchedule": { schedule: Schedule };
  "ScheduleService/TriggerSchedule": { taskId: string };
  "ScheduleService/DeleteSchedule": object;
  "WorkerService/ListWorkers": { workers?: Worker[]; nextPageToken?: string };
}

export interface Streams {
  "TaskService/Watch": { task: Task };
  "TaskService/WatchMany": { tasks?: Task[]; resumeTime?: string };
  "TaskService/ReadLog": { attempt?: number; text?: string; cursor?: string };
}

/** What `h` and `patch` take as content. Strings become text nodes, and empty values nothing. */
export type Content = Node | string | false | undefined | Content[];

/** Where a page draws, and for how long. */
export interface Page {
  root: HTMLElement;
  params: URLSearchParams;
  /** Aborted when the visitor leaves the page. */
  signal: AbortSignal;
  /** Ends the page, and explains this error in its place. */
  fail(error: unknown): void;
}
