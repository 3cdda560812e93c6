//! Workers that fall silent, die or will not stop.

use FailureReason::{TimedOut, WorkerLost};

use super::*;

on_every_database!(a_task_that_lasts_ten_leases_runs_once);
async fn a_task_that_lasts_ten_leases_runs_once(db: Database) {
    let nodes = db.nodes("lease = '2s'").await;
    let mut worker = nodes[0].worker("job", 1).await;
    nodes[0].submit(job("a")).await;
    let attempt = worker.next().await;
    let _rival = nodes.last().unwrap().worker("job", 1).await;

    // The server too sends a message at least every third of a lease.
    within("heartbeats", async {
        let until = SystemTime::now() + 10 * worker.lease;
        let mut beats = 0;
        while SystemTime::now() < until {
            worker.receive().await.unwrap();
            beats += 1;
        }
        assert!(beats >= 20, "only {beats} messages");
    })
    .await;
    worker.succeed(&attempt, "done").await;
    assert_eq!(attempt_failures(&nodes[0].get("a").await), [None]);
}

on_every_database!(a_task_has_one_recorded_outcome);
async fn a_task_has_one_recorded_outcome(db: Database) {
    let nodes = db.nodes("lease = '2s'").await;
    let node = &nodes[0];
    let mut frozen = node.worker("job", 1).await;
    node.submit(job("a")).await;
    let lost = frozen.next().await;
    frozen.silence();
    let mut successor = nodes.last().unwrap().worker("job", 1).await;
    let current = successor.next().await;
    let before = node.get("a").await;
    assert_eq!(attempt_failures(&before), [Some(WorkerLost), None]);

    let mut thawed = frozen.reconnect(node, &[&lost]).await;
    let stop = thawed.stop().await;
    assert_eq!((&stop.attempt_id, stop.reason()), (&lost.attempt_id, WorkerLost));
    refused(node.try_upload(&lost, "f", b"late").await, Code::FailedPrecondition, "ATTEMPT_ENDED");
    thawed.report(
        &lost,
        msg! {"progress": {"done": 1}, "checkpoint": {"text": "late"}, "log": "late"},
    );
    thawed.succeed(&lost, "late").await;
    assert_eq!(node.get("a").await, before);

    successor.succeed(&current, "on time").await;
    assert_eq!((result(&node.get("a").await), &*node.log("a", 1).await), ("on time", ""));
}

on_every_database!(a_task_that_kills_its_workers_starts_three_times_and_blocks_nothing);
async fn a_task_that_kills_its_workers_starts_three_times_and_blocks_nothing(db: Database) {
    let node = db.serve("lease = '1s'\n[queues.default]\nconcurrency = 1").await;
    node.submit(job("poison")).await;
    for number in 1..=3 {
        assert_eq!(node.worker("job", 1).await.next().await.attempt, number);
    }
    assert_eq!(node.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
    let task = node.get("poison").await;
    assert_eq!((task.state(), failure(&task).reason()), (State::Failed, WorkerLost));
    assert_eq!(attempt_failures(&task), [Some(WorkerLost); 3]);
}

on_every_database!(a_lost_attempt_hands_on_its_checkpoint_unless_it_may_not_run_again);
async fn a_lost_attempt_hands_on_its_checkpoint_unless_it_may_not_run_again(db: Database) {
    let node = db.serve("lease = '2s'").await;
    let mut doomed = node.worker("job", 3).await;
    let once = msg! {"id": "once", "kind": "job", "retry": {"max_attempts": 1}};
    node.batch([job("resumed"), job("cancelled"), once]).await;
    let attempt = doomed.assigned("resumed").await;
    doomed.report(&attempt, msg! {"checkpoint": {"text": "row 7"}, "progress": {"done": 7}});
    node.wait_for("resumed", |task| task.progress == Some(msg! {"done": 7})).await;
    node.cancel("cancelled").await;
    drop(doomed);

    let attempt = node.worker("job", 3).await.next().await;
    assert_eq!((&*attempt.task_id, attempt.checkpoint), ("resumed", Some(msg! {"text": "row 7"})));
    assert_eq!(failure(&node.finished("once").await).reason(), WorkerLost);
    assert_eq!(node.finished("cancelled").await.state(), State::Cancelled);
}

on_every_database!(an_attempt_that_will_not_stop_ends_anyway_and_frees_one_slot);
async fn an_attempt_that_will_not_stop_ends_anyway_and_frees_one_slot(db: Database) {
    let config = "lease = '2s'\nstop_grace = '100ms'\n[queues.default]\nconcurrency = 2";
    let node = db.serve(config).await;
    let mut worker = node.worker("job", 9).await;
    let slow = msg! {"id": "slow", "kind": "job", "timeout": "0.1s", "retry": {"max_attempts": 1}};
    node.batch([job("deaf"), slow]).await;
    let stubborn = worker.take(2).await;
    node.batch(jobs(5, msg! {})).await;
    node.cancel("deaf").await;

    let cancelled = node.finished("deaf").await;
    assert_eq!(cancelled.state(), State::Cancelled);
    assert!(time(cancelled.end_time) >= time(cancelled.cancel_time) + ms(2100));
    assert_eq!(failure(&node.finished("slow").await).reason(), TimedOut);
    worker.take(2).await;
    for attempt in &stubborn {
        worker.succeed(attempt, "late").await;
    }
    worker.assert_idle().await;
    let counts = msg! {"cancelled": 1, "failed": 1, "running": 2, "queued": 3};
    assert_eq!(node.queue("default").await.counts, Some(counts));
}

#[tokio::test]
async fn a_lease_runs_out_on_a_busy_server_though_the_tasks_parent_has_finished() {
    let config = "lease = '1s'\n[queues.other]\n[tokens]\nall = { secret = 'all', roles = ['admin'] }\n\
                  own = { secret = 'own', roles = ['admin'], queues = ['default'] }";
    let node = Database::sqlite().serve(config).await;
    let all = node.with_token("all");
    let child = msg! {
        "id": "child", "kind": "job", "queue": "other", "parent_id": "g", "retry": {"max_attempts": 1},
    };
    all.batch([msg! {"id": "g", "kind": "group"}, child]).await;
    let mut worker = all.worker("job", 1).await;
    worker.next().await;
    node.with_token("own").cancel("g").await;
    worker.silence();
    let busy = async {
        loop {
            all.submit(msg! {"kind": "idle"}).await;
        }
    };
    tokio::select! {
        task = all.finished("child") => assert_eq!(failure(&task).reason(), FailureReason::WorkerLost),
        _ = busy => {}
    }
}
