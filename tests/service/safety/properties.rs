//! Seeded random calls by a scoped token, on graphs that cross into another queue.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

/// Makes one call about the task `id` or about all of `kind`, and gives its reply as text.
async fn any_call(api: &Api, id: &str, kind: &str, random: &mut StdRng) -> Result<String, Status> {
    macro_rules! text {
        ($call:expr) => {
            format!("{:?}", $call.await?)
        };
    }
    let states =
        [&[][..], &["STATE_FAILED", "STATE_CANCELLED"], &["STATE_WAITING", "STATE_QUEUED"]];
    let filter = serde_json::json!({"kind": kind, "states": states.choose(random)});
    Ok(match random.random_range(0..16) {
        0 | 1 => text!(api.try_cancel(msg! {"id": id})),
        2..5 => text!(api.try_retry(msg! {"id": id})),
        5 => text!(api.try_delete(msg! {"id": id})),
        6 => text!(api.try_update(msg! {"id": id, "priority": 1})),
        7 => text!(api.try_release(msg! {"id": id})),
        8 => text!(api.try_get(msg! {"id": id})),
        9 => format!("{:?}", next(&mut api.try_watch(msg! {"id": id}).await?).await),
        10 => text!(api.try_cancel(msg! {"filter": filter})),
        11 => text!(api.try_retry(msg! {"filter": filter})),
        12 => text!(api.try_delete(msg! {"filter": filter})),
        13 => text!(api.try_update(msg! {"filter": filter, "priority": 2})),
        14 => text!(api.try_submit(msg! {"kind": kind, "queue": "exports", "depends_on": [id]})),
        _ => text!(api.try_list_workers(msg! {})),
    })
}

/// Checks the other queue's tasks. `ended` has when each was first seen to have ended.
fn check_untouched(tasks: Vec<Task>, ended: &mut BTreeMap<String, SystemTime>) {
    for task in tasks {
        let spec = task.spec.as_ref().unwrap();
        assert_eq!((task.cancel_time, spec.priority), (None, 0), "{task:#?}");
        assert!(!spec.hold || task.attempts.is_empty(), "it was released: {task:#?}");
        if task.state().is_final() || ended.contains_key(&task.id) {
            assert!(task.state().is_final(), "it was retried: {task:#?}");
            let first = ended.entry(task.id.clone()).or_insert(time(task.end_time));
            assert_eq!(time(task.end_time), *first, "it was retried: {task:#?}");
        }
    }
}

async fn play(node: &Node, seed: u64) {
    let (admin, exports) = (node.with_token("admin"), node.with_token("exports"));
    let (mut random, kind) = (StdRng::seed_from_u64(seed), format!("seed{seed}"));
    let queues: Vec<_> =
        (0..20).map(|_| *["exports", "payroll"].choose(&mut random).unwrap()).collect();
    let ids: Vec<_> =
        queues.iter().zip(0..).map(|(queue, n)| format!("{queue}-{kind}-{n}")).collect();
    let mut graph = random_graph(&ids, &mut random);
    for (task, queue) in graph.iter_mut().zip(&queues) {
        (task.kind, task.queue) = (kind.clone(), queue.to_string());
        task.hold = random.random_bool(0.1);
    }
    admin.batch(graph).await;
    let outside = queues.iter().filter(|queue| **queue == "payroll").count();
    let (mut worker, mut ended) = (admin.worker(&kind, 3).await, BTreeMap::new());

    for _ in 0..40 {
        worker.sync().await;
        if let Some(attempt) = worker.assignments.pop_front() {
            match random.random_bool(0.6) {
                true => worker.succeed(&attempt, "").await,
                false => worker.fail_for_good(&attempt).await,
            }
        }
        let id = ids.choose(&mut random).unwrap();
        match any_call(&exports, id, &kind, &mut random).await {
            // It may repeat the id that it was given, as it would any that does not exist.
            Err(status) if id.starts_with("payroll") => assert_eq!(status.code(), Code::NotFound),
            reply => assert_discreet(&reply),
        }
        assert_discreet(&exports.list(msg! {"kind": kind}).await);
        let tasks = admin.list(msg! {"kind": kind, "queue": "payroll"}).await;
        assert_eq!(tasks.len(), outside, "{kind}: one was removed");
        check_untouched(tasks, &mut ended);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_task_outside_a_tokens_queues_is_cancelled_retried_removed_or_named() {
    let node = Database::sqlite().serve(TWO_TEAMS).await;
    futures::future::join_all((0..10).map(|seed| play(&node, seed))).await;
}
