//! A token reaches no further through a task's relatives than it does directly.

use super::*;

/// A server, its administrator, and the administrator of `exports`.
async fn two_teams(db: &Database) -> (Node, Api, Api) {
    let node = db.serve(TWO_TEAMS).await;
    let (admin, exports) = (node.with_token("admin"), node.with_token("exports"));
    (node, admin, exports)
}

fn ours(spec: TaskSpec) -> TaskSpec {
    in_queue("exports", spec)
}

fn theirs(spec: TaskSpec) -> TaskSpec {
    in_queue("payroll", spec)
}

fn group() -> TaskSpec {
    msg! {"id": "g", "kind": "group", "queue": "exports"}
}

#[tokio::test]
async fn a_cancel_spares_children_outside_the_tokens_queues() {
    for request in [msg! {"id": "g"}, msg! {"filter": {"kind": "group"}}] {
        let (_node, admin, exports) = two_teams(&Database::sqlite()).await;
        let children = ["payroll-1", "payroll-2"].map(|id| theirs(job_under(id, "g")));
        let own = msg! {"id": "own", "kind": "idle", "queue": "exports", "parent_id": "g"};
        admin.batch(children.into_iter().chain([own, group()])).await;
        let mut worker = admin.worker("job", 1).await;
        let running = worker.next().await;

        assert_discreet(&exports.try_cancel(request).await.unwrap());
        admin.reaches("own", State::Cancelled).await;
        worker.succeed(&running, "").await;
        let queued = worker.next().await;
        worker.succeed(&queued, "").await;
        assert_eq!(worker.stops, []);
        for task in admin.list(msg! {"queue": "payroll"}).await {
            assert_eq!((task.state(), task.cancel_time), (State::Succeeded, None));
        }
        assert_eq!(admin.finished("g").await.state(), State::Cancelled);
    }
}

on_every_database!(a_cancel_that_outlives_a_crash_is_still_bound_by_its_token);
async fn a_cancel_that_outlives_a_crash_is_still_bound_by_its_token(db: Database) {
    let (mut node, admin, exports) = two_teams(&db).await;
    let child = |queue| in_queue(queue, job_under("", "g"));
    let children = [child("payroll"), child("exports")].into_iter().cycle().take(4000);
    admin.batch(children.chain([group()])).await;

    exports.cancel("g").await;
    node.restart().await;
    let admin = node.with_token("admin");
    admin.wait_for_counts("exports", |counts| counts.queued == 0).await;
    assert_eq!(admin.queue("payroll").await.counts, Some(msg! {"queued": 2000}));
}

#[tokio::test]
async fn a_retry_reopens_no_relative_outside_the_tokens_queues() {
    // In each, "own" and its relative both end up failed or cancelled once the first is cancelled.
    let cases = [
        [theirs(job_under("payroll-child", "own")), ours(job("own"))],
        [theirs(job("payroll-dependency")), ours(job_after("own", &["payroll-dependency"]))],
        [ours(job("own")), theirs(job_after("payroll-dependent", &["own"]))],
        [ours(job_under("own", "payroll-parent")), theirs(job("payroll-parent"))],
    ];
    for tasks in cases {
        let (_node, admin, exports) = two_teams(&Database::sqlite()).await;
        let ids = admin.batch(tasks).await;
        admin.cancel(&ids[0]).await;
        admin.finished(&ids[1]).await;
        let relative = ids.iter().find(|id| *id != "own").unwrap();
        let before = admin.get(relative).await;

        let _worker = eager_worker(&[&admin], 9);
        for request in [msg! {"id": "own"}, msg! {"filter": {"kind": "job"}}] {
            assert_discreet(&exports.try_retry(request).await.unwrap());
            assert_discreet(&exports.finished("own").await);
            admin.barrier().await;
            let after = admin.get(relative).await;
            assert_eq!((after.state(), after.end_time), (before.state(), before.end_time));
            assert_eq!(after.attempts, [], "{relative}");
        }
    }
}

on_every_database!(a_parent_with_a_child_outside_the_tokens_queues_is_not_deleted);
async fn a_parent_with_a_child_outside_the_tokens_queues_is_not_deleted(db: Database) {
    let (_node, admin, exports) = two_teams(&db).await;
    let inner = TaskSpec { id: "inner".into(), parent_id: "g".into(), ..group() };
    admin.batch([group(), inner, theirs(job_under("payroll-1", "inner"))]).await;
    let mut worker = admin.worker("job", 1).await;
    let attempt = worker.next().await;
    admin.try_upload(&attempt, "slips", b"file").await.unwrap();
    worker.succeed(&attempt, "").await;
    admin.finished("g").await;

    for dry_run in [true, false] {
        let reply = exports.try_delete(msg! {"id": "g", "dry_run": dry_run}).await;
        assert_discreet(&refused(reply, Code::FailedPrecondition, "TASK_IN_USE"));
        let reply =
            exports.try_delete(msg! {"filter": {"kind": "group"}, "dry_run": dry_run}).await;
        assert_eq!(reply.unwrap().count, 0);
    }
    assert_eq!(admin.list(msg! {}).await.len(), 3);
    assert_eq!(admin.download("payroll-1", "slips").await, b"file");
}

