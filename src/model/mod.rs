//! What is true of tasks, queues and schedules, and every decision about them. No async, SQL or
//! protobuf, and time is an argument.
//!
//! - [`Core`] is all that the leader holds in memory: the `metadata`, the `scheduler`, the workers'
//!   `sessions` and a `cache` of tasks.
//! - [`decide`] has what each command does to it.
//! - `lifecycle` has every change that one task can undergo.

mod batch;
mod cache;
mod core;
mod cron;
pub mod decide;
pub mod failure_group;
mod filter;
mod graph;
pub mod history;
mod index;
mod kinds;
pub mod lifecycle;
mod metadata;
mod new_tags;
mod queue;
mod rate;
mod refusal;
mod retry;
mod schedule;
mod scheduler;
mod seal;
mod sessions;
mod spec;
mod steps;
mod task;
mod time;

pub use batch::{Batch, Change, Event, LogChunk};
pub use cache::{
    Alias, Loaded, Missing, PAGE, Relation, RelativesPage, RelativesWanted, Wants, time_of_id,
};
#[cfg(test)]
pub use cron::Calendar;
pub use filter::{Filter, Scope};
pub use index::{IndexKey, Tag, UniqueKey};
pub use kinds::{Declared, Defaults, KindSettings, Kinds};
pub use lifecycle::{Summary, Task};
pub use metadata::{Cascade, CascadeKind, Follow, Head, Metadata, Table};
pub use queue::{
    Configured, DEFAULT_QUEUE, Field, KeySettings, Pool, Queue, QueueSettings, Settings, WhenFull,
};
pub use rate::{Rate, RateUse};
pub use refusal::Refusal;
pub use retry::RetryPolicy;
pub use schedule::{Firings, Schedule, ScheduleStatus};
pub use scheduler::{Entry, KeyView, QueueView};
pub use sessions::{Assignment, Instruction, StreamId, Worker, WorkerId};
pub use spec::{
    Definition, Draft, GROUP, IdOrigin, Payload, Placement, Spec, Unique, When, fingerprint,
};
pub use task::{
    Attempt, AttemptId, AttemptKey, Counts, Failure, FailureReason, File, Outcome, Progress, Seq,
    State, WaitReason,
};
pub use time::{Deadline, Now, Time};

pub use self::core::{Core, Unfinished};

/// An id, key or name. Shared, since one is copied into many indexes.
pub type Name = std::sync::Arc<str>;
