//! The wall clock steps. It is the database's, which for SQLite is the node's own.

use super::*;
use crate::support::outside::SteppedClock;

const HOUR: i64 = 3_600;

const CONFIG: &str = "
    lease = '3s'
    [queues.paced]
    rate = { limit = 10 }
    [queues.slow]
    rate = { limit = 1, per = '10m' }
    [queues.ticks]
    [schedules.tick]
    cron = '* * * * * *'
    tasks = [{ kind = 'echo', queue = 'ticks' }]";

async fn on_a_stepped_clock(db: &Database) -> (Node, SteppedClock, Option<OwnServer>) {
    if db.product == Product::Sqlite {
        let clock = SteppedClock::new(db.dir());
        return (db.launch(CONFIG).env(clock.variables()).start().await, clock, None);
    }
    let (db, mut server) = OwnServer::start(db.product).await;
    let clock = SteppedClock::new(db.dir());
    server.restart_with_clock(clock.variables());
    db.answers().await;
    (db.serve(CONFIG).await, clock, Some(server))
}

/// Checks that what should happen within seconds does: a rate, a delay, a lease and a schedule.
async fn assert_time_passes(node: &Node) {
    let rate = async {
        node.batch(vec![msg! {"kind": "echo", "queue": "paced"}; 3]).await;
        node.drained("paced").await;
    };
    let lease = async {
        let kind = unique();
        let task = node.submit(msg! {"kind": kind, "retry": {"max_attempts": 1}}).await;
        let mut worker = node.worker(&kind, 1).await;
        worker.next().await;
        worker.silence();
        assert_eq!(failure(&node.finished(&task.id).await).reason(), FailureReason::WorkerLost);
    };
    let schedule = async {
        // A firing is two tasks, and one firing may have been under way.
        let before = node.queue("ticks").await.counts.unwrap_or_default().succeeded;
        node.wait_for_counts("ticks", |counts| counts.succeeded >= before + 4).await;
    };
    tokio::join!(rate, lease, schedule, node.run(msg! {"kind": "echo", "delay": "0.2s"}));
}

/// Checks that nothing which is due in ten minutes comes due during `steps`.
async fn assert_nothing_comes_early(node: &Node, steps: impl Future) {
    let mut worker = node.worker("job", 2).await;
    node.batch([
        msg! {"id": "running", "kind": "job", "timeout": "600s"},
        msg! {"id": "backing-off", "kind": "job", "retry": {"initial_backoff": "600s"}},
        msg! {"id": "delayed", "kind": "echo", "delay": "600s"},
        msg! {"id": "expiring", "kind": "idle", "ttl": "600s"},
        msg! {"id": "first", "kind": "echo", "queue": "slow"},
        msg! {"id": "limited", "kind": "echo", "queue": "slow"},
    ])
    .await;
    let (running, failing) =
        (worker.assigned("running").await, worker.assigned("backing-off").await);
    worker.fail(&failing).await;

    steps.await;

    for (id, reason) in [
        ("backing-off", WaitReason::Backoff),
        ("delayed", WaitReason::Delayed),
        ("expiring", WaitReason::NoWorker),
        ("limited", WaitReason::RateLimit),
    ] {
        assert_eq!(node.get(id).await.wait_reason(), reason, "{id}");
    }
    worker.succeed(&running, "").await;
    assert_eq!(worker.stops, []);
    assert_eq!(attempt_failures(&node.get("running").await), [None]);
}

/// Waits until new tasks are stamped so far ahead of the right time, give or take a minute.
async fn follows(node: &Node, seconds: i64) {
    eventually("the service to follow the clock", async || {
        let created = node.submit(TaskSpec::new("group")).await.create_time.unwrap().seconds;
        (created - jiff::Timestamp::now().as_second() - seconds).abs() < 60
    })
    .await;
}

on_databases!(a_clock_that_is_briefly_an_hour_ahead_changes_nothing: sqlite Sqlite, postgres Postgres);
async fn a_clock_that_is_briefly_an_hour_ahead_changes_nothing(db: Database) {
    let (mut node, clock, _server) = on_a_stepped_clock(&db).await;
    assert_nothing_comes_early(&node, async {
        clock.set(HOUR);
        node.run(msg! {"kind": "echo", "delay": "2s"}).await;
        clock.set(0);
        assert_time_passes(&node).await;
    })
    .await;
    let ahead = rfc3339(SystemTime::now() + ms(60_000));
    assert_eq!(node.list(msg! {"created_after": ahead}).await, []);
    node.terminate().await;
    node.restart().await;
    assert_time_passes(&node).await;
}

on_databases!(all_carries_on_when_the_clock_goes_back_an_hour: sqlite Sqlite, postgres Postgres);
async fn all_carries_on_when_the_clock_goes_back_an_hour(db: Database) {
    steps_for_good(db, -HOUR).await;
}

on_databases!(all_carries_on_when_the_clock_goes_on_an_hour: sqlite Sqlite, postgres Postgres);
async fn all_carries_on_when_the_clock_goes_on_an_hour(db: Database) {
    steps_for_good(db, HOUR).await;
}

async fn steps_for_good(db: Database, seconds: i64) {
    let (mut node, clock, _server) = on_a_stepped_clock(&db).await;
    node.submit(msg! {"id": "spanning", "kind": "echo", "delay": "2s"}).await;
    assert_nothing_comes_early(&node, async {
        clock.set(seconds);
        follows(&node, seconds).await;
        node.finished("spanning").await;
        assert_time_passes(&node).await;
    })
    .await;
    node.terminate().await;
    node.restart().await;
    assert_time_passes(&node).await;
    assert_eq!(node.get("delayed").await.wait_reason(), WaitReason::Delayed);
    // Tasks are listed in the order of their making, whatever the clock said.
    node.submit(msg! {"id": "last", "kind": "idle"}).await;
    assert_eq!(ids(&node.list(msg! {"kind": "idle"}).await), ["last", "expiring"]);
}

on_databases!(all_carries_on_when_the_clock_went_back_during_a_stop: sqlite Sqlite, postgres Postgres);
async fn all_carries_on_when_the_clock_went_back_during_a_stop(db: Database) {
    let (mut node, clock, _server) = on_a_stepped_clock(&db).await;
    node.run(msg! {"kind": "echo", "queue": "paced"}).await;
    node.terminate().await;
    clock.set(-HOUR);
    node.restart().await;
    assert_time_passes(&node).await;
}
