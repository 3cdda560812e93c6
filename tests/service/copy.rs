//! `taskyard copy` moves a stopped service, with its history, between any two databases.

use sea_orm::{ConnectionTrait, TransactionTrait};

use crate::{releases::sample, support::*};

/// Runs the command, and gives its standard error if it fails.
async fn copy(from: &Database, to: &Database) -> Result<(), String> {
    std::fs::create_dir_all(to.file().parent().unwrap()).unwrap();
    let mut command = taskyard();
    command.args(["copy", "--from", &from.location(), "--to", &to.location()]);
    let output = within("the copy", command.output()).await.unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!error.contains("test-password") && !error.contains("panicked"), "{error}");
    if output.status.success() { Ok(()) } else { Err(error) }
}

async fn assert_refused(from: &Database, to: &Database, cause: &str) {
    let error = copy(from, to).await.unwrap_err();
    assert!(error.contains(cause), "{error}");
}

#[tokio::test]
async fn a_service_is_copied_whole_from_one_file_to_another() {
    is_copied_whole(Database::sqlite(), &[Product::Sqlite]).await;
}

on_databases!(a_service_is_copied_whole_to_every_database:
    sqlite Sqlite, postgres Postgres, mariadb MariaDb, mysql MySql);
async fn a_service_is_copied_whole_to_every_database(db: Database) {
    use Product::*;
    is_copied_whole(db, &[Sqlite, Postgres, MariaDb, MySql]).await;
}

async fn is_copied_whole(source: Database, targets: &[Product]) {
    // More than any one page of a copy is likely to hold.
    const BULK: u64 = 2_500;
    let files = source.dir().join("files").display().to_string();
    let mut node = source.launch(sample::CONFIG).files(&files).start().await;
    node.set_queue("moving", msg! {}).await;
    node.batch(vec![msg! {"kind": "idle", "queue": "moving", "key": "k"}; BULK as usize]).await;
    let key = msg! {"queue": "moving", "key": "k", "settings": {"weight": 3}};
    let key = node.try_update_key(key).await.unwrap().key;
    let unique = |id| msg! {"id": id, "kind": "idle", "unique": {"key": "u"}, "hold": true};
    for id in ["holder", "alias"] {
        node.submit(unique(id)).await;
    }
    let _worker = sample::fill(&node).await;
    let link = node.try_share(msg! {"id": "whole"}).await.unwrap().token;
    source.execute(&inbox_row("waiting")).await;
    let shown = sample::everything(&node).await;
    node.terminate().await;

    let check = async |target: Database| {
        copy(&source, &target).await.unwrap();
        // With no file, so that queues, schedules and retention can only have come with the copy.
        let mut node = target.launch("lease = '1h'").files(&files).start().await;
        sample::assert_shows(&node, &shown).await;
        assert_eq!(readable(&target).await, readable(&source).await);
        assert_eq!(node.queue("moving").await.counts, Some(msg! {"queued": BULK}));
        assert_eq!(node.try_list_keys(msg! {"queue": "moving"}).await.unwrap().keys.pop(), key);
        assert_eq!(ids(&node.with_token(&link).list(msg! {}).await), ["whole"]);
        assert_eq!(node.submit(unique("another")).await.id, "holder");
        node.cancel("holder").await;
        assert_eq!(node.submit(unique("alias")).await.id, "holder");
        let mut worker = ScriptedWorker::connect(&node, sample::hello()).await.unwrap();
        sample::carry_on(&node, &mut worker).await;

        // The inbox numbers a new row after those that were copied.
        node.terminate().await;
        target.execute(&inbox_row("new")).await;
        node.launch.config = "inbox = true".into();
        node.restart().await;
        let arrived = async || node.exists("waiting").await && node.exists("new").await;
        eventually("the inbox", arrived).await;
    };
    for product in targets {
        Database::run(*product, &check).await;
    }
}

