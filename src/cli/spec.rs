//! The flags that describe a task.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser, value_parser};
use prost_types::{Duration, Timestamp};

use super::{parse, payload};
use crate::proto::{
    RetryPolicy, TaskSpec, Unique,
    task_spec::{Expiry, NotBefore},
};

/// One task from the command line, or a file of them.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct TaskFlags {
    /// Selects the handler
    #[arg(required_unless_present = "file")]
    kind: Option<String>,
    /// JSON or any text, or - for standard input
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// One TaskSpec a line, as JSON; - is standard input. Flags fill in what a line leaves out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["payload", "content_type", "id", "unique", "replace", "until_finished"])]
    pub file: Option<PathBuf>,
    /// The payload's type [default: application/json if it is JSON, else text or data]
    #[arg(long, value_name = "TYPE", help_heading = "Task", requires = "payload")]
    content_type: Option<String>,
    /// Choose the id, which makes submitting safe to repeat
    #[arg(long, help_heading = "Task", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// The queue [default: the kind's, or "default"]
    #[arg(long, help_heading = "Task")]
    queue: Option<String>,
    /// A title for people
    #[arg(long, help_heading = "Task")]
    title: Option<String>,
    /// Within a queue, higher starts first
    #[arg(long, value_name = "N", allow_negative_numbers = true, help_heading = "Task")]
    priority: Option<i32>,
    /// Whom the work is for; keys take turns, and per-key limits apply to each
    #[arg(long, help_heading = "Task")]
    key: Option<String>,
    /// A label to filter on; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::label, help_heading = "Task")]
    label: Vec<(String, String)>,
    /// Start no sooner than this long from now
    #[arg(long, value_name = "DURATION", value_parser = parse::span, help_heading = "Task")]
    delay: Option<Duration>,
    /// Start no sooner than this time, such as "2030-01-31 09:00"
    #[arg(long, value_name = "TIME", value_parser = parse::time, help_heading = "Task")]
    #[arg(conflicts_with = "delay")]
    run_time: Option<Timestamp>,
    /// Fail as expired unless it starts within this long; 0s is never [default: the kind's]
    #[arg(long, value_name = "DURATION", value_parser = parse::span, help_heading = "Task")]
    ttl: Option<Duration>,
    /// Fail as expired unless it starts by this time
    #[arg(long, visible_alias = "expire-time", value_name = "TIME", value_parser = parse::time)]
    #[arg(conflicts_with = "ttl", help_heading = "Task")]
    expire_at: Option<Timestamp>,
    /// Start only after `taskyard release`
    #[arg(long, help_heading = "Task")]
    hold: bool,
    /// Make no task while one of this kind and queue with this unique key has not started
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new(), help_heading = "Unique")]
    unique: Option<String>,
    /// Give that task this payload, run time and expiry; with --delay, a debounce
    #[arg(long, requires = "unique", help_heading = "Unique")]
    replace: bool,
    /// Hold the unique key until the task has finished, and not only until it starts
    #[arg(long, requires = "unique", conflicts_with = "replace", help_heading = "Unique")]
    until_finished: bool,
    /// The limit for one attempt
    #[arg(long, value_name = "DURATION", value_parser = parse::span, help_heading = "Attempts")]
    timeout: Option<Duration>,
    /// How many attempts may fail [default: the kind's, or 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Attempts")]
    max_attempts: Option<u32>,
    /// The wait after the first failure, which then doubles [default: the kind's, or 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse::span, help_heading = "Attempts")]
    initial_backoff: Option<Duration>,
    /// The longest wait after a failure [default: the kind's, or 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse::span, help_heading = "Attempts")]
    max_backoff: Option<Duration>,
    /// Snoozes beyond this many count as failures [default: the kind's, or 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Attempts")]
    max_snoozes: Option<u32>,
    /// Tasks that must finish first
    #[arg(long, value_name = "ID", value_delimiter = ',', help_heading = "Graph")]
    depends_on: Vec<String>,
    /// Make it a child of this held task
    #[arg(long, visible_alias = "parent-id", value_name = "ID", help_heading = "Graph")]
    parent: Option<String>,
    /// Run even if a dependency or child did not succeed
    #[arg(long, help_heading = "Graph")]
    always_run: bool,
    /// A kind to submit whenever this task reaches a final state
    #[arg(long, value_name = "KIND", help_heading = "Graph")]
    on_finish: Option<String>,
}

impl TaskFlags {
    /// The task or, with a file, what its lines start from.
    pub fn spec(self) -> Result<TaskSpec> {
        let retry = RetryPolicy {
            max_attempts: self.max_attempts.unwrap_or_default(),
            initial_backoff: self.initial_backoff,
            max_backoff: self.max_backoff,
            max_snoozes: self.max_snoozes.unwrap_or_default(),
        };
        Ok(TaskSpec {
            defaults: None,
            kind: self.kind.unwrap_or_default(),
            payload: self
                .payload
                .map(|given| payload::read(given, self.content_type))
                .transpose()?,
            id: self.id.unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            priority: self.priority.unwrap_or_default(),
            key: self.key.unwrap_or_default(),
            labels: self.label.into_iter().collect(),
            not_before: self.delay.map(NotBefore::Delay).or(self.run_time.map(NotBefore::RunTime)),
            expiry: self.ttl.map(Expiry::Ttl).or(self.expire_at.map(Expiry::ExpireTime)),
            unique: self.unique.map(|key| Unique {
                key,
                replace: self.replace,
                until_finished: self.until_finished,
            }),
            timeout: self.timeout,
            retry: (retry != RetryPolicy::default()).then_some(retry),
            hold: self.hold,
            depends_on: self.depends_on,
            parent_id: self.parent.unwrap_or_default(),
            always_run: self.always_run,
            on_finish: self.on_finish.unwrap_or_default(),
            title: self.title.unwrap_or_default(),
        })
    }
}
