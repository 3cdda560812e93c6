//! One server that is killed, or asked to stop.

use FailureReason::{Interrupted, WorkerLost};
use futures::future::join_all;

use super::*;

fn sleeper(id: &str, seconds: f64) -> TaskSpec {
    msg! {"id": id, "kind": "sleep", "payload": {"json": {"seconds": seconds}}}
}

on_every_database!(what_was_running_at_a_crash_runs_again);
async fn what_was_running_at_a_crash_runs_again(db: Database) {
    let mut node = db.serve("lease = '2s'").await;
    let ids = node.batch(vec![sleeper("", 3600.0); 20]).await;
    node.wait_for_counts("default", |counts| counts.running == 20).await;
    node.restart().await;
    for id in ids {
        let task = node.wait_for(&id, |task| task.attempts.len() > 1).await;
        assert_eq!(attempt_failures(&task), [Some(WorkerLost), None]);
    }
}

on_every_database!(a_crash_changes_no_task);
async fn a_crash_changes_no_task(db: Database) {
    let mut node = db.serve("").await;
    node.run(msg! {"kind": "echo", "payload": {"text": "x"}, "labels": {"a": "b"}}).await;
    node.run(msg! {"kind": "sleep", "retry": {"max_attempts": 1}}).await;
    node.batch([
        job("queued"),
        job("cancelled"),
        job_after("blocked", &["queued"]),
        job_under("child", "held"),
        msg! {"id": "held", "kind": "group", "hold": true},
        msg! {"kind": "job", "delay": "3600s"},
    ])
    .await;
    node.cancel("cancelled").await;
    let before = node.list(msg! {}).await;
    node.submit(msg! {"id": "due", "kind": "echo", "delay": "0.5s"}).await;

    node.restart().await;
    assert_eq!(node.list(msg! {}).await[1..], before);
    assert_eq!(node.finished("due").await.state(), State::Succeeded);
}

on_every_database!(an_acknowledged_task_is_never_lost);
async fn an_acknowledged_task_is_never_lost(db: Database) {
    let mut node = db.serve("lease = '2s'").await;
    let api = Api::clone(&node);
    let producer = async || {
        let mut acknowledged = Vec::new();
        while let Ok(reply) = api.try_submit(msg! {"kind": "echo"}).await {
            acknowledged.push(reply.task.unwrap().id);
        }
        acknowledged
    };
    let (acknowledged, ()) = tokio::join!(join_all((0..16).map(|_| producer())), async {
        api.wait_for_counts("default", |counts| counts.succeeded > 300).await;
        node.kill().await;
    });

    node.restart().await;
    let counts = node.drained("default").await;
    let tasks = node.list(msg! {}).await;
    assert_eq!(counts, msg! {"succeeded": tasks.len()});
    let stored: std::collections::HashSet<_> = ids(&tasks).into_iter().collect();
    assert!(acknowledged.concat().iter().all(|id| stored.contains(&**id)));
}

on_every_database!(a_restart_costs_a_remote_worker_nothing_however_long_it_takes);
async fn a_restart_costs_a_remote_worker_nothing_however_long_it_takes(db: Database) {
    let mut node = db.serve("lease = '5s'\nshutdown_grace = '100ms'").await;
    let mut worker = node.worker("job", 2).await;
    node.batch([job("a"), job("b")]).await;
    let (a, b) = (worker.assigned("a").await, worker.assigned("b").await);
    node.cancel("b").await;
    node.terminate().await;
    refused(Err::<(), _>(worker.ended().await), Code::Unavailable, "SHUTTING_DOWN");
    tokio::time::sleep(worker.lease + ms(500)).await;

    node.restart().await;
    node.run(msg! {"kind": "echo"}).await;
    let mut worker = worker.reconnect(&node, &[&a, &b]).await;
    assert_eq!(worker.stop().await.attempt_id, b.attempt_id);
    worker.succeed(&a, "done").await;
    let task = node.get("a").await;
    assert_eq!((result(&task), task.attempts.len()), ("done", 1));
}

