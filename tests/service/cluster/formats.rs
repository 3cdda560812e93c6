//! The next release can add to the format, and be rolled out node by node.

use super::*;

fn newer(db: &Database) -> Launch {
    db.launch("").env([("TASKYARD_CLAIMED_FORMAT", 3)])
}

async fn assert_refused_as_older(launch: Launch) {
    let log = launch.refusal().await;
    assert!(log.lines().last().unwrap().contains("newer"), "{log}");
}

on_server_databases!(an_older_node_forwards_to_a_newer_leader_and_never_leads_after_it);
async fn an_older_node_forwards_to_a_newer_leader_and_never_leads_after_it(db: Database) {
    let mut old = db.serve("").await;
    let mut new = newer(&db).start().await;
    new.submit(job("a")).await;
    eventually("both formats", async || {
        old.try_list_nodes(msg! {}).await.unwrap().nodes.iter().map(|it| it.format).eq([2, 3])
    })
    .await;

    old.terminate().await;
    takes_over(&new).await;
    old.restart().await;
    assert_eq!(old.run(TaskSpec::new("echo")).await.state(), State::Succeeded);

    new.terminate().await;
    // This waits for a leader for longer than a takeover takes.
    assert_eq!(old.try_submit(job("b")).await.unwrap_err().code(), Code::Unavailable);
    old.becomes_ready(false).await;
    assert!(!old.leads().await);
    assert_refused_as_older(db.launch("")).await;

    new.restart().await;
    old.becomes_ready(true).await;
    assert_eq!(old.cancel("a").await.state(), State::Cancelled);
}

on_server_databases!(a_newer_node_that_has_not_led_can_be_rolled_back);
async fn a_newer_node_that_has_not_led_can_be_rolled_back(db: Database) {
    let mut old = db.serve("").await;
    let mut new = newer(&db).start().await;
    new.submit(job("a")).await;
    new.terminate().await;
    old.terminate().await;
    old.restart().await;
    assert_eq!(old.cancel("a").await.state(), State::Cancelled);
}

on_every_database!(an_older_node_does_not_start_after_a_newer_leader_died);
async fn an_older_node_does_not_start_after_a_newer_leader_died(db: Database) {
    newer(&db).start().await.kill().await;
    assert_refused_as_older(db.launch("")).await;
}

on_every_database!(a_migration_a_column_and_a_field_from_the_future_stop_nothing);
async fn a_migration_a_column_and_a_field_from_the_future_stop_nothing(db: Database) {
    let config = "[queues.default]\nconcurrency = 3\n\
                  [schedules.s]\ncron = '@yearly'\ntasks = [{ kind = 'echo' }]";
    let mut node = db.serve(config).await;
    let task = node.submit(msg! {"id": "a", "kind": "job", "hold": true}).await;
    node.terminate().await;

    db.execute("INSERT INTO taskyard_migration (version, applied_at) VALUES ('m9999_future', 0)")
        .await;
    // Field 1000, with the value 1.
    let field = db.blob(b"\xc0\x3e\x01");
    let longer = db.dialect(
        format!("CAST(record || {field} AS BLOB)"),
        format!("record || {field}"),
        format!("CONCAT(record, {field})"),
    );
    for table in ["task_spec", "task_status", "queue", "schedule"] {
        db.execute(&format!("UPDATE taskyard_{table} SET record = {longer}")).await;
        db.execute(&format!("ALTER TABLE taskyard_{table} ADD COLUMN future BIGINT")).await;
    }

    node.launch.config.clear();
    node.restart().await;
    assert_eq!(node.get("a").await, task);
    assert_eq!(node.queue("default").await.settings, Some(msg! {"concurrency": 3}));
    let firing = node.try_trigger(msg! {"name": "s"}).await.unwrap().task_id;
    assert_eq!(node.finished(&firing).await.state(), State::Succeeded);
    assert_eq!(node.release("a").await.state(), State::Queued);
}
