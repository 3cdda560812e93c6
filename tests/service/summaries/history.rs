//! The history outlasts tasks and leaders.

use super::*;

/// The tasks that succeeded and failed, and the attempts that started and ended.
async fn totals(api: &Api, request: GetHistoryRequest) -> [u64; 4] {
    let history = api.try_history(request).await.unwrap();
    let sum = |all: &mut dyn Iterator<Item = Option<Activity>>| {
        all.flatten().fold([0; 4], |[succeeded, failed, waits, runs], it| {
            let (finished, count) =
                (it.finished.unwrap(), |it: Option<Timing>| it.map_or(0, |it| it.count));
            [
                succeeded + finished.succeeded,
                failed + finished.failed,
                waits + count(it.wait),
                runs + count(it.run),
            ]
        })
    };
    let by_period = sum(&mut history.periods.iter().map(|it| it.activity));
    assert_eq!(by_period, sum(&mut history.kinds.iter().map(|it| it.activity)));
    by_period
}

on_every_database!(the_history_outlasts_its_tasks_and_a_restart);
async fn the_history_outlasts_its_tasks_and_a_restart(db: Database) {
    let mut node = db.serve(TOKENS).await;
    let admin = node.with_token("admin");
    admin
        .batch([
            in_queue("exports", job("a")),
            in_queue("exports", job("b")),
            in_queue("payroll", job("c")),
        ])
        .await;
    run_jobs(&admin, 3, |id| (id == "b").then(|| "boom".into())).await;
    assert_eq!(admin.client.delete_matching(msg! {"kind": "job"}).await.unwrap(), 3);
    assert_eq!(totals(&admin, msg! {}).await, [2, 1, 3, 3]);

    node.terminate().await;
    node.restart().await;
    let admin = node.with_token("admin");
    let nap = admin.run(msg! {"kind": "sleep", "payload": {"json": {"seconds": 0.05}}}).await;
    for (span, step, periods) in [("3600s", 60, 60), ("86400s", 900, 96), ("2592000s", 21_600, 120)]
    {
        assert_eq!(totals(&admin, msg! {"span": span}).await, [3, 1, 4, 4]);
        let history = admin.try_history(msg! {"span": span, "kind": "sleep"}).await.unwrap();
        assert_eq!((history.step.unwrap().seconds, history.periods.len()), (step, periods));
        let run = history.kinds[0].activity.unwrap().run.unwrap();
        assert_eq!((run.mean, run.max), (nap.run_duration, nap.run_duration));
    }
    assert_eq!(totals(&admin, msg! {"queue": "payroll"}).await, [1, 0, 1, 1]);
    let exports = node.with_token("exports");
    assert_eq!(totals(&exports, msg! {}).await, [1, 1, 2, 2]);
    assert_eq!(totals(&exports, msg! {"queue": "payroll"}).await, [0; 4]);
    invalid(admin.try_history(msg! {"step": "5s"}).await, "step");
    invalid(admin.try_history(msg! {"step": "60s", "span": "172800s"}).await, "span");
}

#[tokio::test]
async fn the_history_is_stored_unasked_and_an_old_turn_of_the_ring_is_not_shown() {
    let db = Database::sqlite();
    let mut node = db.serve("").await;
    node.run(msg! {"kind": "echo"}).await;
    eventually("the history to be stored", async || db.count("taskyard_history").await >= 3).await;
    node.restart().await;
    assert_eq!(totals(&node, msg! {}).await, [1, 0, 1, 1]);

    node.kill().await;
    db.execute("UPDATE taskyard_history SET start_time = start_time - 1500 * 60000000").await;
    node.restart().await;
    node.run(msg! {"kind": "group"}).await;
    assert_eq!(totals(&node, msg! {}).await, [1, 0, 0, 0]);
}
