use std::time::Duration;

use super::*;
use crate::model::{Outcome, Placement, RetryPolicy, When};

const NOW: Now = Now { wall: Time(1_000_000_000), steady: Time(1_000_000_000) };
const LATER: Now = Now { wall: Time(9_000_000_000), steady: Time(9_000_000_000) };
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

fn at(now: Now) -> Circumstances {
    Circumstances { now, stop_timeout: STOP_TIMEOUT, ..Circumstances::default() }
}

fn task(spec: Spec, max_attempts: u32) -> Task {
    let retry = RetryPolicy { max_attempts, max_snoozes: 1, ..RetryPolicy::default() };
    let placement =
        Placement { retry, timeout: Some(Duration::from_secs(60)), ..Placement::default() };
    let mut task = Task::new(
        Seq(1),
        Definition { spec, placement, created: NOW.wall, ..Definition::default() },
        0,
        None,
        NOW,
    );
    task.advance(NOW);
    task
}

fn start(task: &mut Task) {
    task.start((WorkerId(1), "worker".into()), 1, NOW);
}

fn fail(task: &mut Task, reason: FailureReason) {
    task.finish(Outcome::Failure(Failure::new(reason, "")), at(NOW));
}

fn snooze(task: &mut Task) {
    task.finish(Outcome::Snooze { delay: Duration::ZERO, hold_similar: false }, at(NOW));
}

fn retry(task: &mut Task) {
    if task.can_retry() {
        task.reopen();
        task.advance(NOW);
    }
}

type Command = fn(&mut Task);
/// A task, what has happened to it, and the state in which each command then leaves it.
type Row<'a> = (Spec, &'a [Command], [Option<State>; 8]);

const SUCCEED: Command = |task| task.finish(Outcome::Success(Payload::default()), at(NOW));
const CANCEL: Command = |task| task.cancel(STOP_TIMEOUT, NOW);
const FAIL: Command = |task| fail(task, FailureReason::Error);

#[test]
fn every_state_answers_every_command() {
    use State::*;
    let commands: [Command; 8] = [
        |task| task.release(NOW),
        |task| task.wake(at(LATER)),
        start,
        SUCCEED,
        FAIL,
        snooze,
        CANCEL,
        retry,
    ];
    let held = Spec { hold: true, ..Spec::default() };
    let delayed = Spec { not_before: Some(When::After(Duration::from_secs(5))), ..Spec::default() };
    let plain = Spec::default;
    // `None` means that the command changes nothing at all.
    #[rustfmt::skip]
    let table: [Row; 9] = [
        //                           release       time passes      start          succeed          fail             snooze           cancel           retry
        (held, &[],                  [Some(Queued), None,            None,          None,            None,            None,            Some(Cancelled), None]),
        (delayed, &[],               [None,         Some(Queued),    None,          None,            None,            None,            Some(Cancelled), None]),
        (plain(), &[],               [None,         None,            Some(Running), None,            None,            None,            Some(Cancelled), None]),
        (plain(), &[start],          [None,         Some(Running),   None,          Some(Succeeded), Some(Waiting),   Some(Queued),    Some(Running),   None]),
        (plain(), &[start, CANCEL],  [None,         Some(Cancelled), None,          Some(Succeeded), Some(Cancelled), Some(Cancelled), None,            None]),
        (plain(), &[start, FAIL],    [None,         Some(Queued),    None,          None,            None,            None,            Some(Cancelled), None]),
        (plain(), &[start, SUCCEED], [None; 8]),
        (plain(), &[CANCEL],         [None,         None,            None,          None,            None,            None,            None,            Some(Queued)]),
        (plain(), &[start, |task| fail(task, FailureReason::WorkerLost), start, FAIL],
                                     [None,         None,            None,          None,            None,            None,            None,            Some(Queued)]),
    ];
    for (row, (spec, history, expected)) in table.into_iter().enumerate() {
        for (column, (command, expected)) in commands.iter().zip(expected).enumerate() {
            let mut task = task(spec.clone(), 2);
            history.iter().for_each(|step| step(&mut task));
            task.seal();
            command(&mut task);
            assert_eq!(
                task.is_edited().then(|| task.state()),
                expected,
                "row {row}, column {column}"
            );
        }
    }
}

#[test]
fn an_interruption_is_free_unless_only_one_attempt_is_allowed() {
    let mut patient = task(Spec::default(), 2);
    for _ in 0..30 {
        start(&mut patient);
        fail(&mut patient, FailureReason::Interrupted);
    }
    assert_eq!(
        (patient.state(), patient.attempt_number(), patient.attempts().len()),
        (State::Queued, 30, 20)
    );

    let mut once = task(Spec::default(), 1);
    start(&mut once);
    fail(&mut once, FailureReason::Interrupted);
    assert_eq!(once.state(), State::Failed);
}

#[test]
fn snoozes_past_the_allowance_count_as_failures() {
    let mut task = task(Spec::default(), 1);
    for expected in [State::Queued, State::Failed] {
        start(&mut task);
        snooze(&mut task);
        assert_eq!(task.state(), expected);
    }
}

#[test]
fn an_attempt_with_files_leaves_no_checkpoint() {
    let mut task = task(Spec::default(), 2);
    let checkpoint = Payload { bytes: "row 5".into(), ..Payload::default() };
    start(&mut task);
    task.set_checkpoint(checkpoint.clone());
    assert_eq!(task.checkpoint(), Some(&checkpoint));
    task.begin_upload(AttemptId { key: task.attempt_key(), token: 1 }, "report.csv").unwrap();
    task.set_checkpoint(checkpoint);
    FAIL(&mut task);
    assert_eq!((task.checkpoint(), task.uploader()), (None, None));
}
