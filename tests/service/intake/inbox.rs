use sea_orm::{
    ConnectionTrait, DatabaseConnection, TransactionTrait,
    sea_query::{Order, Query},
};

use super::*;

const INBOX: &str = "inbox = true\n";
const SMALL_QUEUE: &str = "inbox = true\n[queues.small]\nconcurrency = 1\ncapacity = 2";

/// The connection of an application that shares the database.
async fn application(db: &Database, node: &Node) -> DatabaseConnection {
    match db.url {
        Some(_) => db.connect().await,
        None => {
            let file = node.data_dir().join("taskyard.db");
            sea_orm::Database::connect(format!("sqlite://{}", file.display())).await.unwrap()
        }
    }
}

async fn insert(to: &impl ConnectionTrait, items: impl IntoIterator<Item = impl Into<String>>) {
    let mut insert = Query::insert().into_table("taskyard_inbox").columns(["task"]).to_owned();
    items.into_iter().for_each(|item| _ = insert.values_panic([item.into().into()]));
    to.execute(&insert).await.unwrap();
}

/// The `error` of each row.
async fn errors(of: &DatabaseConnection) -> Vec<Option<String>> {
    let select = Query::select()
        .column("error")
        .from("taskyard_inbox")
        .order_by("id", Order::Asc)
        .to_owned();
    let rows = of.query_all(&select).await.unwrap();
    rows.iter().map(|row| row.try_get_by_index(0).unwrap()).collect()
}

async fn dealt_with(app: &DatabaseConnection) {
    eventually("every row to be dealt with", async || !errors(app).await.contains(&None)).await;
}

on_server_databases!(a_task_exists_if_and_only_if_its_transaction_commits);
async fn a_task_exists_if_and_only_if_its_transaction_commits(db: Database) {
    let node = db.serve(INBOX).await;
    let (app, first, second) = tokio::join!(db.connect(), db.connect(), db.connect());
    let (slow, undone) = (first.begin().await.unwrap(), second.begin().await.unwrap());
    insert(&slow, [spec("", "slow")]).await;
    insert(&undone, [spec("", "undone")]).await;
    insert(&app, numbers(20).iter().map(|number| spec("", number))).await;
    dealt_with(&app).await;
    assert_eq!(payloads(&node, "default").await, numbers(20));

    undone.rollback().await.unwrap();
    slow.commit().await.unwrap();
    dealt_with(&app).await;
    assert_eq!(payloads(&node, "default").await[20..], ["slow"]);
    assert_eq!(errors(&app).await, []);
    assert!(!node.server_log().contains("ERROR"));
}

on_server_databases!(a_row_that_the_application_has_locked_holds_up_nothing);
async fn a_row_that_the_application_has_locked_holds_up_nothing(db: Database) {
    db.serve("").await.terminate().await;
    let (app, other) = tokio::join!(db.connect(), db.connect());
    insert(&app, [spec("", "locked"), spec("", "free")]).await;
    let holder = other.begin().await.unwrap();
    holder.execute_unprepared("DELETE FROM taskyard_inbox WHERE id = 1").await.unwrap();

    let node = db.serve(INBOX).await;
    assert_eq!(queued(&node, "default", 1).await, 1);
    holder.rollback().await.unwrap();
    dealt_with(&app).await;
    assert_eq!(payloads(&node, "default").await, ["free", "locked"]);
    assert!(!node.server_log().contains("ERROR"));
}

