//! Who else may read and write the tables, and what the server's own user needs.

use super::*;

/// Checks that a user gets no row of any of these.
async fn assert_hidden(user: &Database, relations: impl IntoIterator<Item = impl AsRef<str>>) {
    for relation in relations {
        let sql = format!("SELECT 1 FROM {}", relation.as_ref());
        assert_eq!(user.try_query(&sql).await.map_or(0, |rows| rows.len()), 0, "{sql}");
    }
}

on_server_databases!(a_reader_with_the_manuals_grants_sees_the_views_and_no_secret);
async fn a_reader_with_the_manuals_grants_sees_the_views_and_no_secret(db: Database) {
    let mut node = db.serve(SCHEDULE).await;
    node.run(msg! {"id": "a", "kind": "echo"}).await;
    let (user, reader) = db.new_user().await;
    for grant in manual::statements(&db).filter(|sql| sql.contains("GRANT")) {
        db.execute(&grant.replace("dashboard", &user)).await;
    }
    // A start leaves grants that were made on purpose.
    node.terminate().await;
    node.restart().await;

    for view in VIEWS {
        assert_eq!(reader.count(view).await, 1, "{view}");
        reader.try_execute(&format!("DELETE FROM {view}")).await.unwrap_err();
    }
    assert!(db.count("taskyard_secret").await > 0);
    assert_hidden(&reader, db.tables().await).await;
}

on_databases!(default_grants_to_a_public_role_give_it_nothing: postgres Postgres);
async fn default_grants_to_a_public_role_give_it_nothing(db: Database) {
    let (role, anonymous) = db.new_user().await;
    for objects in ["TABLES", "SEQUENCES", "FUNCTIONS"] {
        let grant = format!("GRANT ALL ON {objects} TO {role}, PUBLIC");
        db.execute(&format!("ALTER DEFAULT PRIVILEGES IN SCHEMA public {grant}")).await;
    }
    db.execute("CREATE TABLE orders AS SELECT 1 AS id").await;
    let mut node = db.serve(&format!("inbox = true\n{SCHEDULE}")).await;
    node.run(msg! {"id": "a", "kind": "echo"}).await;

    assert_hidden(&anonymous, VIEWS).await;
    assert_hidden(&anonymous, db.tables().await).await;
    for table in db.tables().await {
        anonymous.try_execute(&format!("TRUNCATE {table}")).await.expect_err(&table);
    }
    let submit = r#"INSERT INTO taskyard_inbox (task) VALUES ('{"id": "b", "kind": "echo"}')"#;
    anonymous.try_execute(submit).await.unwrap_err();
    assert_eq!(anonymous.count("orders").await, 1);

    db.execute(&format!("GRANT INSERT ON taskyard_inbox TO {role}")).await;
    node.terminate().await;
    node.restart().await;
    anonymous.execute(submit).await;
    eventually("the granted submit", async || node.exists("b").await).await;
}

on_server_databases!(a_user_who_may_not_create_runs_on_tables_that_exist);
async fn a_user_who_may_not_create_runs_on_tables_that_exist(db: Database) {
    db.serve("").await.terminate().await;
    let (user, limited) = db.new_user().await;
    let all = db.dialect("", "ALL TABLES IN SCHEMA public", "*");
    db.execute(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {all} TO {user}")).await;
    if db.product == Product::Postgres {
        // Before version 15, everyone may.
        db.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    }
    limited.try_execute("CREATE TABLE mine (id integer)").await.unwrap_err();

    let [_leader, follower] = limited.in_turn([SCHEDULE; 2]).await;
    let task = follower.run(msg! {"kind": "echo", "labels": {"a": "b"}}).await;
    assert_eq!(follower.try_delete(msg! {"id": task.id}).await.unwrap().count, 1);
}
