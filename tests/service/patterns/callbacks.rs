//! Release with a payload, and the path that lets someone with no token do it.

use super::*;

const TOKENS: &str = "
    [queues.other]
    [tokens]
    admin = { secret = 'admin', roles = ['admin'] }
    app = { secret = 'app-secret', roles = ['submit', 'read'], queues = ['default'] }
    reader = { secret = 'reader', roles = ['read'] }";

fn approval(id: &str) -> TaskSpec {
    msg! {"id": id, "kind": "echo", "hold": true, "payload": {"text": "pending"}}
}

async fn answer(node: &Api, id: &str, text: &str) -> Result<ReleaseResponse, Status> {
    node.try_release(msg! {"id": id, "payload": {"text": text}}).await
}

async fn release_path(node: &Api, id: &str) -> String {
    node.try_share(msg! {"id": id, "may_release": true}).await.unwrap().release_path
}

/// A caller whose token is the secret that ends a release path.
fn holder(node: &Api, path: &str) -> Api {
    node.with_token(path.strip_prefix("/release/").expect(path))
}

async fn post(node: &Node, path: &str, body: &'static [u8]) -> reqwest::StatusCode {
    let request = http_client().post(node.url(path)).header("content-type", "application/x-vendor");
    within("a POST", request.body(body).send()).await.unwrap().status()
}

on_every_database!(a_release_replaces_the_payload_once);
async fn a_release_replaces_the_payload_once(db: Database) {
    let mut node = db.serve("").await;
    let spec = TaskSpec { kind: "job".into(), ..approval("a") };
    node.submit(spec.clone()).await;
    assert_eq!(answer(&node, "a", "yes").await.unwrap().task.unwrap().state(), State::Queued);
    node.restart().await;

    let mut worker = node.worker("job", 1).await;
    let attempt = worker.next().await;
    assert_eq!(attempt.payload, Some(msg! {"text": "yes"}));
    for _running_and_then_finished in 0..2 {
        let before = node.get("a").await;
        answer(&node, "a", "yes").await.unwrap();
        refused(answer(&node, "a", "no").await, Code::FailedPrecondition, "NOT_HELD");
        assert!(node.try_submit(spec.clone()).await.unwrap().duplicate);
        assert_eq!((payload(&before), &node.get("a").await), ("yes", &before));
        worker.succeed(&attempt, "").await;
    }
}

#[tokio::test]
async fn an_answer_that_comes_too_late_is_refused() {
    let node = Database::sqlite().serve("").await;
    node.batch([
        approval("cancelled"),
        msg! {"id": "expired", "kind": "echo", "hold": true, "ttl": "0.01s"},
        job("unheld"),
    ])
    .await;
    node.cancel("cancelled").await;
    expires(&node, "expired").await;
    for id in ["cancelled", "expired", "unheld"] {
        let before = node.get(id).await;
        refused(answer(&node, id, "pending").await, Code::FailedPrecondition, "NOT_HELD");
        assert_eq!(node.get(id).await, before);
    }

    assert_eq!(node.retry("expired").await.wait_reason(), WaitReason::Held);
    invalid(answer(&node, "expired", &"x".repeat((1 << 20) + 1)).await, "payload");
    answer(&node, "expired", "in time").await.unwrap();
    assert_eq!(result(&node.finished("expired").await), "in time");
}

