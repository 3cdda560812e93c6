// Why a call failed.

const CODES = [
  "OK",
  "CANCELLED",
  "UNKNOWN",
  "INVALID_ARGUMENT",
  "DEADLINE_EXCEEDED",
  "NOT_FOUND",
  "ALREADY_EXISTS",
  "PERMISSION_DENIED",
  "RESOURCE_EXHAUSTED",
  "FAILED_PRECONDITION",
  "ABORTED",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
  "INTERNAL",
  "UNAVAILABLE",
  "DATA_LOSS",
  "UNAUTHENTICATED",
] as const;

/** An error as the addon gives it. */
export interface Refusal {
  message: string;
  code: number;
  reason: string;
  retry_after: number | null;
}

/** A call that the service refused, or that could not reach it. */
export class TaskyardError extends Error {
  override name = "TaskyardError";
  /** The gRPC status. */
  readonly code: (typeof CODES)[number];
  /** The service's own reason, such as `QUEUE_FULL` or `TASK_NOT_FOUND`. */
  readonly reason: string | undefined;
  /** In how many milliseconds the service suggests trying again. */
  readonly retryAfter: number | undefined;

  constructor(refusal: Refusal) {
    super(refusal.message);
    this.code = CODES[refusal.code] ?? "UNKNOWN";
    this.reason = refusal.reason || undefined;
    this.retryAfter = refusal.retry_after === null ? undefined : refusal.retry_after * 1000;
  }
}

/** A value does not fit its schema, or JSON cannot carry it. */
export class InvalidValue extends TypeError {
  override name = "InvalidValue";
}

/** Thrown by a handler, it fails the task at once, because trying again cannot help. */
export class Permanent extends Error {
  override name = "Permanent";
}
