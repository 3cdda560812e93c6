//! The API's values in words.

use std::{collections::BTreeMap, sync::LazyLock};

use indicatif::HumanBytes;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::parse::STATES;
use crate::proto::{Counts, Failure, Payload, Progress, Task, TaskSpec, Unique, WaitReason};

/// How much of a payload or message fits on a line of a table.
const EXCERPT_CHARS: usize = 200;

/// An enum value's name less its prefix: `WAIT_REASON_NO_WORKER` is "no worker".
pub fn words(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).replace('_', " ").to_lowercase()
}

/// The state and, if the task waits, why.
pub fn state(task: &Task) -> String {
    let state = words(task.state().as_str_name(), "STATE_");
    match task.wait_reason() {
        _ if task.cancel_time.is_some() && !task.state().is_final() => state + " (stopping)",
        WaitReason::Unspecified => state,
        WaitReason::Order => state + " (behind an earlier task of its key)",
        reason => format!("{state} ({})", words(reason.as_str_name(), "WAIT_REASON_")),
    }
}

pub fn spec(task: &Task) -> &TaskSpec {
    static NONE: LazyLock<TaskSpec> = LazyLock::new(TaskSpec::default);
    task.spec.as_ref().unwrap_or(&NONE)
}

pub fn unique(unique: &Unique) -> String {
    let manner = match unique {
        Unique { replace: true, .. } => " (replace)",
        Unique { until_finished: true, .. } => " (until finished)",
        _ => "",
    };
    format!("{}{manner}", unique.key)
}

/// How far, without the message: `3/8 (37%)`, or only `3` when the total is unknown.
pub fn amount(progress: &Progress) -> String {
    match (progress.done, progress.total) {
        (0, 0) => String::new(),
        (done, 0) => done.to_string(),
        (done, total) => {
            format!("{done}/{total} ({}%)", u128::from(done) * 100 / u128::from(total))
        }
    }
}

pub fn progress(progress: &Progress) -> String {
    format!("{} {}", amount(progress), progress.message).trim().into()
}

pub fn failure(failure: &Failure) -> String {
    let reason = words(failure.reason().as_str_name(), "FAILURE_REASON_");
    match failure.message.trim_end() {
        "" => reason,
        message => format!("{reason}: {message}"),
    }
}

/// The counts in the order of [`STATES`].
pub fn numbers(counts: &Counts) -> [u64; 6] {
    let Counts { waiting, queued, running, succeeded, failed, cancelled } = *counts;
    [waiting, queued, running, succeeded, failed, cancelled]
}

/// The counts that are not zero: `2 running, 5 succeeded`.
pub fn counts(counts: &Counts) -> String {
    let named = numbers(counts).into_iter().zip(STATES).filter(|(count, _)| *count > 0);
    named.map(|(count, name)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// `1 task`, `2 tasks`.
pub fn tasks(count: u64) -> String {
    format!("{count} task{}", if count == 1 { "" } else { "s" })
}

pub fn labels(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

/// The start of the text's first line.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    let start: String = text.lines().next().unwrap_or("").chars().take(EXCERPT_CHARS).collect();
    if start.len() < text.len() { start + "…" } else { start }
}

/// A failure's first line, without the colon that leads to the rest.
pub fn headline(failure: &str) -> String {
    excerpt(failure.lines().next().unwrap_or("").trim_end_matches(':'))
}

pub fn payload(payload: &Payload) -> String {
    let size = HumanBytes(payload.as_bytes().len() as u64);
    match str::from_utf8(payload.as_bytes()).map(excerpt) {
        Ok(start) if start.ends_with('…') => format!("{start} ({size})"),
        Ok(whole) => whole,
        Err(_) => format!("{size} of data"),
    }
}

/// A time in the local zone.
pub fn time(time: Option<prost_types::Timestamp>) -> String {
    let time = time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok());
    or_blank(time, |time| {
        time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    })
}

/// A duration to the millisecond, or from a minute up to the second.
pub fn duration(duration: Option<prost_types::Duration>) -> String {
    const DAY: i64 = 24 * 60 * 60;
    or_blank(duration, |prost_types::Duration { seconds, nanos }| {
        let nanos = if seconds < 60 { nanos - nanos % 1_000_000 } else { 0 };
        match (seconds / DAY, SignedDuration::new(seconds % DAY, nanos)) {
            (0, rest) if (1..60).contains(&seconds) => {
                format!("{}s", rest.as_millis() as f64 / 1e3)
            }
            (0, rest) => format!("{rest:#}"),
            (days, rest) if rest.is_zero() => format!("{days}d"),
            (days, rest) => format!("{days}d {rest:#}"),
        }
    })
}

pub fn or_blank<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}
