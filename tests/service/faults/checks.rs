//! Holds a history to each guarantee. A check gives the cases that break it.

use std::collections::{BTreeMap, HashMap};

use super::{
    cluster::{CONCURRENCY, FAVOURED, KEY_CONCURRENCY, RATE},
    failover::overlaps,
    history::{History, Record, Sighting, Told},
    promises::*,
    worker::SLOTS,
    *,
};

pub type Violations = Vec<String>;

pub fn all(history: &History, record: &Record) -> BTreeMap<&'static str, Violations> {
    macro_rules! by_name {
        ($($check:ident),*) => { [$((stringify!($check), $check(history, record))),*].into() };
    }
    by_name!(
        an_acknowledged_task_is_never_lost,
        a_task_has_one_recorded_outcome,
        a_final_state_changes_only_by_retry,
        no_limit_is_exceeded,
        a_watch_never_goes_backwards_or_misses_the_end,
        nothing_starts_early_or_before_what_it_waits_for,
        no_caller_sees_beyond_its_token,
        every_node_counts_what_is_stored,
        a_fault_shows_only_as_an_outage,
        a_unique_key_has_one_unstarted_task,
        a_spawns_children_exist_all_or_none_and_once,
        an_ordered_key_never_overtakes,
        nothing_starts_after_its_expiry
    )
}

/// Each stored task with what was said of it, and the first `problem` that either has.
pub fn each_task(
    history: &History,
    record: &Record,
    problem: impl Fn(&Task, &Told) -> Option<&'static str>,
) -> Violations {
    let untold = Told::default();
    let cases = record.tasks.values().filter_map(|task| {
        let told = history.tasks.get(&task.id).unwrap_or(&untold);
        let Told { sightings, assignments, .. } = told;
        Some(format!(
            "{}: {task:?}, seen as {sightings:?}, given as {assignments:?}",
            problem(task, told)?
        ))
    });
    cases.collect()
}