fn inbox_row(id: &str) -> String {
    format!(r#"INSERT INTO taskyard_inbox (task) VALUES ('{{"id": "{id}", "kind": "echo"}}')"#)
}

/// What SQL shows of the tasks, in the columns that every database writes the same way.
async fn readable(db: &Database) -> Vec<Vec<String>> {
    let columns = ["id", "task_key", "title", "state", "attempt", "payload", "result"];
    let mut rows = db.select(&columns, "taskyard_tasks WHERE queue <> 'moving'").await;
    rows.sort();
    rows
}

on_every_database!(a_target_that_holds_tasks_is_refused_and_untouched);
async fn a_target_that_holds_tasks_is_refused_and_untouched(target: Database) {
    let source = Database::sqlite();
    for (db, id) in [(&source, "from"), (&target, "to")] {
        let mut node = db.serve("").await;
        node.run(msg! {"id": id, "kind": "echo"}).await;
        node.terminate().await;
    }
    assert_refused(&source, &target, "holds tasks").await;
    copy(&target, &target).await.unwrap_err();
    assert_eq!(ids(&target.serve("").await.list(msg! {}).await), ["to"]);
}

on_every_database!(a_source_is_refused_while_it_is_in_use_and_copied_once_its_server_is_dead);
async fn a_source_is_refused_while_it_is_in_use_and_copied_once_its_server_is_dead(db: Database) {
    let (mut node, target) = (db.serve("").await, Database::sqlite());
    node.submit(msg! {"id": "a", "kind": "idle"}).await;
    assert_refused(&db, &target, "in use").await;
    node.submit(msg! {"id": "b", "kind": "idle"}).await;

    node.kill().await;
    copy(&db, &target).await.unwrap();
    assert_eq!(ids(&target.serve("").await.list(msg! {}).await), ["b", "a"]);
    node.restart().await;
    assert_eq!(ids(&node.list(msg! {}).await), ["b", "a"]);
}

on_every_database!(a_target_with_no_tasks_is_taken_once_its_server_has_stopped);
async fn a_target_with_no_tasks_is_taken_once_its_server_has_stopped(target: Database) {
    let source = Database::sqlite();
    let mut node = source.serve("").await;
    node.submit(msg! {"id": "a", "kind": "idle"}).await;
    let link = node.try_share(msg! {"id": "a"}).await.unwrap().token;
    node.terminate().await;

    let mut node = target.serve("").await;
    assert_refused(&source, &target, "in use").await;
    node.terminate().await;
    copy(&source, &target).await.unwrap();
    node.restart().await;
    assert_eq!(ids(&node.with_token(&link).list(msg! {}).await), ["a"]);
}

#[tokio::test]
async fn a_source_that_does_not_exist_is_named_and_not_made() {
    let source = Database::sqlite();
    std::fs::create_dir(source.file().parent().unwrap()).unwrap();
    assert_refused(&source, &Database::sqlite(), source.file().to_str().unwrap()).await;
    assert!(!source.file().exists());
}

#[tokio::test]
async fn a_source_in_a_newer_format_is_refused() {
    let source = Database::sqlite();
    source.launch("").env([("TASKYARD_CLAIMED_FORMAT", 3)]).start().await.terminate().await;
    assert_refused(&source, &Database::sqlite(), "newer").await;
}

#[tokio::test]
async fn a_source_of_the_first_release_is_refused_and_not_migrated() {
    let source = crate::releases::first_release();
    assert_refused(&source, &Database::sqlite(), "0.1.0").await;
    assert_eq!(source.count("taskyard_migration").await, 1);
}

/// Leaves the database as a server that has stopped does, with these tasks queued.
async fn served(db: &Database, specs: impl IntoIterator<Item = TaskSpec>) {
    let mut node = db.serve("").await;
    for spec in specs {
        node.submit(spec).await;
    }
    node.terminate().await;
}

on_every_database!(no_server_starts_on_an_interrupted_copy_and_the_next_one_completes_it);
async fn no_server_starts_on_an_interrupted_copy_and_the_next_one_completes_it(target: Database) {
    let source = Database::sqlite();
    served(&source, [msg! {"id": "a", "kind": "idle", "key": "k"}]).await;
    served(&target, []).await;
    // The tags come after the tasks.
    target.execute("ALTER TABLE taskyard_tag RENAME COLUMN tag TO away").await;
    copy(&source, &target).await.unwrap_err();
    target.execute("ALTER TABLE taskyard_tag RENAME COLUMN away TO tag").await;
    assert_eq!(target.count("taskyard_tasks").await, 1);

    let refusal = target.launch("").refusal().await;
    assert!(refusal.lines().last().unwrap().contains("taskyard copy"), "{refusal}");
    assert_refused(&target, &Database::sqlite(), "unfinished").await;
    copy(&source, &target).await.unwrap();
    assert_eq!(ids(&target.serve("").await.list(msg! {"key": "k"}).await), ["a"]);
}

on_databases!(a_node_that_starts_on_the_source_fails_the_copy: postgres Postgres);
async fn a_node_that_starts_on_the_source_fails_the_copy(source: Database) {
    served(&source, [msg! {"id": "a", "kind": "idle"}]).await;
    Database::run(Product::Postgres, async |target| {
        served(&target, []).await;
        let connection = target.connect().await;
        let pause = connection.begin().await.unwrap();
        pause.execute_unprepared("LOCK TABLE taskyard_task_status").await.unwrap();
        tokio::join!(assert_refused(&source, &target, "during the copy"), async {
            eventually("the copy to begin", async || target.count("taskyard_commit").await == 0)
                .await;
            served(&source, [msg! {"id": "b", "kind": "idle"}]).await;
            pause.rollback().await.unwrap();
        });
        target.launch("").refusal().await;
    })
    .await;
}

on_every_database!(a_service_with_no_tasks_is_not_copied_onto_itself);
async fn a_service_with_no_tasks_is_not_copied_onto_itself(db: Database) {
    db.serve("[queues.kept]").await.terminate().await;
    assert_refused(&db, &db, "the same database").await;
    assert_eq!(db.count("taskyard_queues").await, 2);
}

on_every_database!(the_inbox_never_repeats_an_id_after_a_copy);
async fn the_inbox_never_repeats_an_id_after_a_copy(db: Database) {
    let (source, last) = (Database::sqlite(), Database::sqlite());
    served(&source, []).await;
    for id in ["a", "b", "c"] {
        source.execute(&inbox_row(id)).await;
    }
    source.execute("DELETE FROM taskyard_inbox WHERE id <> 2").await;
    copy(&source, &db).await.unwrap();
    copy(&db, &last).await.unwrap();
    for db in [db, last] {
        db.execute(&inbox_row("d")).await;
        assert_eq!(db.column("id", "taskyard_inbox ORDER BY 1").await, ["2", "4"]);
    }
}

#[tokio::test]
async fn large_payloads_are_copied_in_several_pages() {
    let (source, target) = (Database::sqlite(), Database::sqlite());
    let payload = Some(Payload::text("x".repeat(1_000_000), ""));
    served(&source, vec![TaskSpec { payload, ..TaskSpec::new("idle") }; 20]).await;
    copy(&source, &target).await.unwrap();
    assert_eq!(target.count("taskyard_tasks WHERE length(payload) = 1000000").await, 20);
}

on_databases!(text_passes_whole_through_a_latin1_database: postgres Postgres);
async fn text_passes_whole_through_a_latin1_database(db: Database) {
    db.recreate_as_latin1().await;
    let (source, last) = (Database::sqlite(), Database::sqlite());
    served(&source, [msg! {"id": "a", "kind": "idle", "title": "€", "payload": {"text": "€"}}])
        .await;
    let row = r#"('{"id": "b", "kind": "echo", "payload": {"text": "€🦀"}}')"#;
    source.execute(&format!("INSERT INTO taskyard_inbox (task) VALUES {row}")).await;
    copy(&source, &db).await.unwrap();
    assert_eq!(db.column("payload", "taskyard_tasks").await, ["NULL"]);
    copy(&db, &last).await.unwrap();
    assert_eq!(last.column("payload", "taskyard_tasks").await, ["€"]);

    let node = db.serve("inbox = true").await;
    let spec = node.get("a").await.spec.unwrap();
    assert_eq!((&*spec.title, spec.payload.unwrap().as_bytes()), ("€", "€".as_bytes()));
    eventually("the inbox", async || node.exists("b").await).await;
    assert_eq!(result(&node.finished("b").await), "€🦀");
}
