//! A start with another file destroys nothing, and nothing acts before that file applies.

use super::*;

const NIGHTLY: &str = "[schedules.nightly]\ncron = '@yearly'\ntasks = [{ kind = 'echo' }]";

/// A schedule that fires every second, with an `echo` of `text` under its own name as the key.
fn ticking(name: &str, text: &str) -> String {
    format!(
        "[schedules.{name}]
        cron = '* * * * * *'
        allow_overlap = true
        tasks = [{{ kind = 'echo', key = '{name}', payload = {{ text = '{text}' }} }}]\n"
    )
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_file_without_retention_does_not_erase_old_history() {
    let db = Database::sqlite();
    let sixty_days_ago = outside::skewed_clock(-60 * 24 * 60 * 60);
    let mut node = db.launch("retention = '3650d'").env(sixty_days_ago).start().await;
    node.run(msg! {"id": "old", "kind": "echo"}).await;
    node.terminate().await;

    let node = db.serve("[queues.brief]\nretention = '1ms'").await;
    pruning_passes(&node, "brief").await;
    assert!(node.exists("old").await);
}

on_every_database!(a_retention_that_the_file_lacks_stays_as_it_was);
async fn a_retention_that_the_file_lacks_stays_as_it_was(db: Database) {
    let queues = "[queues.bare]\nretention = '1h'\n[queues.absent]\nretention = '1h'";
    let mut node = db.serve(&format!("retention = '1ms'\n{queues}")).await;
    for queue in ["bare", "absent"] {
        node.run(msg! {"id": queue, "kind": "echo", "queue": queue}).await;
    }
    node.terminate().await;
    node.launch.config = "[queues.bare]".into();
    node.restart().await;

    pruning_passes(&node, "default").await;
    assert_eq!(ids(&node.list(msg! {}).await), ["absent", "bare"]);
}

on_every_database!(a_schedule_that_the_file_lacks_keeps_its_pause_and_history);
async fn a_schedule_that_the_file_lacks_keeps_its_pause_and_history(db: Database) {
    let mut node = db.serve(NIGHTLY).await;
    let firing = node.try_trigger(msg! {"name": "nightly"}).await.unwrap().task_id;
    node.finished(&firing).await;
    let paused = Schedule { paused: Some(true), ..schedule(&node, "nightly").await };
    node.try_put_schedule(PutScheduleRequest { schedule: Some(paused) }).await.unwrap();

    for (config, status) in [("", ScheduleStatus::Undeclared), (NIGHTLY, ScheduleStatus::Paused)] {
        node.terminate().await;
        node.launch.config = config.into();
        node.restart().await;
        let found = schedule(&node, "nightly").await;
        assert_eq!((found.status(), found.paused()), (status, true));
        assert_eq!(found.status_message.is_empty(), status == ScheduleStatus::Paused);
        assert_eq!((&found.last_task_id, found.last_outcome()), (&firing, State::Succeeded));
    }
    let warns = |line: &str| line.contains("WARN") && line.contains("nightly");
    assert!(node.server_log().lines().any(warns), "{}", node.server_log());
}

on_server_databases!(a_node_with_yesterdays_file_deletes_no_schedule);
async fn a_node_with_yesterdays_file_deletes_no_schedule(db: Database) {
    let today = db.serve(NIGHTLY).await;
    let _yesterday = db.serve("").await;
    assert_eq!(schedule(&today, "nightly").await.status(), ScheduleStatus::Undeclared);
    let _mended = db.serve(NIGHTLY).await;
    assert_eq!(schedule(&today, "nightly").await.status(), ScheduleStatus::Active);
}

#[tokio::test]
async fn a_schedule_is_deleted_only_once_the_file_lacks_it() {
    let mut node = Database::sqlite().serve(NIGHTLY).await;
    // Replacing it through the API does not make it any less the file's.
    let paused = Schedule { paused: Some(true), ..schedule(&node, "nightly").await };
    node.try_put_schedule(PutScheduleRequest { schedule: Some(paused) }).await.unwrap();
    let reply = node.try_delete_schedule(msg! {"name": "nightly"}).await;
    refused(reply, Code::FailedPrecondition, "SCHEDULE_DECLARED");
    node.restart().await;
    assert_eq!(schedule(&node, "nightly").await.status(), ScheduleStatus::Paused);

    node.launch.config.clear();
    node.restart().await;
    node.try_delete_schedule(msg! {"name": "nightly"}).await.unwrap();
    node.restart().await;
    assert_eq!(node.try_list_schedules(msg! {}).await.unwrap().schedules, []);
}

on_every_database!(the_file_applies_before_a_missed_time_fires);
async fn the_file_applies_before_a_missed_time_fires(db: Database) {
    let mut node = db.serve(&(ticking("edited", "old") + &ticking("removed", "old"))).await;
    node.terminate().await;
    let stopped = SystemTime::now();
    sleep_until(stopped + ms(1100)).await;
    node.launch.config = ticking("edited", "new");
    node.restart().await;

    let fired = async || node.list(msg! {"kind": "echo", "created_after": rfc3339(stopped)}).await;
    eventually("two firings", async || fired().await.len() >= 2).await;
    for spec in fired().await.into_iter().flat_map(|task| task.spec) {
        assert_eq!((&*spec.key, spec.payload.unwrap().as_bytes()), ("edited", &b"new"[..]));
    }
}

#[tokio::test]
async fn the_file_applies_before_a_queued_task_starts() {
    let mut node = Database::sqlite().serve("[queues.q]").await;
    node.submit(in_queue("q", job("held-back"))).await;
    node.submit(job("free")).await;
    node.launch.config = "[queues.q]\npaused = true\n[kinds.job]\ncommand = ['true']".into();
    node.restart().await;

    node.finished("free").await;
    let task = node.get("held-back").await;
    assert_eq!((task.wait_reason(), task.attempts), (WaitReason::QueuePaused, vec![]));
}
