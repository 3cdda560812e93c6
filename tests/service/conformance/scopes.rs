//! How far a token or a share link reaches, and what the log says of its use.

use super::{access::TOKENS, *};

on_every_database!(a_task_outside_a_tokens_queues_does_not_exist_for_it);
async fn a_task_outside_a_tokens_queues_does_not_exist_for_it(db: Database) {
    let node = db.serve(&format!("{TOKENS}\n[kinds.hook]\nqueue = 'private'")).await;
    let (admin, outsider) = (node.with_token("admin"), node.with_token("foreign"));
    let absent = outsider.try_get(msg! {"id": "t"}).await.unwrap_err();
    admin.submit(in_queue("private", TaskSpec { hold: true, ..job("t") })).await;
    let hidden =
        refused(outsider.try_get(msg! {"id": "t"}).await, Code::NotFound, "TASK_NOT_FOUND");
    assert_eq!(hidden.message(), absent.message());

    for spec in [job_after("", &["t"]), job_under("", "t")] {
        refused(
            outsider.try_submit(in_queue("other", spec)).await,
            Code::NotFound,
            "TASK_NOT_FOUND",
        );
    }
    for spec in [
        msg! {"kind": "job"},
        msg! {"kind": "hook"},
        msg! {"kind": "job", "queue": "other", "on_finish": "hook"},
        // The very spec of the hidden task, which must not come back as a duplicate.
        msg! {"id": "t", "kind": "job", "queue": "private", "hold": true},
    ] {
        let status = outsider.try_submit(spec).await.unwrap_err();
        assert!(matches!(status.code(), Code::PermissionDenied | Code::AlreadyExists), "{status}");
    }

    admin.release("t").await;
    let mut worker = outsider.worker("job", 9).await;
    outsider.submit(in_queue("other", job("own"))).await;
    assert_eq!(worker.next().await.task_id, "own");
    worker.assert_idle().await;
    refused(node.try_get(msg! {"id": "t"}).await, Code::Unauthenticated, "BAD_TOKEN");
    refused(
        node.with_token("read").try_cancel(msg! {"id": "t"}).await,
        Code::PermissionDenied,
        "NOT_ALLOWED",
    );
}

on_every_database!(a_token_cannot_replace_a_schedule_outside_its_queues);
async fn a_token_cannot_replace_a_schedule_outside_its_queues(db: Database) {
    let node = db.serve(TOKENS).await;
    let schedule = |queue| msg! {"schedule": {"name": "s", "cron": "@yearly", "tasks": [{"kind": "job", "queue": queue}]}};
    let stored = node.with_token("admin").try_put_schedule(schedule("private")).await.unwrap();
    node.with_token("foreign").try_put_schedule(schedule("other")).await.unwrap_err();
    let after = node.with_token("admin").try_get_schedule(msg! {"name": "s"}).await.unwrap();
    assert_eq!(after.schedule, stored.schedule);
}

on_every_database!(a_worker_reads_only_what_its_running_assignments_depend_on);
async fn a_worker_reads_only_what_its_running_assignments_depend_on(db: Database) {
    let nodes = db.nodes(TOKENS).await;
    let (admin, work) = (nodes[0].with_token("admin"), nodes[0].with_token("work"));
    let mut worker = work.worker("job", 1).await;
    admin.batch([job("a"), job_after("b", &["a"]), msg! {"id": "unrelated", "kind": "echo"}]).await;
    let attempt = worker.next().await;
    work.try_upload(&attempt, "f", b"file").await.unwrap();
    worker.succeed(&attempt, "result").await;

    let attempt = worker.next().await;
    let elsewhere = nodes.last().unwrap().with_token("work");
    assert_eq!(result(&elsewhere.get("a").await), "result");
    assert_eq!(elsewhere.download("a", "f").await, b"file");
    work.try_get(msg! {"id": "unrelated"}).await.unwrap_err();
    worker.succeed(&attempt, "").await;
    work.try_get(msg! {"id": "a"}).await.unwrap_err();
}