on_every_database!(sigterm_lets_tasks_finish_and_then_interrupts_the_rest);
async fn sigterm_lets_tasks_finish_and_then_interrupts_the_rest(db: Database) {
    let mut node = db.serve("shutdown_grace = '5s'\n[queues.default]\nconcurrency = 3").await;
    let once = TaskSpec { retry: Some(msg! {"max_attempts": 1}), ..sleeper("once", 3600.0) };
    node.batch([sleeper("short", 1.0), sleeper("long", 3600.0), once, sleeper("queued", 0.0)])
        .await;
    node.reaches("once", State::Running).await;
    node.terminate().await;
    let stopped = SystemTime::now();

    node.restart().await;
    let short = node.get("short").await;
    assert!(attempt_failures(&short) == [None] && time(short.end_time) < stopped, "{short:#?}");
    let long = node.reaches("long", State::Running).await;
    assert_eq!(attempt_failures(&long), [Some(Interrupted), None]);
    assert_eq!(failure(&node.get("once").await).reason(), Interrupted);
    assert_eq!(attempt_failures(&node.finished("queued").await), [None]);
}

on_every_database!(sigterm_ends_a_thousand_streams_as_unavailable);
async fn sigterm_ends_a_thousand_streams_as_unavailable(db: Database) {
    let config = "shutdown_grace = '1h'
        [queues.default]
        concurrency = 1
        capacity = 0
        when_full = 'wait'";
    let mut node = db.serve(config).await;
    let api = Api::clone(&node);
    api.submit(job("a")).await;
    let callers: Vec<_> = (0..10).map(|_| Api::new(node.address)).collect();
    let opening = callers.iter().cycle().take(1000).map(|api| api.try_watch(msg! {"id": "a"}));
    let watches = join_all(opening).await.into_iter().map(|stream| rest(stream.unwrap()));
    let many = api.try_watch_many(msg! {}).await.unwrap();
    let queue = api.try_watch_queue(msg! {"name": "default"}).await.unwrap();
    let log = api.try_read_log(msg! {"id": "a", "follow": true}).await.unwrap();
    let _idle = tokio::net::TcpStream::connect(node.address).await.unwrap();

    let (watches, waiting, getting, ()) = tokio::join!(
        join_all(watches),
        api.try_submit(job("b")),
        api.try_get(msg! {"id": "a", "wait": "3600s"}),
        async {
            api.barrier().await;
            node.terminate().await;
        }
    );
    let others =
        [rest(many).await.map(drop), rest(queue).await.map(drop), rest(log).await.map(drop)];
    for ending in
        watches.into_iter().map(|end| end.map(drop)).chain(others).chain([waiting.map(drop)])
    {
        refused(ending, Code::Unavailable, "SHUTTING_DOWN");
    }
    // Answering early with the task as it is would do as well.
    assert!(getting.is_ok() || getting.is_err_and(|status| status.code() == Code::Unavailable));
}

#[tokio::test]
async fn a_second_server_on_one_sqlite_file_is_refused() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let error = db.launch("").refusal().await;
    assert!(error.contains("another"), "{error}");
    assert_eq!(node.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
}

on_every_database!(a_timeout_and_a_backoff_outlive_a_restart);
async fn a_timeout_and_a_backoff_outlive_a_restart(db: Database) {
    let mut node = db.serve("").await;
    let mut worker = node.worker("job", 2).await;
    node.batch([msg! {"id": "slow", "kind": "job", "timeout": "1s"}, job("failing")]).await;
    let (slow, failing) = (worker.assigned("slow").await, worker.assigned("failing").await);
    worker.fail(&failing).await;

    node.restart().await;
    let mut worker = worker.reconnect(&node, &[&slow]).await;
    assert_eq!(worker.stop().await.reason(), FailureReason::TimedOut);
    assert_eq!(worker.assigned("failing").await.attempt, 2);
}
