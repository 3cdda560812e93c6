//! A database that goes back to a lagging copy, or closes connections that are idle.

use super::*;

/// Copies the tables of an idle service, and gives the SQL that puts them back as they were.
async fn lagging_copy(db: &Database) -> String {
    let mut going_back = String::from("BEGIN;");
    for table in db.tables().await {
        db.execute(&format!("CREATE TABLE copy_of_{table} AS SELECT * FROM {table}")).await;
        let as_it_was = db.dialect("", "OVERRIDING SYSTEM VALUE", "");
        going_back += &format!(
            "DELETE FROM {table}; INSERT INTO {table} {as_it_was} SELECT * FROM copy_of_{table};"
        );
    }
    going_back + "COMMIT"
}

on_server_databases!(a_failover_loses_only_the_commits_that_the_copy_lacked);
async fn a_failover_loses_only_the_commits_that_the_copy_lacked(db: Database) {
    let config = "lease = '1h'\n[queues.default]\nconcurrency = 1";
    let (first_way, first_proxy) = db.behind_proxy().await;
    let (second_way, second_proxy) = db.behind_proxy().await;
    let (mut a, mut b) = (first_way.serve(config).await, second_way.serve(config).await);
    a.batch(["kept-1", "kept-2", "kept-3"].map(job)).await;
    let going_back = lagging_copy(&db).await;

    let mut worker = b.worker("job", 2).await;
    let lost_attempt = worker.assigned("kept-1").await;
    for number in 0..12 {
        b.submit(job(&format!("lost-{number}"))).await;
    }
    first_proxy.cut();
    second_proxy.cut();
    db.execute(&going_back).await;

    // One node commits past the lost history before the other looks.
    first_proxy.restore();
    for number in 0..30 {
        repeated(async || a.try_submit(job(&format!("new-{number}"))).await).await.unwrap();
    }
    second_proxy.restore();
    for node in [&a, &b] {
        node.becomes_ready(true).await;
        assert_eq!(node.queue("default").await.counts, Some(msg! {"queued": 33}));
        assert!(!node.exists("lost-0").await);
    }

    // The task's first attempt is made anew, and a report of the lost one is not taken for it.
    let mut worker = worker.reconnect(&b, &[&lost_attempt]).await;
    let attempt = worker.assigned("kept-1").await;
    assert_eq!(attempt.attempt, lost_attempt.attempt);
    worker.succeed(&lost_attempt, "lost").await;
    worker.send(msg! {"drain": true});
    worker.succeed(&attempt, "kept").await;
    assert_eq!(result(&a.get("kept-1").await), "kept");

    let workers = [eager_worker(&[&a], 9), eager_worker(&[&b], 9)];
    assert_eq!(b.drained("default").await, msg! {"succeeded": 33});
    assert_eq!(most_at_once(&b.list(msg! {}).await), 1);
    drop(workers);
    b.terminate().await;
    a.terminate().await;
    a.restart().await;
    assert_eq!(a.queue("default").await.counts, Some(msg! {"succeeded": 33}));
}

on_server_databases!(a_leader_that_the_copy_never_knew_does_not_write_over_it);
async fn a_leader_that_the_copy_never_knew_does_not_write_over_it(db: Database) {
    let mut first = db.serve("").await;
    first.submit(job("kept")).await;
    let going_back = lagging_copy(&db).await;
    first.terminate().await;
    let second = db.serve("").await;
    second.cancel("kept").await;

    // No connection breaks, so only the fence can tell it that the database has changed.
    second.freeze();
    db.execute(&going_back).await;
    second.thaw();
    repeated(async || second.try_submit(job("new")).await).await.unwrap();
    assert_eq!(second.get("kept").await.state(), State::Queued);
    assert_eq!(second.queue("default").await.counts, Some(msg! {"queued": 2}));
}

on_server_databases!(a_connection_that_was_closed_while_idle_fails_no_call);
async fn a_connection_that_was_closed_while_idle_fails_no_call(db: Database) {
    let (proxied, proxy) = db.behind_proxy().await;
    let node = proxied.serve("").await;
    node.run(msg! {"id": "a", "kind": "echo"}).await;
    let close_connections = || {
        proxy.cut();
        proxy.restore();
    };
    // Several at once, so that the pool has several connections to lose.
    let read = async || futures::future::join_all((0..8).map(|_| node.list(msg! {}))).await;
    let before = read().await;
    close_connections();
    assert_eq!(read().await, before);
    close_connections();
    assert_eq!(node.log("a", 1).await, "");
    close_connections();
    node.submit(job("b")).await;
}
