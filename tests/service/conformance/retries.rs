//! Failures, backoff, timeouts, snoozes, checkpoints and Retry of a single task.

use FailureReason::*;

use super::*;

/// A task that is retried with next to no wait.
fn hasty(id: &str, max_attempts: u32) -> TaskSpec {
    let retry =
        msg! {"max_attempts": max_attempts, "initial_backoff": "0.001s", "max_backoff": "0.001s"};
    TaskSpec { retry: Some(retry), ..job(id) }
}

on_every_database!(backoff_doubles_up_to_its_limit);
async fn backoff_doubles_up_to_its_limit(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    let retry = msg! {"max_attempts": 4, "initial_backoff": "0.1s", "max_backoff": "0.25s"};
    node.submit(TaskSpec { retry: Some(retry), ..job("a") }).await;
    let stream = node.try_watch(msg! {"id": "a"}).await.unwrap();
    for _ in 0..4 {
        let attempt = worker.next().await;
        worker.fail(&attempt).await;
    }

    let seen: Vec<_> = rest(stream).await.unwrap().into_iter().flat_map(|m| m.task).collect();
    let last = seen.last().unwrap();
    assert_eq!((last.state(), &*failure(last).message), (State::Failed, "boom"));
    assert_eq!(attempt_failures(last), [Some(Error); 4]);
    let full = [ms(100), ms(200), ms(250)];
    for (pair, full) in last.attempts.windows(2).zip(full) {
        assert!(time(pair[1].start_time) >= time(pair[0].end_time) + full * 4 / 5, "{last:#?}");
    }
    for task in seen.iter().filter(|task| task.state() == State::Waiting) {
        let failed = task.attempts.len() - 1;
        assert!(time(task.next_run_time) <= time(task.attempts[failed].end_time) + full[failed]);
    }
}

on_every_database!(by_default_a_task_has_three_attempts_a_second_apart);
async fn by_default_a_task_has_three_attempts_a_second_apart(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(hasty("a", 0)).await;
    for _ in 0..3 {
        let attempt = worker.next().await;
        worker.fail(&attempt).await;
    }
    assert_eq!(node.get("a").await.state(), State::Failed);

    node.submit(job("b")).await;
    let attempt = worker.next().await;
    let task = node.after("b", worker.fail(&attempt), |task| task.state() == State::Waiting).await;
    assert_eq!(
        (task.wait_reason(), &task.outcome, task.end_time),
        (WaitReason::Backoff, &None, None)
    );
    let wait = time(task.next_run_time).duration_since(time(task.attempts[0].end_time)).unwrap();
    assert!((ms(800)..=ms(1000)).contains(&wait), "{wait:?}");
}

on_every_database!(the_latest_twenty_attempts_are_kept);
async fn the_latest_twenty_attempts_are_kept(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(hasty("a", 70)).await;
    let mut first_start = None;
    // Enough doublings of the backoff to overflow any integer.
    for number in 1..=70 {
        let attempt = worker.next().await;
        assert_eq!(attempt.attempt, number);
        if number == 1 {
            first_start = node.get("a").await.start_time;
        }
        worker.fail(&attempt).await;
    }
    let task = node.get("a").await;
    assert!(task.attempts.iter().map(|attempt| attempt.number).eq(51..=70));
    assert_eq!((task.state(), task.start_time), (State::Failed, first_start));
}

on_every_database!(retry_gives_fresh_attempts_and_keeps_the_checkpoint);
async fn retry_gives_fresh_attempts_and_keeps_the_checkpoint(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(TaskSpec { payload: Some(msg! {"text": "old"}), ..hasty("a", 2) }).await;
    let first = worker.next().await;
    assert_eq!(first.checkpoint, None);
    let checkpoint = Payload::text("x".repeat(64 << 10), "text/plain");
    worker.report(&first, Report { checkpoint: Some(checkpoint.clone()), ..msg! {} });
    worker.fail_for_good(&first).await;
    let failed = node.get("a").await;
    assert!(failed.state() == State::Failed && failure(&failed).permanent);

    let reopened = node.retry("a").await;
    assert_eq!((reopened.outcome, reopened.end_time, reopened.run_duration), (None, None, None));
    for number in [2, 3] {
        let attempt = worker.next().await;
        assert!(attempt.attempt == number && attempt.checkpoint.as_ref() == Some(&checkpoint));
        worker.fail(&attempt).await;
    }
    assert_eq!(node.get("a").await.state(), State::Failed);

    node.try_retry(msg! {"id": "a", "payload": {"text": "new"}}).await.unwrap();
    let attempt = worker.next().await;
    assert_eq!((attempt.payload, attempt.checkpoint), (Some(msg! {"text": "new"}), None));
    assert_eq!(node.get("a").await.spec.unwrap().payload, Some(msg! {"text": "new"}));
}

