//! A schedule that does not fire says so.

use super::*;

async fn becomes(node: &Api, status: ScheduleStatus) -> Schedule {
    let mut found = Schedule::default();
    eventually("the schedule's status", async || {
        found = schedule(node, "s").await;
        found.status() == status
    })
    .await;
    found
}

#[tokio::test]
async fn a_schedule_whose_firing_cannot_finish_shows_as_blocked() {
    let config = "[schedules.s]\ncron = '* * * * * *'\ntasks = [{ kind = 'job' }]";
    let mut node = Database::sqlite().serve(config).await;
    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    worker.send(msg! {"drain": true});
    worker.fail_for_good(&attempt).await;
    node.wait_for_counts("default", |counts| counts.queued == 1).await;

    let blocked = becomes(&node, ScheduleStatus::Blocked).await;
    assert_eq!(blocked.last_outcome(), State::Failed);
    assert!(blocked.status_message.contains(&blocked.last_task_id), "{blocked:#?}");
    assert_eq!(node.get(&blocked.last_task_id).await.state(), State::Waiting);
    shows_metric(&node, "schedule_blocked{schedule=s} 1").await;
    node.restart().await;
    assert_eq!(schedule(&node, "s").await.status(), ScheduleStatus::Blocked);

    let _worker = eager_worker(&[&node], 1);
    let active = becomes(&node, ScheduleStatus::Active).await;
    assert_eq!((active.last_outcome(), &*active.status_message), (State::Succeeded, ""));
    shows_metric(&node, "schedule_blocked{schedule=s} 0").await;
}

#[tokio::test]
async fn a_schedule_whose_firing_is_refused_shows_as_blocked() {
    let node = Database::sqlite().serve("").await;
    node.set_queue("kept", msg! {}).await;
    let put = async |paused: bool| {
        let steps = serde_json::json!([{"kind": "echo"}, {"kind": "echo", "queue": "kept"}]);
        let schedule = serde_json::json!({"name": "s", "cron": "* * * * * *", "tasks": steps, "paused": paused});
        node.try_put_schedule(msg! {"schedule": schedule}).await.unwrap();
    };
    put(true).await;
    // Running the coming times early leaves steps behind, whose ids their firings then need.
    let now = jiff::Timestamp::now().as_second();
    for second in now..now + 30 {
        let due = jiff::Timestamp::from_second(second).unwrap().to_string();
        node.try_trigger(msg! {"name": "s", "due_time": due}).await.unwrap();
    }
    node.set_queue("default", msg! {"retention": "0.001s"}).await;
    node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    put(false).await;

    assert_ne!(becomes(&node, ScheduleStatus::Blocked).await.status_message, "");
    shows_metric(&node, "schedule_blocked{schedule=s} 1").await;
}

#[tokio::test]
async fn a_held_step_whose_dependency_fails_does_not_block_its_schedule() {
    let config = "[schedules.s]
        cron = '* * * * * *'
        tasks = [
            { id = 'check', kind = 'sleep', retry = { max_attempts = 1 } },
            { id = 'approve', kind = 'echo', hold = true, depends_on = ['check'] },
        ]";
    let node = Database::sqlite().serve(config).await;
    // With no payload, a `sleep` fails. That makes three failures for each firing.
    node.wait_for_counts("default", |counts| counts.failed >= 6).await;
    assert_eq!(schedule(&node, "s").await.last_outcome(), State::Failed);
}