on_every_database!(a_bad_row_stays_with_its_error_and_blocks_nothing);
async fn a_bad_row_stays_with_its_error_and_blocks_nothing(db: Database) {
    let node = db.serve(INBOX).await;
    let app = application(&db, &node).await;
    let bad = [
        ("private words", "is not a TaskSpec"),
        (r#"{"kind": "job", "\u0000": 1}"#, "is not a TaskSpec"),
        ("{}", "kind"),
        (r#"{"kind": "job", "dependsOn": ["ghost"]}"#, "\"ghost\" does not exist"),
        (&" ".repeat(9 << 20), "over 8 MiB"),
        (&spec("later", "mended"), "\"later\" does not exist"),
    ];
    insert(&app, bad.map(|(item, _)| item)).await;
    insert(&app, [format!("\u{feff}{}\r\n", spec("", "naïve 日本 🙂"))]).await;
    dealt_with(&app).await;

    assert_eq!(payloads(&node, "default").await, ["naïve 日本 🙂"]);
    let found = errors(&app).await;
    assert_eq!(found.len(), bad.len());
    for (error, (_, expected)) in found.iter().flatten().zip(bad) {
        assert!(error.contains(expected), "{error}");
    }
    assert!(!node.server_log().contains("private words"));

    node.set_queue("later", msg! {}).await;
    app.execute_unprepared("UPDATE taskyard_inbox SET error = NULL").await.unwrap();
    dealt_with(&app).await;
    assert_eq!(payloads(&node, "later").await, ["mended"]);
}

on_every_database!(a_full_queue_keeps_its_rows_in_order_and_holds_up_no_other);
async fn a_full_queue_keeps_its_rows_in_order_and_holds_up_no_other(db: Database) {
    let node = db.serve(SMALL_QUEUE).await;
    let app = application(&db, &node).await;
    // More than one look at the table takes in.
    insert(&app, numbers(1_200).iter().map(|number| spec("small", number))).await;
    insert(&app, [spec("default", "passes")]).await;
    queued(&node, "default", 1).await;
    assert_eq!(payloads(&node, "small").await, numbers(3));
    assert_eq!(errors(&app).await.len(), 1_197);

    node.set_queue("small", msg! {"concurrency": 50}).await;
    let _worker = eager_worker(&[&node], 50);
    dealt_with(&app).await;
    assert!(payloads(&node, "small").await == numbers(1_200));
}

on_every_database!(a_row_waits_for_a_dependency_that_waits_for_room);
async fn a_row_waits_for_a_dependency_that_waits_for_room(db: Database) {
    let node = db.serve(SMALL_QUEUE).await;
    let app = application(&db, &node).await;
    insert(&app, numbers(3).iter().map(|number| spec("small", number))).await;
    let rows = [
        r#"{"id": "first", "kind": "job", "queue": "small"}"#,
        r#"{"id": "second", "kind": "job", "dependsOn": ["first"]}"#,
        r#"{"id": "stray", "kind": "job", "dependsOn": ["ghost"]}"#,
    ];
    insert(&app, rows).await;
    eventually("the stray row to be refused", async || {
        matches!(errors(&app).await[..], [None, None, Some(_)])
    })
    .await;

    let _worker = eager_worker(&[&node], 1);
    dealt_with(&app).await;
    assert_eq!(node.finished("second").await.state(), State::Succeeded);
}

on_every_database!(killed_readers_lose_and_double_no_row);
async fn killed_readers_lose_and_double_no_row(db: Database) {
    let mut nodes = db.nodes(INBOX).await;
    let app = application(&db, &nodes[0]).await;
    let twice: Vec<String> = numbers(900).into_iter().flat_map(|it| [it.clone(), it]).collect();
    for (round, texts) in twice.chunks(300).enumerate() {
        insert(&app, texts.iter().map(|text| spec("", text))).await;
        tokio::time::sleep(ms(15 * round as u64)).await;
        let victim = round % nodes.len();
        nodes[victim].restart().await;
    }
    dealt_with(&app).await;
    // A dead node's locks may outlast it for a moment, and other rows pass those that they hold.
    let mut found = payloads(&nodes[0], "default").await;
    found.sort_by_key(|text| text.parse::<u32>().unwrap());
    assert!(found == twice);
}

on_server_databases!(the_inbox_is_read_through_an_outage);
async fn the_inbox_is_read_through_an_outage(db: Database) {
    let (app, (db, proxy)) = (db.connect().await, db.behind_proxy().await);
    let node = db.serve(INBOX).await;
    proxy.cut();
    insert(&app, [spec("", 0)]).await;
    node.becomes_ready(false).await;
    proxy.restore();
    dealt_with(&app).await;

    let unanswered = proxy.cut_after(COMMIT_MARK);
    insert(&app, [spec("", 1)]).await;
    unanswered.await;
    dealt_with(&app).await;
    eventually("the node to be back", async || node.try_list(msg! {}).await.is_ok()).await;
    assert_eq!(payloads(&node, "default").await, numbers(2));
}