on_every_database!(retry_keeps_a_hold_and_forgets_a_cancel);
async fn retry_keeps_a_hold_and_forgets_a_cancel(db: Database) {
    let node = db.serve("").await;
    node.submit(TaskSpec { hold: true, ..job("a") }).await;
    node.cancel("a").await;
    let reopened = node.retry("a").await;
    assert_eq!(
        (standing(&reopened), reopened.cancel_time),
        ((State::Waiting, WaitReason::Held), None)
    );

    node.release("a").await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    worker.fail_for_good(&attempt).await;
    assert_eq!(node.get("a").await.state(), State::Failed);
    node.retry("a").await;
    assert_eq!(worker.next().await.attempt, 2);
}

on_every_database!(an_attempt_past_its_timeout_is_stopped_and_retried);
async fn an_attempt_past_its_timeout_is_stopped_and_retried(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(TaskSpec { timeout: ms(100).try_into().ok(), ..hasty("a", 2) }).await;
    for _ in 0..2 {
        let attempt = worker.next().await;
        let stop = worker.stop().await;
        assert_eq!((&stop.attempt_id, stop.reason()), (&attempt.attempt_id, TimedOut));
        worker.fail(&attempt).await;
    }
    let task = node.get("a").await;
    assert_eq!((task.state(), failure(&task).reason()), (State::Failed, TimedOut));
    assert!(task.attempts.iter().all(|run| time(run.end_time) >= time(run.start_time) + ms(100)));
}

on_every_database!(snoozes_are_free_until_there_are_too_many);
async fn snoozes_are_free_until_there_are_too_many(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "a", "kind": "job", "retry": {"max_attempts": 1, "max_snoozes": 2}})
        .await;
    for _ in 0..3 {
        let attempt = worker.next().await;
        worker.finish(&attempt, msg! {"snooze": {"delay": "0.05s"}}).await;
    }
    let task = node.get("a").await;
    assert_eq!(task.state(), State::Failed);
    assert_eq!(attempt_failures(&task)[..2], [Some(Snoozed); 2]);
    assert!(time(task.attempts[1].start_time) >= time(task.attempts[0].end_time) + ms(50));
}

on_every_database!(an_interruption_is_free_unless_there_is_one_attempt);
async fn an_interruption_is_free_unless_there_is_one_attempt(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    for (id, max_attempts, interruptions) in [("once", 1, 1), ("twice", 2, 3)] {
        node.submit(hasty(id, max_attempts)).await;
        for _ in 0..interruptions {
            let attempt = worker.next().await;
            worker
                .finish(&attempt, msg! {"failure": {"reason": "FAILURE_REASON_INTERRUPTED"}})
                .await;
        }
    }
    assert_eq!(failure(&node.get("once").await).reason(), Interrupted);
    assert_eq!(worker.next().await.attempt, 4);
}

on_every_database!(a_result_one_byte_too_large_fails_the_task_once);
async fn a_result_one_byte_too_large_fails_the_task_once(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(hasty("a", 3)).await;
    let attempt = worker.next().await;
    worker.succeed(&attempt, &"x".repeat((1 << 20) + 1)).await;

    let task = node.get("a").await;
    assert_eq!((task.state(), task.attempts.len()), (State::Failed, 1));
    let message = &failure(&task).message;
    assert!(message.contains("1 MiB") && message.contains("file"), "{message}");
}

on_every_database!(extreme_reports_are_clamped_or_dropped);
async fn extreme_reports_are_clamped_or_dropped(db: Database) {
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(hasty("a", 9)).await;
    let snooze = |seconds| {
        let delay = Some(prost_types::Duration { seconds, nanos: 0 });
        Report {
            outcome: Some(report::Outcome::Snooze(Snooze { delay, hold_similar: true })),
            ..msg! {}
        }
    };

    let first = worker.next().await;
    worker.report(&first, msg! {"progress": {"done": u64::MAX, "total": u64::MAX}});
    worker.finish(&first, snooze(i64::MIN)).await;
    let second = worker.next().await;
    worker.finish(&second, snooze(i64::MAX)).await;
    let task = node.get("a").await;
    assert_eq!(task.state(), State::Waiting);
    assert!(time(task.next_run_time) <= SystemTime::now() + taskyard::limits::DURATION + ms(1000));

    node.submit(TaskSpec { key: "other".into(), ..hasty("b", 9) }).await;
    let first = worker.next().await;
    worker
        .finish(&first, msg! {"checkpoint": {"text": "x".repeat((64 << 10) + 1)}, "failure": {}})
        .await;
    if node.get("b").await.state() != State::Failed {
        assert_eq!(worker.next().await.checkpoint, None);
    }
}
