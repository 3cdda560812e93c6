//! How `tests/releases/0.1.0-upgrade` was made: by 0.1.0 itself, killed in the midst of its work.
//!
//! To make an [`archive`] that is missing:
//!
//! ```sh
//! RECORD_RELEASE=1 TEST_TASKYARD=/path/to/taskyard-0.1.0 scripts/test-all a_killed_service_opens_whole
//! ```

use sea_orm::{ConnectionTrait, TransactionTrait};

use super::{
    archive::{self, Tokens},
    sample::*,
};
use crate::support::*;

/// More relatives than 0.1.0 reached in one step of a cascade.
pub const RELATIVES: u64 = 600;
/// More than it reached in the commit of a Retry.
pub const RETRIED: u64 = 2_600;

/// Fills an empty database from its archive. Gives what 0.1.0 showed, and its tokens.
pub async fn load(db: &Database) -> (String, Tokens) {
    archive::load("0.1.0-upgrade", db, record).await
}

async fn record(db: Database) -> (String, String) {
    let mut node = db.serve(CONFIG).await;
    node.submit(msg! {"id": "first", "kind": "echo", "payload": {"text": "\0Zoë 🦀"}}).await;
    prepare_cascades(&node).await;
    // A start folds the journal, so what follows is in the journal alone.
    node.terminate().await;
    node.restart().await;
    let mut worker = fill(&node).await;
    let attempt_id = add_the_rest(&db, &node, &mut worker).await;
    let shown = everything(&node).await;
    kill_amid_cascades(&db, &mut node).await;
    if db.product != Product::Sqlite {
        assert!(db.count("taskyard_journal").await > 10, "the journal was folded");
    }
    (shown, attempt_id)
}

/// Makes a queue for each sort of cascade, with a task of the queue's name to set it off.
async fn prepare_cascades(node: &Node) {
    for (name, count) in [
        ("moving-cancel", RELATIVES),
        ("moving-notify", RELATIVES),
        ("moving-delete", RELATIVES),
        ("moving-retry", RETRIED),
    ] {
        node.set_queue(name, msg! {}).await;
        let mut specs = vec![msg! {"id": name, "kind": "group", "queue": name, "hold": true}];
        let mut relative: TaskSpec = msg! {"kind": "idle", "queue": name};
        match name {
            "moving-notify" => relative.depends_on = vec![name.into()],
            _ => relative.parent_id = name.into(),
        }
        if name == "moving-retry" {
            specs.push(msg! {"id": "needed", "kind": "idle", "queue": name});
            relative.depends_on = vec!["needed".into()];
        }
        specs.extend((0..count).map(|_| relative.clone()));
        node.batch(specs).await;
    }
    node.cancel("moving-delete").await;
    node.drained("moving-delete").await;
    node.release("moving-retry").await;
    node.cancel("needed").await;
    node.drained("moving-retry").await;
}

/// Adds what [`fill`] lacks, and gives the id of the attempt of `resumed`.
pub async fn add_the_rest(db: &Database, node: &Node, worker: &mut ScriptedWorker) -> String {
    for queue in ["elsewhere", "moving"] {
        node.set_queue(queue, msg! {}).await;
    }
    let team = serde_json::json!({"team": "ü"});
    node.batch([
        msg! {"id": "resumed", "kind": "job", "labels": team, "key": "東京 ", "title": "Zoë's 🦀"},
        msg! {"id": "across", "kind": "group", "labels": team},
        msg! {
            "id": "far-child", "kind": "echo", "queue": "elsewhere", "labels": team,
            "parent_id": "across", "depends_on": ["resumed"], "on_finish": "echo"
        },
        msg! {"id": "embedded", "kind": "sleep", "queue": "moving", "payload": {"json": {"seconds": 86_400}}},
    ])
    .await;
    let resumed = worker.assigned("resumed").await;
    worker.report(&resumed, msg! {"log": "a\0é\n", "progress": {"done": 1, "message": "a\0é"}});
    node.wait_for("resumed", |task| task.progress.is_some()).await;
    node.reaches("embedded", State::Running).await;

    // 0.1.0 read this as days 1 to 7, and also every Sunday.
    let schedule = msg! {"schedule": {
        "name": "moving", "cron": "0 0 1-7 * */7", "skip_missed": true,
        "tasks": [{"kind": "echo", "queue": "moving"}]
    }};
    node.try_put_schedule(schedule).await.unwrap();
    db.execute(
        r#"INSERT INTO taskyard_inbox (task, error) VALUES
           ('{"id": "from-inbox", "kind": "echo", "payload": {"text": "é€"}}', NULL),
           ('not JSON', 'set aside')"#,
    )
    .await;
    resumed.attempt_id
}

async fn kill_amid_cascades(db: &Database, node: &mut Node) {
    // While one commit waits for this lock, the four calls gather for the next.
    let connection = db.connect().await;
    let lock = connection.begin().await.unwrap();
    let locking = db.dialect(
        "DELETE FROM taskyard_journal",
        "LOCK TABLE taskyard_journal",
        "SELECT * FROM taskyard_lock FOR UPDATE",
    );
    lock.execute_unprepared(locking).await.unwrap();
    let calls = async {
        tokio::time::sleep(ms(300)).await;
        tokio::join!(
            node.cancel("moving-cancel"),
            node.release("moving-notify"),
            async { node.try_delete(msg! {"id": "moving-delete"}).await.unwrap() },
            node.retry("moving-retry"),
        )
    };
    tokio::join!(node.set_queue("moving", msg! {"concurrency": 5}), calls, async {
        tokio::time::sleep(ms(600)).await;
        lock.rollback().await.unwrap();
    });
    node.kill().await;
    connection.close().await.unwrap();

    let hex = db.dialect("hex(body)", "encode(body, 'hex')", "hex(body)");
    let latest = "(SELECT entries AS body FROM taskyard_journal ORDER BY number DESC LIMIT 1) j";
    let records = db.column(hex, db.dialect("taskyard_ledger", latest, latest)).await.concat();
    for cascade in ["Cancel", "Notify", "Delete", "Reopen", "Revive"] {
        let name = format!("81a6{}", hex::encode(cascade));
        assert!(records.to_lowercase().contains(&name), "no {cascade} is unfinished");
    }
}