on_every_database!(a_worker_is_never_given_part_of_its_inputs);
async fn a_worker_is_never_given_part_of_its_inputs(db: Database) {
    let narrow = "narrow = { secret = 'narrow', roles = ['work'], queues = ['other'] }";
    let node = db.serve(&format!("{TOKENS}\n{narrow}")).await;
    let (admin, narrow) = (node.with_token("admin"), node.with_token("narrow"));
    let child = |queue: &str| msg! {"kind": "echo", "queue": queue, "parent_id": "p"};
    let dependency = msg! {"id": "d", "kind": "echo", "queue": "private"};
    let parent = in_queue("other", job_after("p", &["d"]));
    admin.batch([dependency, parent, child("other"), child("private")]).await;
    let mut worker = narrow.worker("job", 1).await;
    assert_eq!(worker.next().await.depends_on, ["_hidden"]);

    for reply in [
        narrow.try_get(msg! {"id": "_hidden"}).await.map(drop),
        narrow.try_list(msg! {"filter": {"parent_id": "p"}}).await.map(drop),
    ] {
        let status = refused(reply, Code::PermissionDenied, "NOT_ALLOWED");
        assert!(status.message().contains("outside this token's queues"), "{status}");
    }
}

on_every_database!(a_worker_id_is_bound_to_its_token);
async fn a_worker_id_is_bound_to_its_token(db: Database) {
    let node = db.serve(TOKENS).await;
    let mut worker = node.with_token("work").worker("job", 1).await;
    node.with_token("admin").submit(job("a")).await;
    let attempt = worker.next().await;

    // It may be refused, or taken for another worker.
    if let Ok(mut other) =
        ScriptedWorker::connect(&node.with_token("foreign"), worker.hello.clone()).await
    {
        other.succeed(&attempt, "forged").await;
        other.assert_idle().await;
    }
    worker.succeed(&attempt, "true").await;
    assert_eq!(result(&node.with_token("admin").get("a").await), "true");
}

on_every_database!(a_share_shows_only_what_an_end_user_needs);
async fn a_share_shows_only_what_an_end_user_needs(db: Database) {
    let nodes = db.nodes(TOKENS).await;
    let admin = nodes[0].with_token("admin");
    let spec = |id| msg! {"id": id, "kind": "job", "title": "T", "key": "k", "labels": {"l": "v"}, "payload": {"text": "in"}};
    admin.submit(spec("good")).await;
    let share = admin.try_share(msg! {"filter": {"key": "k"}}).await.unwrap();
    assert!(share.path.ends_with(&share.token));
    let lasts = time(share.expire_time).duration_since(SystemTime::now()).unwrap();
    assert!((3500..=3600).contains(&lasts.as_secs()), "{lasts:?}");

    admin.batch([spec("bad"), job("unshared")]).await;
    let mut worker = admin.worker("job", 9).await;
    let (good, bad) = (worker.assigned("good").await, worker.assigned("bad").await);
    worker.finish(&good, msg! {"progress": {"done": 1}, "result": {"text": "out"}}).await;
    worker.fail_for_good(&bad).await;

    let user = nodes.last().unwrap().with_token(&share.token);
    let mut seen = user.list(msg! {}).await;
    assert_eq!(ids(&seen), ["bad", "good"]);
    assert_eq!(failure(&seen[0]), &msg! {"reason": "FAILURE_REASON_ERROR"});
    assert_eq!((result(&seen[1]), &seen[1].progress), ("out", &Some(msg! {"done": 1})));
    seen.extend([user.get("good").await, user.finished("bad").await]);
    let mut many =
        user.try_watch_many(msg! {"finished_since": "2000-01-01T00:00:00Z"}).await.unwrap();
    seen.extend(next(&mut many).await.tasks);
    for task in seen {
        assert!(
            task.id != "unshared" && task.end_time.is_some() && task.attempts.is_empty(),
            "{task:#?}"
        );
        assert_eq!(TaskSpec { id: String::new(), ..task.spec.unwrap() }, msg! {"title": "T"});
    }
    assert!(!user.exists("unshared").await);
    let wider = user.try_list(msg! {"filter": {"key": ""}}).await;
    assert!(wider.is_err() || wider.is_ok_and(|page| page.tasks.is_empty()));
}