/// The first of these problems that there is.
pub fn first<const N: usize>(problems: [(bool, &'static str); N]) -> Option<&'static str> {
    problems.into_iter().find_map(|(is_there, problem)| is_there.then_some(problem))
}

pub fn spec(task: &Task) -> &TaskSpec {
    task.spec.as_ref().unwrap()
}

/// Nor is one that was only shown, nor any revision of it; and each runs to its end.
fn an_acknowledged_task_is_never_lost(history: &History, record: &Record) -> Violations {
    let missing = history.tasks.keys().filter(|id| !record.tasks.contains_key(*id));
    let stored = each_task(history, record, |task, told| {
        let as_stored =
            |sent: &TaskSpec| TaskSpec { queue: spec(task).queue.clone(), ..sent.clone() };
        first([
            (
                told.acknowledged.as_deref().is_some_and(|sent| as_stored(sent) != *spec(task)),
                "changed",
            ),
            (told.sightings.iter().any(|seen| seen.created != task.create_time), "made twice"),
            (told.sightings.iter().any(|seen| seen.revision > task.revision), "lost a revision"),
            (!task.state().is_final(), "stuck"),
        ])
    });
    missing.map(|id| format!("{id} is gone")).chain(stored).collect()
}

fn a_task_has_one_recorded_outcome(history: &History, record: &Record) -> Violations {
    let mut follow_ups = HashMap::<String, usize>::new();
    for task in record.tasks.values().filter(|task| spec(task).retry.is_none()) {
        let payload = spec(task).payload.as_ref().map_or(&[][..], Payload::as_bytes);
        if let Ok(finished) = json::from_slice::<Task>(payload) {
            *follow_ups.entry(finished.id).or_default() += 1;
        }
    }
    let mut violations = each_task(history, record, |task, told| {
        let attempt = |number: u32| task.attempts.iter().find(|known| known.number == number);
        // An attempt that spawned has no failure either.
        let unfailed = task.attempts.iter().filter(|run| run.failure.is_none());
        let winners: Vec<_> = unfailed.skip(task.spawns as usize).collect();
        let has_won = task.state() == State::Succeeded && spec(task).kind != "group";
        let is_winners = || match (spec(task).kind.as_str(), &winners[..]) {
            ("job" | "export", [winner]) => {
                result(task) == format!("{}/{}", task.id, winner.number)
            }
            ("python" | "node", [winner]) => {
                result(task) == format!("\"{}/{}\"", task.id, winner.number)
            }
            ("echo", _) => {
                result(task).as_bytes() == spec(task).payload.as_ref().unwrap().as_bytes()
            }
            _ => true,
        };
        let is_anothers = |given: &history::Given| {
            attempt(given.attempt).is_none_or(|known| known.worker != *given.worker)
        };
        let mut given: Vec<_> = told.assignments.iter().map(|given| given.attempt).collect();
        given.sort_unstable();
        // A settled success is the outcome, unless its attempt had been taken away.
        let is_dropped = |number: &u32| {
            let failure = attempt(*number).map(|known| known.failure.as_ref().map(Failure::reason));
            !matches!(
                failure,
                Some(None | Some(FailureReason::WorkerLost | FailureReason::Cancelled))
            )
        };
        let files = usize::from(spec(task).kind == "export");
        // An upload is a commit like any other, and its attempt may outlast the failover.
        let may_have_lost_its_file = || {
            let attempt = winners.iter().map(|run| time(run.start_time)..time(run.end_time)).next();
            task.files.is_empty() && attempt.is_some_and(|time| overlaps(&history.lost_times, time))
        };
        let follow_ups = follow_ups.get(&task.id).copied().unwrap_or(0);
        first([
            (
                task.state().is_final() && winners.len() != usize::from(has_won),
                "wrong attempts won",
            ),
            (has_won && !is_winners(), "has another attempt's result"),
            (told.assignments.iter().any(is_anothers), "an assignment is not on record"),
            (given.windows(2).any(|pair| pair[0] == pair[1]), "an attempt was started twice"),
            (told.settled.iter().any(is_dropped), "a settled success is not on record"),
            (has_won && task.files.len() != files && !may_have_lost_its_file(), "wrong files"),
            (follow_ups != usize::from(!spec(task).on_finish.is_empty()), "wrong on_finish tasks"),
        ])
    });
    let wrong_files = record.files.iter().filter(|(id, content)| {
        !content.as_ref().is_ok_and(|content| content == result(&record.tasks[id]).as_bytes())
    });
    violations.extend(wrong_files.map(|(id, content)| format!("{id} has the file {content:?}")));
    violations
}

/// Nor does a revision read differently to two callers, nor is a Cancel forgotten.
fn a_final_state_changes_only_by_retry(history: &History, record: &Record) -> Violations {
    each_task(history, record, |task, told| {
        let mut seen = told.sightings.clone();
        seen.push(task.into());
        seen.sort_by_key(|seen| seen.revision);
        seen.array_windows().find_map(|[earlier, later]| {
            let is_same = Sighting { revision: later.revision, ..earlier.clone() } == *later;
            let may_reopen = told.was_retried && earlier.state != State::Succeeded;
            first([
                (earlier.revision == later.revision && !is_same, "one revision, two states"),
                (earlier.state.is_final() && !may_reopen && !is_same, "a final state changed"),
                (
                    earlier.cancelled.is_some() && earlier.cancelled != later.cancelled,
                    "uncancelled",
                ),
            ])
        })
    })
}

fn no_limit_is_exceeded(history: &History, record: &Record) -> Violations {
    let mut violations = each_task(history, record, |task, told| {
        first([
            (told.assignments.iter().any(|given| given.held > SLOTS), "past a worker's slots"),
            (peak([task]) > 1, "two attempts at once"),
        ])
    });
    // With the tasks of the queue that is within it, which share its limits.
    let of = |queue: &'static str| {
        record
            .tasks
            .values()
            .filter(move |task| spec(task).queue.trim_start_matches("within-") == queue)
    };
    if peak(of("limited")) > CONCURRENCY {
        violations.push(format!("{} ran at once in `limited`", peak(of("limited"))));
    }
    let mut keys = BTreeMap::<&str, Vec<&Task>>::new();
    of("limited").for_each(|task| keys.entry(&spec(task).key).or_default().push(task));
    // Tasks with no key are free of these limits.
    keys.remove("");
    let limit = |key| if key == FAVOURED.0 { FAVOURED.1 } else { KEY_CONCURRENCY };
    let crowded = keys.into_iter().filter(|(key, tasks)| peak(tasks.iter().copied()) > limit(*key));
    violations.extend(crowded.map(|(key, _)| format!("too many of key {key} ran at once")));

    let starts = starts(&of("paced").cloned().collect::<Vec<_>>());
    let hasty = starts.array_windows().filter(|[a, b]| *a + Duration::from_secs(1) / RATE > *b);
    violations.extend(hasty.map(|pair| format!("`paced` started two at {pair:?}")));
    violations
}

/// The most attempts of these tasks that ever ran at once.
fn peak<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> usize {
    let attempts = tasks.into_iter().flat_map(|task| &task.attempts);
    let steps = attempts.flat_map(|run| [(run.start_time, 1), (run.end_time, -1)]);
    let mut steps: Vec<_> = steps.filter_map(|(at, step)| Some((time(Some(at?)), step))).collect();
    steps.sort_unstable();
    let running = steps.iter().scan(0, |running, (_, step)| {
        *running += step;
        Some(*running)
    });
    running.fold(0, isize::max) as usize
}

fn a_watch_never_goes_backwards_or_misses_the_end(
    history: &History,
    record: &Record,
) -> Violations {
    let watches = history.watches.iter().filter_map(|watch| {
        let problem = first([
            (!watch.sightings.is_sorted_by_key(|seen| seen.revision), "went backwards"),
            (watch.sightings.last().is_none_or(|last| !last.state.is_final()), "missed the end"),
        ]);
        Some(format!("{} {}: {:?}", watch.id, problem?, watch.sightings))
    });
    let feed = each_task(history, record, |task, told| {
        first([(told.fed < task.revision, "WatchMany missed its last revision")])
    });
    watches.chain(feed).collect()
}

fn nothing_starts_early_or_before_what_it_waits_for(
    history: &History,
    record: &Record,
) -> Violations {
    // By the record, and by the clock of the worker that was given it.
    let first_start = |task: &Task| {
        let given = history.tasks.get(&task.id).into_iter().flat_map(|told| &told.assignments);
        let recorded = task.attempts.iter().map(|run| time(run.start_time));
        let group = task.end_time.filter(|_| task.state() == State::Succeeded);
        recorded.chain(group.map(|end| time(Some(end)))).chain(given.map(|given| given.at)).min()
    };
    let outran = |waiter: Option<&Task>, awaited: Option<&Task>| {
        let succeeded = awaited.filter(|task| task.state() == State::Succeeded);
        let start = waiter.and_then(first_start);
        start.is_some_and(|start| succeeded.is_none_or(|task| start < time(task.end_time)))
    };
    each_task(history, record, |task, _| {
        let TaskSpec { not_before, labels, depends_on, parent_id, .. } = spec(task);
        let due = match not_before {
            Some(task_spec::NotBefore::RunTime(due)) => Some(*due),
            _ => labels.get("due").map(|due| due.parse().unwrap()),
        };
        let is_early = due.zip(first_start(task)).is_some_and(|(due, at)| at < time(Some(due)));
        let is_spawned = labels.contains_key("attempt");
        first([
            (is_early, "started early"),
            (
                depends_on.iter().any(|id| outran(Some(task), record.tasks.get(id))),
                "outran a dependency",
            ),
            (
                !is_spawned && outran(record.tasks.get(parent_id), Some(task)),
                "its parent outran it",
            ),
        ])
    })
}

fn no_caller_sees_beyond_its_token(history: &History, _: &Record) -> Violations {
    history.leaks.clone()
}

fn every_node_counts_what_is_stored(_: &History, record: &Record) -> Violations {
    let wrong = record.queues.iter().filter_map(|queue| {
        let mut stored = Counts::default();
        for task in record.tasks.values().filter(|task| spec(task).queue == queue.name) {
            *match task.state() {
                State::Waiting | State::Unspecified => &mut stored.waiting,
                State::Queued => &mut stored.queued,
                State::Running => &mut stored.running,
                State::Succeeded => &mut stored.succeeded,
                State::Failed => &mut stored.failed,
                State::Cancelled => &mut stored.cancelled,
            } += 1;
        }
        (queue.counts.unwrap_or_default() != stored).then(|| format!("{queue:?} holds {stored:?}"))
    });
    wrong.collect()
}

fn a_fault_shows_only_as_an_outage(history: &History, _: &Record) -> Violations {
    history.surprises.clone()
}
