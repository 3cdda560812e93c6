//! A failover to a copy of the database that lags, and what the checks must then excuse.
//!
//! What was committed after the copy was taken is lost, so tasks may vanish or run again, and
//! revisions repeat. What callers were told of the tasks that were then unfinished is set aside.
//! Every other task, and all of the final record, is checked as ever.

use std::{ops::Range, path::Path};

use super::{
    callers::Callers,
    history::{History, Record, Told},
    *,
};

/// How far the copy lags.
const LAG_IN_TASKS: u64 = 100;

/// Copies the server's folder, lets the service go on, and puts the copy back. The nodes run throughout.
pub async fn fail_over(server: &mut OwnServer, folder: &Path, callers: &Callers) {
    let (copy, start) = (folder.with_extension("copy"), SystemTime::now());
    server.crash();
    let copied = tokio::process::Command::new("cp").arg("-a").args([folder, &copy]).status().await;
    server.resume();
    assert!(copied.unwrap().success());

    let enough = callers.history().acknowledged + LAG_IN_TASKS;
    patiently(async || callers.history().acknowledged >= enough).await;
    server.crash();
    callers.history().lost_times.push(start..SystemTime::now());
    std::fs::remove_dir_all(folder).unwrap();
    std::fs::rename(copy, folder).unwrap();
    server.resume();
}

/// Whether a failover may have lost a commit that was made in this time.
pub fn overlaps(lost_times: &[Range<SystemTime>], time: Range<SystemTime>) -> bool {
    lost_times.iter().any(|lost| time.start <= lost.end && lost.start <= time.end)
}

/// Takes out of the history whatever a failover may have undone, and counts the tasks that vanished.
pub fn set_aside(history: &mut History, record: &Record) -> usize {
    let History { tasks, watches, lost_times, .. } = history;
    let (before, now) = (tasks.len(), SystemTime::now());
    let mut doubtful = std::collections::HashSet::new();
    tasks.retain(|id, told| {
        let stored = record.tasks.get(id);
        let start = earliest_creation(told, stored);
        let may_have_vanished = overlaps(lost_times, start..told.first_heard.unwrap_or(now));
        let end = told.seen_final.filter(|_| !told.was_retried).unwrap_or(now);
        if may_have_vanished || overlaps(lost_times, start..end) {
            doubtful.insert(id.clone());
            *told =
                Told { acknowledged: told.acknowledged.take(), fed: told.fed, ..Told::default() };
        }
        stored.is_some() || !may_have_vanished
    });
    watches.retain(|watch| tasks.contains_key(&watch.id) && !doubtful.contains(&watch.id));
    before - tasks.len()
}

/// A time before any commit of a task with this id, in the lost history or in the kept one.
fn earliest_creation(told: &Told, stored: Option<&Task>) -> SystemTime {
    let due = stored.and_then(|task| task.spec.as_ref()?.labels.get("due")?.parse().ok());
    let created = told.sightings.iter().map(|seen| seen.created);
    let times = created.chain([stored.and_then(|task| task.create_time), due]);
    let times = times.flatten().map(|at| time(Some(at)));
    times.chain(told.sent).min().unwrap_or(SystemTime::UNIX_EPOCH)
}
