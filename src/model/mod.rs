//! What is true of tasks, queues and schedules. No async, SQL or protobuf, and time is an argument.
//!
//! Types that derive `Serialize` are stored by position (see [`codec`]): add a field only at the
//! end and with `#[serde(default)]`, and never rename a variant.

mod backlog;
mod board;
pub mod codec;
mod dispatch;
mod filter;
pub mod graph;
mod index;
mod lane;
mod ledger;
mod lifecycle;
mod queue;
mod rate;
mod refusal;
mod retry;
mod schedule;
mod spec;
mod task;
mod time;
mod worker;

pub use board::{Board, Change, QueueView};
pub use dispatch::{Claim, Seat};
pub use filter::{Filter, Scope};
pub use index::{Shelf, Tag};
pub use lane::Ticket;
pub use ledger::{Cascade, Entry, Follow, Head, Ledger};
pub use lifecycle::{Stand, Task};
pub use queue::{DEFAULT_QUEUE, Queue, QueueField, QueueSettings, WhenFull};
pub use rate::Rate;
pub use refusal::Refusal;
pub use retry::RetryPolicy;
pub use schedule::{Firings, Schedule};
pub use spec::{Definition, Draft, GROUP, NotBefore, Payload, Placement, Spec};
pub use task::{
    Attempt, AttemptId, Counts, Failure, FailureReason, File, Outcome, Progress, Seq, State,
    WaitReason,
};
pub use time::Time;
pub use worker::{NodeId, Worker, WorkerId};

/// An id, key or name. Shared, since one is copied into many indexes.
pub type Name = std::sync::Arc<str>;
