//! A 0.2.0 service that was killed while tasks ran, with a record of every kind that format 2 has.
//!
//! To make an [`archive`] that is missing:
//!
//! ```sh
//! RECORD_RELEASE=1 TEST_TASKYARD=/path/to/taskyard-0.2.0 scripts/test-all the_second_release
//! ```

use super::{archive, recording::add_the_rest, sample::*};
use crate::support::*;

/// A time-ordered id, as the client libraries choose.
const CHOSEN: &str = "01a00000-0000-7000-8000-000000000000";

fn unique_spec(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "idle", "unique": {"key": "ü", "until_finished": true}, "ttl": LONG}
}

fn key_settings() -> KeySettings {
    msg! {"weight": 3, "concurrency": 2, "capacity": 7, "paused": true, "rate": {"limit": 1, "per": LONG, "burst": 1}}
}

async fn record(db: Database) -> (String, String) {
    let mut node = db.serve(CONFIG).await;
    let mut worker = fill(&node).await;
    let attempt_id = add_the_rest(&db, &node, &mut worker).await;

    node.set_queue("in-turn", msg! {"ordered": true, "within": "elsewhere"}).await;
    let settings = Some(key_settings());
    let key = UpdateKeyRequest { settings, ..msg! {"queue": "in-turn", "key": "held back"} };
    node.try_update_key(key).await.unwrap();
    node.batch([unique_spec(CHOSEN), unique_spec("alias")]).await;
    node.run(msg! {"id": "expired", "kind": "idle", "ttl": "0.001s"}).await;

    let defaults = serde_json::json!({"step": {"queue": "in-turn", "timeout": LONG}});
    let hello = msg! {"worker_id": "gone", "kinds": ["step"], "slots": 9, "defaults": defaults};
    let mut stepper = ScriptedWorker::connect(&node, hello).await.unwrap();
    node.batch(["head", "next"].map(|id| msg! {"id": id, "kind": "step", "key": "k"})).await;
    let head = stepper.assigned("head").await;
    stepper.finish(&head, msg! {"snooze": {"delay": LONG}}).await;
    node.submit(msg! {"id": "spawner", "kind": "step"}).await;
    let spawner = stepper.assigned("spawner").await;
    let children = serde_json::json!([{"id": "a", "kind": "group", "hold": true}]);
    stepper
        .finish(&spawner, msg! {"checkpoint": {"text": "1"}, "spawn": {"children": children}})
        .await;

    let shown = everything(&node).await;
    node.kill().await;
    (shown, attempt_id)
}

on_every_database!(a_service_of_the_second_release_opens_whole_and_its_work_goes_on);
async fn a_service_of_the_second_release_opens_whole_and_its_work_goes_on(db: Database) {
    let (shown, tokens) = archive::load("0.2.0", &db, record).await;
    let node = db.serve(CONFIG).await;
    // As when it was shown, since with no worker a task waits for another reason.
    let mut stepper = node.worker("step", 9).await;
    assert_shows(&node, &shown).await;
    assert_eq!(db.count("taskyard_tasks").await, node.list(msg! {}).await.len());
    assert_eq!(ids(&node.with_token(&tokens.link_to_task).list(msg! {}).await), ["whole"]);
    let failed = node.client.summarize(msg! {"states": ["STATE_FAILED"]}, GroupBy::Failure).await;
    assert_eq!(
        failed.unwrap().total,
        node.list(msg! {"states": ["STATE_FAILED"]}).await.len() as u64
    );
    let keys = node.try_list_keys(msg! {"queue": "in-turn"}).await.unwrap().keys;
    assert_eq!(keys[0].settings, Some(key_settings()));
    for id in [CHOSEN, "alias", "another"] {
        assert_eq!(node.submit(unique_spec(id)).await.id, CHOSEN);
    }

    let hello = Hello { resume: vec![tokens.attempt_id.clone()], ..hello() };
    let mut worker = ScriptedWorker::connect(&node, hello).await.unwrap();
    carry_on(&node, &mut worker).await;
    worker.succeed(&msg! {"attempt_id": tokens.attempt_id}, "kept").await;
    assert_eq!(node.finished("across").await.children, Some(msg! {"succeeded": 1}));

    // The snoozing task still has its place, and the kind its worker's defaults.
    stepper.assert_idle().await;
    node.cancel("head").await;
    assert_eq!(stepper.next().await.task_id, "next");
    node.release(&node.list(msg! {"parent_id": "spawner"}).await[0].id).await;
    let again = stepper.assigned("spawner").await;
    assert_eq!((again.spawns, again.checkpoint.unwrap().as_bytes()), (1, &b"1"[..]));
    assert_eq!(node.submit(TaskSpec::new("step")).await.spec.unwrap().queue, "in-turn");
}
