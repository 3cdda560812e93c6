//! The migration of a 0.1.0 service that was killed in the midst of its work.

use bytes::Bytes;
use jiff::{Timestamp, civil::Weekday, tz::TimeZone};

use super::{archive::TOKENS, recording::*, sample::*};
use crate::support::*;

on_every_database!(a_killed_service_opens_whole_and_its_work_goes_on);
async fn a_killed_service_opens_whole_and_its_work_goes_on(db: Database) {
    let (shown, tokens) = load(&db).await;
    let mut node = db.serve(CONFIG).await;
    assert_shows(&node, &shown).await;
    assert_cascades_end(&node).await;
    assert_firing_times_stand(&node).await;
    let generated = node.list(msg! {"queue": "moving-retry", "kind": "idle"}).await.remove(0).id;
    let taken = node.try_submit(msg! {"id": generated, "kind": "other"}).await;
    assert_eq!(taken.unwrap_err().code(), Code::AlreadyExists);

    let hello = Hello { resume: vec![tokens.attempt_id.clone()], ..hello() };
    let mut worker = ScriptedWorker::connect(&node, hello).await.unwrap();
    carry_on(&node, &mut worker).await;
    worker.succeed(&msg! {"attempt_id": tokens.attempt_id}, "kept").await;
    let resumed = node.get("resumed").await;
    assert_eq!((result(&resumed), resumed.attempts.len()), ("kept", 1));
    assert_eq!(node.finished("across").await.children, Some(msg! {"succeeded": 1}));
    assert_eq!(ids(&node.list(msg! {"parent_id": "across"}).await), ["far-child"]);
    assert_eq!(ids(&node.list(msg! {"key": "東京 "}).await), ["resumed"]);
    assert_eq!(ids(&node.with_token(&tokens.link_to_task).list(msg! {}).await), ["whole"]);

    node.terminate().await;
    db.execute(r#"INSERT INTO taskyard_inbox (task) VALUES ('{"id": "new", "kind": "echo"}')"#)
        .await;
    node.launch.config = format!("inbox = true{CONFIG}{TOKENS}");
    node.restart().await;
    let shared = node.with_token(&tokens.link_to_label).list(msg! {}).await;
    assert_eq!(ids(&shared), ["across", "resumed"]);
    let reader = node.with_token("sharer");
    eventually("the inbox", async || reader.exists("new").await).await;
    assert_eq!(result(&reader.finished("from-inbox").await), "é€");
    assert_eq!(db.select(&["task", "error"], "taskyard_inbox").await, [["not JSON", "set aside"]]);
}

on_every_database!(an_attempt_that_died_with_its_server_runs_again);
async fn an_attempt_that_died_with_its_server_runs_again(db: Database) {
    load(&db).await;
    let node = db.serve(&CONFIG.replace("lease = '1h'", "lease = '2s'")).await;
    let task = node.wait_for("embedded", |task| task.attempts.len() == 2).await;
    assert_eq!(attempt_failures(&task), [Some(FailureReason::WorkerLost), None]);
}

on_every_database!(a_migration_that_is_killed_resumes);
async fn a_migration_that_is_killed_resumes(db: Database) {
    let (shown, _) = load(&db).await;
    let launch = db.launch(CONFIG);
    assert!(launch.kill_after_logging("migrating", 1).await, "no progress was logged");
    for lines in [2, 1, 2] {
        launch.kill_after_logging("migrating", lines).await;
    }
    let node = launch.start().await;
    assert_shows(&node, &shown).await;
    assert_cascades_end(&node).await;
    assert_eq!(db.count("taskyard_tasks").await, node.list(msg! {}).await.len());
}

on_every_database!(a_relative_in_another_queue_is_hidden_from_a_token_that_lacks_it);
async fn a_relative_in_another_queue_is_hidden_from_a_token_that_lacks_it(db: Database) {
    load(&db).await;
    let token = "[tokens]\nfar = { secret = 'far', roles = ['read'], queues = ['elsewhere'] }";
    let node = db.serve(&format!("{CONFIG}[queues.elsewhere]\n{token}")).await;
    let spec = node.with_token("far").get("far-child").await.spec.unwrap();
    assert_eq!((&*spec.parent_id, spec.depends_on.len()), ("", 0));
}

on_every_database!(what_the_first_release_could_not_read_is_set_aside_by_name);
async fn what_the_first_release_could_not_read_is_set_aside_by_name(db: Database) {
    load(&db).await;
    let junk = db.blob(b"\xc1");
    let damaged = [
        ("queued", "spec SET definition"),
        ("delayed", "spec SET definition"),
        ("resumed", "task SET status"),
        ("whole", "task SET status"),
    ];
    for (id, column) in damaged {
        let seq = &db.column("seq", &format!("taskyard_spec WHERE id = '{id}'")).await[0];
        db.execute(&format!("UPDATE taskyard_{column} = {junk} WHERE seq = {seq}")).await;
    }
    // The counts of a queue and kind that no later record has.
    let counts = db.blob(&[&[2][..], &rmp_serde::to_vec(&("gone", "job")).unwrap()].concat());
    db.execute(&format!("INSERT INTO taskyard_ledger VALUES ({counts}, {junk})")).await;

    let node = db.serve(CONFIG).await;
    for (id, _) in damaged {
        let task = node.finished(id).await;
        assert_eq!(task.state(), State::Failed, "{id}");
        assert!(failure(&task).message.contains("damaged"), "{task:#?}");
        assert!(node.server_log().contains(id), "{id}");
    }
    assert_eq!(result(&node.get("first").await), "\0Zoë 🦀");
    assert_cascades_end(&node).await;
}

on_databases!(the_upgrade_takes_back_public_grants_and_leaves_chosen_ones: postgres Postgres);
async fn the_upgrade_takes_back_public_grants_and_leaves_chosen_ones(db: Database) {
    load(&db).await;
    let (role, application) = db.new_user().await;
    db.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO PUBLIC").await;
    db.execute(&format!("GRANT INSERT ON taskyard_inbox TO {role}")).await;
    let _node = db.serve(CONFIG).await;
    for table in db.tables().await {
        application.try_query(&format!("SELECT 1 FROM {table}")).await.expect_err(&table);
    }
    application.execute("INSERT INTO taskyard_inbox (task) VALUES ('{}')").await;
}

on_server_databases!(nodes_that_start_together_migrate_once);
async fn nodes_that_start_together_migrate_once(db: Database) {
    let (shown, _) = load(&db).await;
    let nodes = db.cluster(CONFIG).await;
    assert_shows(&nodes[0], &shown).await;
    assert_cascades_end(&nodes[1]).await;
}

on_server_databases!(a_live_node_of_the_first_release_stops_the_migration);
async fn a_live_node_of_the_first_release_stops_the_migration(db: Database) {
    load(&db).await;
    let rows = async || (db.count("taskyard_spec").await, db.count("taskyard_ledger").await);
    let before = rows().await;
    old_heartbeat(&db).await;
    let live = async {
        loop {
            tokio::time::sleep(ms(500)).await;
            old_heartbeat(&db).await;
        }
    };
    let refusal = tokio::select! {
        refusal = db.launch(CONFIG).refusal() => refusal,
        () = live => unreachable!(),
    };
    assert!(refusal.lines().last().unwrap().contains("0.1.0"), "{refusal}");

    // The old node could carry on, and would start again: it refuses a migration that it lacks.
    old_heartbeat(&db).await;
    assert_eq!(rows().await, before);
    assert_eq!(db.count("taskyard_migration").await, 1);
}

/// Appends the journal record by which a 0.1.0 node said that it was there.
async fn old_heartbeat(db: &Database) {
    const NODES: u8 = 7;
    let (node, now) = (1, Timestamp::now().as_microsecond());
    let entry = (Bytes::from(vec![NODES, node]), Bytes::from(rmp_serde::to_vec(&now).unwrap()));
    let (entries, none) = (db.blob(&rmp_serde::to_vec(&vec![entry]).unwrap()), db.blob(&[]));
    db.execute(&format!(
        "INSERT INTO taskyard_journal (number, commit_time, entries, changes) \
         SELECT max(number) + 1, {now}, {entries}, {none} FROM taskyard_journal"
    ))
    .await;
}

async fn assert_cascades_end(node: &Node) {
    for (queue, expected) in [
        ("moving-cancel", msg! {"cancelled": RELATIVES + 1}),
        ("moving-notify", msg! {"succeeded": 1, "queued": RELATIVES}),
        ("moving-delete", msg! {}),
        ("moving-retry", msg! {"queued": 1, "waiting": RETRIED + 1}),
    ] {
        let Counts { waiting, queued, succeeded, cancelled, .. } =
            node.wait_for_counts(queue, |counts| *counts == expected).await;
        let listed = node.list(msg! {"queue": queue}).await.len() as u64;
        assert_eq!(listed, waiting + queued + succeeded + cancelled, "{queue}");
    }
    assert_eq!(node.get("moving-retry").await.children, Some(msg! {"waiting": RETRIED}));
}

/// The schedule `0 0 1-7 * */7` still fires on days 1 to 7, and also every Sunday.
async fn assert_firing_times_stand(node: &Node) {
    let schedule = node.try_get_schedule(msg! {"name": "moving"}).await.unwrap().schedule.unwrap();
    let date = |time: SystemTime| {
        Timestamp::try_from(time).unwrap().to_zoned_datetime(TimeZone::UTC).date()
    };
    let shown: Vec<_> = schedule.next_times.iter().map(|next| date(time(Some(*next)))).collect();
    let days = shown[0].series(jiff::Span::new().days(1));
    let firing = days.filter(|day| day.day() <= 7 || day.weekday() == Weekday::Sunday);
    assert_eq!(shown, firing.take(5).collect::<Vec<_>>());
}
