//! A service with a record of every kind that 0.1.0 had, and what it shows of them.

use prost::Name;

use crate::support::*;

/// Queues and schedules whose names start so change by themselves, and so are not compared.
const MOVING: &str = "moving";

/// Ten years, the longest that anything can be kept or put off.
pub const LONG: &str = "315360000s";

pub const CONFIG: &str = "
lease = '1h'
retention = '3650d'
[queues.limited]
concurrency = 1
max_concurrency = 3
keep_alive = '3650d'
capacity = 0
when_full = 'wait'
rate = { limit = 5, per = '3650d', burst = 5 }
key_concurrency = 2
key_rate = { limit = 5, per = '3650d', burst = 5 }
key_capacity = 9
retention = '3650d'
[schedules.yearly]
cron = '30 2 1 1 *'
time_zone = 'Europe/Berlin'
paused = true
skip_missed = true
tasks = [{ id = 'a', kind = 'echo', payload = { text = 'step' } }, { kind = 'echo', depends_on = ['a'] }]
";

pub fn hello() -> Hello {
    msg! {"worker_id": "w", "name": "worker", "kinds": ["job"], "queues": ["default", "limited"], "slots": 9}
}

fn whole_spec() -> TaskSpec {
    msg! {
        "id": "whole", "kind": "job", "payload": {"data": "AP8=", "content_type": "image/png"},
        "priority": -3, "key": "Ünï", "labels": {"user": "42"}, "title": "Orders, March", "timeout": LONG,
        "retry": {"max_attempts": 9, "initial_backoff": "0s", "max_backoff": "1s", "max_snoozes": 2},
        "run_time": "2001-02-03T04:05:06.123456789Z", "always_run": true, "on_finish": "echo"
    }
}

/// Makes the records. The worker that it gives holds the task `running`.
pub async fn fill(node: &Node) -> ScriptedWorker {
    let mut worker = ScriptedWorker::connect(node, hello()).await.unwrap();
    node.submit(whole_spec()).await;
    for reason in ["ERROR", "CRASHED", "TIMED_OUT", "WORKER_LOST", "INTERRUPTED"] {
        let attempt = worker.next().await;
        let failure =
            serde_json::json!({"reason": format!("FAILURE_REASON_{reason}"), "message": "no\0"});
        worker.finish(&attempt, msg! {"log": reason, "failure": failure}).await;
    }
    let attempt = worker.next().await;
    node.try_upload(&attempt, "é.csv", b"a,b\n").await.unwrap();
    worker.succeed(&attempt, "9007199254740993").await;

    node.batch(
        ["one", "two"].map(|id| msg! {"id": id, "kind": "job", "queue": "limited", "key": "k"}),
    )
    .await;
    let [one, two] = worker.take(2).await.try_into().unwrap();
    worker.finish(&one, msg! {"snooze": {"delay": LONG, "hold_similar": true}}).await;
    worker.fail_for_good(&two).await;

    node.batch([
        msg! {"id": "running", "kind": "job"},
        msg! {"id": "dependent", "kind": "echo", "depends_on": ["running", "whole"]},
        msg! {"id": "let-down", "kind": "echo", "depends_on": ["two"]},
        msg! {"id": "parent", "kind": "group", "hold": true},
        msg! {"id": "child", "kind": "echo", "parent_id": "parent", "payload": {"json": {"n": 1}}},
        msg! {"id": "delayed", "kind": "job", "delay": LONG},
        msg! {"id": "queued", "kind": "unserved"},
        msg! {"id": "cancelled", "kind": "job", "hold": true},
    ])
    .await;
    let running = worker.assigned("running").await;
    worker.report(
        &running,
        msg! {"progress": {"done": 7, "total": 9, "message": "…"}, "checkpoint": {"text": "row 7"}},
    );
    node.wait_for("running", |task| task.progress.is_some()).await;
    node.cancel("cancelled").await;
    let firing = node
        .try_trigger(msg! {"name": "yearly", "due_time": "2020-01-01T00:00:00Z"})
        .await
        .unwrap();
    node.finished(&firing.task_id).await;
    node.wait_for_counts("default", |counts| counts.running == 1).await;
    worker
}

/// Checks that the work which [`fill`] left goes on, given a new stream of its worker.
pub async fn carry_on(node: &Node, worker: &mut ScriptedWorker) {
    let resumed = worker.assigned("running").await;
    assert_eq!(
        (resumed.attempt, resumed.checkpoint.as_ref().unwrap().as_bytes()),
        (1, &b"row 7"[..])
    );
    worker.succeed(&resumed, "done").await;
    assert_eq!(node.finished("dependent").await.state(), State::Succeeded);
    assert_eq!(node.release("parent").await.state(), State::Succeeded);
    assert_eq!(node.retry("cancelled").await.wait_reason(), WaitReason::Held);
    assert!(node.try_submit(whole_spec()).await.unwrap().duplicate);
    assert_eq!(ids(&node.list(msg! {"key": "Ünï", "labels": {"user": "42"}}).await), ["whole"]);
}

/// All that callers can see and that time does not change, a line for each thing.
pub async fn everything(node: &Node) -> String {
    fn line(message: &impl Name) -> String {
        // Through a value, which puts labels in order.
        format!("{}\n", json::to_string(message).unwrap().parse::<serde_json::Value>().unwrap())
    }
    let mut shown = String::new();
    for task in node.list(msg! {}).await {
        if task.spec.as_ref().unwrap().queue.starts_with(MOVING) {
            continue;
        }
        shown += &line(&task);
        for attempt in &task.attempts {
            shown += &format!("log: {:?}\n", node.log(&task.id, attempt.number).await);
        }
        for file in &task.files {
            shown += &format!("file: {:?}\n", node.download(&task.id, &file.name).await);
        }
    }
    let queues = node.try_list_queues(msg! {}).await.unwrap().queues;
    for queue in queues.into_iter().filter(|queue| !queue.name.starts_with(MOVING)) {
        shown += &line(&Queue { oldest_queued_age: None, current_concurrency: None, ..queue });
    }
    let mut listed = node.try_list_schedules(msg! {}).await.unwrap();
    listed.schedules.retain(|schedule| !schedule.name.starts_with(MOVING));
    for schedule in &mut listed.schedules {
        // 0.1.0 did not have these fields.
        (schedule.status, schedule.last_outcome, schedule.declared) = Default::default();
        (schedule.status_message, schedule.last_task_id) = Default::default();
    }
    shown + &line(&listed)
}

/// Checks that a server shows what [`everything`] once gave, and names the first line that differs.
pub async fn assert_shows(node: &Node, expected: &str) {
    let shown = everything(node).await;
    for (shown, expected) in shown.lines().zip(expected.lines()) {
        assert_eq!(shown, expected);
    }
    assert_eq!(shown.lines().count(), expected.lines().count());
}
