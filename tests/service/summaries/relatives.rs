//! Cancel, Retry and Delete count all that they reach, and a dry run says the same.

use serde_json::{Value, json};

use super::*;

/// The count, relatives and spared matches, which must be those of the dry run just before.
async fn tally(api: &Api, verb: &str, mut request: Value) -> [u64; 3] {
    let mut tallies = Vec::new();
    for dry_run in [true, false] {
        request["dry_run"] = dry_run.into();
        macro_rules! call {
            ($method:ident) => {
                api.$method(from_json(request.clone()))
                    .await
                    .map(|it| [it.count, it.relatives, it.spared])
            };
        }
        let reply = match verb {
            "cancel" => call!(try_cancel),
            "retry" => call!(try_retry),
            _ => call!(try_delete),
        };
        tallies.push(reply.unwrap());
    }
    assert_eq!(tallies[0], tallies[1], "the dry run of {verb} {request}");
    tallies[0]
}

on_every_database!(a_large_tree_is_counted_whole);
async fn a_large_tree_is_counted_whole(db: Database) {
    let node = db.serve("[queues.exports]").await;
    let top = msg! {"id": "top", "kind": "group", "queue": "exports"};
    let inner = msg! {"id": "inner", "kind": "group", "parent_id": "top"};
    let done = msg! {"kind": "group", "parent_id": "top"};
    let leaves = [jobs(2_600, msg! {"parent_id": "top"}), jobs(10, msg! {"parent_id": "inner"})];
    node.batch(leaves.concat().into_iter().chain([top, inner, done])).await;

    assert_eq!(
        tally(&node, "cancel", json!({"filter": {"queue": "exports"}})).await,
        [1, 2_611, 0]
    );
    node.drained("default").await;
    assert_eq!(tally(&node, "retry", json!({"id": "top"})).await, [1, 2_611, 0]);
    node.wait_for_counts("default", |counts| counts.cancelled == 0).await;
    assert_eq!(tally(&node, "cancel", json!({"id": "top"})).await, [1, 2_611, 0]);
    node.drained("default").await;
    assert_eq!(tally(&node, "delete", json!({"filter": {"kind": "group"}})).await, [3, 2_610, 0]);
}

#[tokio::test]
async fn a_pipelines_steps_are_counted_once_as_matches_or_as_relatives() {
    let node = Database::sqlite().serve("").await;
    let step = |id, after: &[&str]| TaskSpec { parent_id: "all".into(), ..job_after(id, after) };
    let all = msg! {"id": "all", "kind": "group"};
    node.batch([all, step("a", &[]), step("b", &["a"]), step("c", &["b"])]).await;
    run_jobs(&node, 2, |id| (id == "b").then(|| "boom".into())).await;
    node.finished("all").await;

    // The group has a child that succeeded, which the filter does not name.
    let unstarted =
        json!({"filter": {"failure_reason": "FAILURE_REASON_DEPENDENCY_FAILED", "kind": "group"}});
    assert_eq!(tally(&node, "delete", unstarted).await, [0, 0, 1]);
    assert_eq!(
        tally(&node, "retry", json!({"filter": {"failure_contains": "boom"}})).await,
        [1, 2, 0]
    );

    let mut worker = node.worker("job", 1).await;
    worker.assigned("b").await;
    assert_eq!(
        tally(&node, "cancel", json!({"filter": {"states": ["STATE_WAITING"]}})).await,
        [1, 0, 1]
    );
}

#[tokio::test]
async fn relatives_outside_the_tokens_queues_are_not_counted() {
    let node = Database::sqlite().serve(TOKENS).await;
    let children = ["exports", "payroll"].map(|queue| in_queue(queue, job_under(queue, "g")));
    let group = msg! {"id": "g", "kind": "group", "queue": "exports"};
    node.with_token("admin").batch(children.into_iter().chain([group])).await;
    assert_eq!(tally(&node.with_token("exports"), "cancel", json!({"id": "g"})).await, [1, 1, 0]);
}