#[tokio::test]
async fn a_refusal_does_not_name_the_outside_task_that_caused_it() {
    let (_node, admin, exports) = two_teams(&Database::sqlite()).await;
    let report = TaskSpec { always_run: true, ..job_after("payroll-report", &["own"]) };
    admin.batch([ours(job("own")), theirs(report)]).await;
    exports.cancel("own").await;
    let mut worker = admin.worker("job", 1).await;
    worker.assigned("payroll-report").await;

    let reply = exports.try_delete(msg! {"id": "own"}).await;
    assert_discreet(&refused(reply, Code::FailedPrecondition, "TASK_IN_USE"));
    assert_discreet(&exports.try_retry(msg! {"id": "own"}).await);

    // A cycle that passes through the other queue.
    exports.submit(TaskSpec { hold: true, ..group() }).await;
    let between = theirs(job_after("payroll-between", &["g"]));
    admin.batch([between, ours(job_after("last", &["payroll-between"]))]).await;
    let closing = TaskSpec { parent_id: "g".into(), ..ours(job_after("closing", &["last"])) };
    assert_discreet(&refused(exports.try_submit(closing).await, Code::InvalidArgument, "CYCLE"));
}

#[tokio::test]
async fn replies_leave_out_relatives_outside_the_tokens_queues() {
    let (node, admin, exports) = two_teams(&Database::sqlite()).await;
    let own = msg! {
        "id": "own", "kind": "job", "queue": "exports", "depends_on": ["payroll-1", "seen"],
        "parent_id": "payroll-parent", "on_finish": "payroll-hook",
    };
    admin
        .batch([theirs(job("payroll-1")), theirs(job("payroll-parent")), ours(job("seen")), own])
        .await;
    let spec = exports.get("own").await.spec.unwrap();
    assert_eq!(
        (spec.depends_on, &*spec.parent_id, &*spec.on_finish),
        (vec!["seen".into()], "", "")
    );
    assert_eq!(admin.get("own").await.spec.unwrap().depends_on.len(), 2);

    let watch = exports.try_watch(msg! {"id": "own"}).await.unwrap();
    let mut many = exports.try_watch_many(msg! {}).await.unwrap();
    assert_discreet(&exports.release("own").await);
    assert_discreet(&exports.try_update(msg! {"id": "own", "priority": 1}).await.unwrap());
    // It now fails for the hidden dependency, which its failure must not name either.
    admin.cancel("payroll-1").await;
    let _worker = eager_worker(&[&exports], 1);
    assert_discreet(&rest(watch).await.unwrap());
    loop {
        let tasks = next(&mut many).await.tasks;
        assert_discreet(&tasks);
        if tasks.iter().any(|task| task.state() == State::Failed) {
            break;
        }
    }
    assert_discreet(&exports.list(msg! {}).await);
    assert_discreet(&exports.cancel("own").await);

    let request = http_client().post(node.url("/google.longrunning.Operations/GetOperation"));
    let request = request.header("content-type", JSON).body(r#"{"name": "operations/own"}"#);
    let reply = request.bearer_auth("exports").send().await.unwrap().error_for_status().unwrap();
    assert_discreet(&reply.text().await.unwrap());
}

#[tokio::test]
async fn the_list_of_workers_shows_nothing_of_other_queues() {
    let (_node, admin, exports) = two_teams(&Database::sqlite()).await;
    let connect = async |name: &str, kinds: &[&str], queues: &[&str]| {
        let hello =
            msg! {"worker_id": name, "name": name, "kinds": kinds, "queues": queues, "slots": 9};
        ScriptedWorker::connect(&admin, hello).await.unwrap()
    };
    let mut shared = connect("shared", &["job", "payroll-run"], &["exports", "payroll"]).await;
    let _only_theirs = connect("payroll-1", &["idle"], &["payroll"]).await;
    let _only_their_kinds = connect("payroll-2", &["payroll-hook"], &[]).await;
    let _only_ours = connect("ours", &["idle"], &["exports"]).await;
    let run = msg! {"kind": "payroll-run", "queue": "payroll"};
    admin.batch([ours(job("")), theirs(job("")), run]).await;
    shared.take(3).await;

    let listed = exports.try_list_workers(msg! {}).await.unwrap().workers;
    assert_discreet(&listed);
    let named = |name| listed.iter().find(|worker| worker.name == name).expect(name);
    assert_eq!((&named("shared").kinds, named("shared").running), (&vec!["job".into()], 1));
    assert_eq!(named("ours").kinds, ["idle"]);
}