#[tokio::test]
async fn a_step_gets_an_answer_that_came_before_its_turn() {
    let node = Database::sqlite().serve("").await;
    let approve = TaskSpec { depends_on: vec!["ask".into()], ..approval("approve") };
    try_schedule(&node, vec![job("ask"), approve]).await.unwrap();
    let firing = node.try_trigger(msg! {"name": "s"}).await.unwrap().task_id;
    let id = format!("{firing}:approve");
    let request = json!({"id": id, "payload": {"json": {"approved": true}}});
    let reply = over_json(&node, "TaskService/Release", request).await;
    assert_eq!(reply["task"]["waitReason"], "WAIT_REASON_DEPENDENCIES");

    let _worker = eager_worker(&[&node], 1);
    assert_eq!(result(&node.finished(&id).await), r#"{"approved":true}"#);
    shows_metric(&node, "released_total{queue=default} 1").await;
}

on_every_database!(a_post_to_the_release_path_needs_no_token_and_outlives_a_restart);
async fn a_post_to_the_release_path_needs_no_token_and_outlives_a_restart(db: Database) {
    let mut node = db.serve(TOKENS).await;
    node.with_token("app-secret").submit(approval("a")).await;
    let path = release_path(&node.with_token("app-secret"), "a").await;
    node.restart().await;

    for _ in 0..2 {
        assert!(post(&node, &path, b"\xff\0paid").await.is_success());
    }
    assert!(post(&node, &path, b"refunded").await.is_client_error());
    let task = node.with_token("admin").finished("a").await;
    let Some(task::Outcome::Result(body)) = task.outcome else { panic!("{task:#?}") };
    assert_eq!(
        (body.as_bytes(), &*body.content_type),
        (&b"\xff\0paid"[..], "application/x-vendor")
    );
}

#[tokio::test]
async fn the_secret_releases_its_own_task_and_reads_nothing() {
    let node = Database::sqlite().serve(TOKENS).await;
    let app = node.with_token("app-secret");
    app.batch([approval("a"), approval("b")]).await;
    let share = app.try_share(msg! {"id": "a", "may_release": true}).await.unwrap();
    let (vendor, viewer) = (holder(&node, &share.release_path), node.with_token(&share.token));
    for reply in [
        vendor.try_get(msg! {"id": "a"}).await.map(drop),
        vendor.try_list(msg! {}).await.map(drop),
        vendor.try_watch(msg! {"id": "a"}).await.map(drop),
        vendor.try_cancel(msg! {"id": "a"}).await.map(drop),
        vendor.try_submit(job("")).await.map(drop),
        vendor.try_share(msg! {"id": "a"}).await.map(drop),
        answer(&viewer, "a", "forged").await.map(drop),
    ] {
        refused(reply, Code::PermissionDenied, "NOT_ALLOWED");
    }
    answer(&vendor, "b", "forged").await.unwrap_err();
    assert!(post(&node, &format!("/release/{}", share.token), b"forged").await.is_client_error());
    assert_eq!(app.queue("default").await.counts, Some(msg! {"waiting": 2}));

    for id in ["", "a"] {
        assert_eq!(answer(&vendor, id, "yes").await.unwrap().task, None);
    }
    assert_eq!(result(&viewer.finished("a").await), "yes");
}

#[tokio::test]
async fn a_release_path_needs_the_role_submit_and_one_task() {
    let node = Database::sqlite().serve(TOKENS).await;
    let (admin, app) = (node.with_token("admin"), node.with_token("app-secret"));
    admin.batch([approval("a"), in_queue("other", approval("hidden"))]).await;
    let reply = node.with_token("reader").try_share(msg! {"id": "a", "may_release": true}).await;
    refused(reply, Code::PermissionDenied, "NOT_ALLOWED");
    refused(
        app.try_share(msg! {"id": "hidden", "may_release": true}).await,
        Code::NotFound,
        "TASK_NOT_FOUND",
    );
    invalid(app.try_share(msg! {"filter": {"key": "k"}, "may_release": true}).await, "may_release");
    assert_eq!(app.try_share(msg! {"id": "a"}).await.unwrap().release_path, "");
}

#[tokio::test]
async fn a_release_path_ends_with_its_ttl_its_task_and_its_maker() {
    let mut node = Database::sqlite().serve(TOKENS).await;
    let app = node.with_token("app-secret");
    app.submit(approval("a")).await;
    let brief = app.try_share(msg! {"id": "a", "may_release": true, "ttl": "1s"}).await.unwrap();
    sleep_until(time(brief.expire_time) + ms(1000)).await;
    refused(
        answer(&holder(&node, &brief.release_path), "", "late").await,
        Code::Unauthenticated,
        "BAD_TOKEN",
    );

    let earlier = release_path(&app, "a").await;
    app.cancel("a").await;
    app.try_delete(msg! {"id": "a"}).await.unwrap();
    app.submit(approval("a")).await;
    answer(&holder(&node, &earlier), "", "stale").await.unwrap_err();

    let path = release_path(&app, "a").await;
    node.launch.config = TOKENS.replace("app-secret", "rotated");
    node.restart().await;
    refused(answer(&holder(&node, &path), "", "orphan").await, Code::Unauthenticated, "BAD_TOKEN");
    assert_eq!(node.with_token("admin").get("a").await.wait_reason(), WaitReason::Held);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn by_default_a_release_path_lasts_as_its_task_does_up_to_thirty_days() {
    const DAY: i64 = 24 * 60 * 60;
    let db = Database::sqlite();
    let mut node = db.serve("").await;
    let week = msg! {"id": "week", "kind": "echo", "hold": true, "ttl": format!("{}s", 7 * DAY)};
    let mut paths = Vec::new();
    for id in node.batch([week, approval("open"), approval("forgotten")]).await {
        paths.push(release_path(&node, &id).await);
    }
    for (path, (days, works)) in paths.iter().zip([(6, true), (29, true), (31, false)]) {
        node.terminate().await;
        node = db.launch("").env(outside::skewed_clock(days * DAY)).start().await;
        assert_eq!(post(&node, path, b"yes").await.is_success(), works, "after {days} days");
    }
}