on_every_database!(a_share_of_one_id_does_not_cover_a_later_task_with_that_id);
async fn a_share_of_one_id_does_not_cover_a_later_task_with_that_id(db: Database) {
    let node = db.serve(TOKENS).await;
    let admin = node.with_token("admin");
    admin.run(msg! {"id": "a", "kind": "echo"}).await;
    let user = node.with_token(&admin.try_share(msg! {"id": "a"}).await.unwrap().token);
    assert!(user.exists("a").await);
    admin.try_delete(msg! {"id": "a"}).await.unwrap();
    admin.submit(job("a")).await;
    assert!(!user.exists("a").await);
}

on_every_database!(a_share_is_bounded_by_its_time_and_its_maker);
async fn a_share_is_bounded_by_its_time_and_its_maker(db: Database) {
    let mut node = db.serve(TOKENS).await;
    let (admin, outsider) = (node.with_token("admin"), node.with_token("foreign"));
    admin
        .batch(
            ["private", "other"]
                .map(|queue| msg! {"id": queue, "kind": "job", "queue": queue, "key": "k"}),
        )
        .await;
    for request in [
        msg! {"filter": {"queue": "other"}},
        msg! {"filter": {"key": ""}},
        msg! {"filter": {"labels": {"a": ""}}},
    ] {
        invalid(outsider.try_share(request).await, "filter");
    }
    invalid(outsider.try_share(msg! {"id": "other", "ttl": "2592001s"}).await, "ttl");

    let brief = node
        .with_token(&outsider.try_share(msg! {"id": "other", "ttl": "5s"}).await.unwrap().token);
    let watch = brief.try_watch(msg! {"id": "other"}).await.unwrap();
    refused(rest(watch).await, Code::Unauthenticated, "BAD_TOKEN");
    refused(brief.try_get(msg! {"id": "other"}).await, Code::Unauthenticated, "BAD_TOKEN");

    let token = outsider.try_share(msg! {"filter": {"key": "k"}}).await.unwrap().token;
    for index in (0..token.len()).step_by(7) {
        let mut altered = token.clone();
        altered.replace_range(index..=index, if &token[index..=index] == "A" { "Q" } else { "A" });
        refused(
            node.with_token(&altered).try_list(msg! {}).await,
            Code::Unauthenticated,
            "BAD_TOKEN",
        );
    }
    node.restart().await;
    assert_eq!(ids(&node.with_token(&token).list(msg! {}).await), ["other"]);
    node.launch.config = TOKENS.replace("'foreign'", "'rotated'");
    node.restart().await;
    refused(node.with_token(&token).try_list(msg! {}).await, Code::Unauthenticated, "BAD_TOKEN");
}

#[tokio::test]
async fn the_log_names_the_token_of_each_change_and_holds_no_secret_or_payload() {
    let config = "[tokens.alice]\nsecret = 'hunter2'\nroles = ['admin']";
    let node =
        Database::sqlite().launch(config).env([("RUST_LOG", "taskyard=trace")]).start().await;
    let alice = node.with_token("hunter2");
    alice.run(msg! {"id": "t1", "kind": "echo", "payload": {"text": "confidential"}}).await;
    alice.submit(job("t2")).await;
    alice.cancel("t2").await;
    alice.try_retry(msg! {"id": "t2", "payload": {"text": "confidential"}}).await.unwrap();
    alice.try_delete(msg! {"filter": {"kind": "echo"}}).await.unwrap();
    alice.set_queue("q1", msg! {"paused": true}).await;
    let step = serde_json::json!({"kind": "job", "payload": {"text": "confidential"}});
    alice
        .try_put_schedule(msg! {"schedule": {"name": "s1", "cron": "@yearly", "tasks": [step]}})
        .await
        .unwrap();
    node.with_token("hunter3").try_list(msg! {}).await.unwrap_err();

    let log = node.server_log().to_lowercase();
    for words in
        [["cancel", "t2"], ["retr", "t2"], ["delete", "echo"], ["queue", "q1"], ["schedule", "s1"]]
    {
        let says =
            |line: &str| ["info", "alice"].iter().chain(&words).all(|word| line.contains(word));
        assert!(log.lines().any(says), "no line for {words:?}");
    }
    assert!(!log.contains("hunter") && !log.contains("confidential"));
}
