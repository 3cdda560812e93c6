//! `docs/tables.md` is true.

use sea_orm::QueryResult;

use super::*;

const PAGE: &str = include_str!("../../../docs/tables.md");

/// The page's statements for this database. One that starts with a comment is for those it names.
pub fn statements(db: &Database) -> impl Iterator<Item = &'static str> {
    let name = db.dialect("SQLite", "PostgreSQL", "MySQL");
    let blocks = PAGE.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let statements = blocks.flat_map(|block| block.split("\n\n"));
    statements
        .filter(move |sql| !sql.starts_with("--") || sql.lines().next().unwrap().contains(name))
}

on_every_database!(every_query_of_the_manual_finds_what_it_is_for);
async fn every_query_of_the_manual_finds_what_it_is_for(db: Database) {
    let node = db.serve(&format!("[queues.exports]\nconcurrency = 5\n{SCHEDULE}")).await;
    let export = |id: &str| {
        msg! {
            "id": id, "kind": "export", "queue": "exports", "labels": {"user": "42"},
            "payload": {"json": {"month": "2026-03"}}
        }
    };
    node.batch(["order-1", "order-2", "order-3", "order-4"].map(export)).await;
    node.submit(msg! {"kind": "other", "payload": {"text": "not JSON"}}).await;
    let mut worker = node.worker("export", 1).await;
    let attempt = worker.next().await;
    worker.succeed(&attempt, "done").await;
    let attempt = worker.next().await;
    worker.fail_for_good(&attempt).await;
    worker.next().await;
    db.execute("CREATE TABLE orders (id integer, task_id varchar(200))").await;
    db.execute("INSERT INTO orders VALUES (1, 'order-1')").await;

    let queries: Vec<_> = statements(&db).filter(|sql| !sql.contains("GRANT")).collect();
    assert_eq!(queries.len(), 8);
    for sql in queries {
        assert!(!db.try_query(sql).await.expect(sql).is_empty(), "nothing was found by {sql}");
    }
}

on_every_database!(the_manual_lists_the_columns_of_each_view);
async fn the_manual_lists_the_columns_of_each_view(db: Database) {
    let node = db.serve(SCHEDULE).await;
    node.submit(TaskSpec::new("idle")).await;
    for view in VIEWS {
        let section = PAGE.split("\n## ").find(|it| it.starts_with(&format!("`{view}`"))).unwrap();
        let cells = section.lines().filter_map(|line| line.split('|').nth(1));
        let mut listed: Vec<_> =
            cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        let rows = db.try_query(&format!("SELECT * FROM {view}")).await.unwrap();
        let mut columns = rows.first().map(QueryResult::column_names).unwrap();
        listed.sort();
        columns.sort();
        assert_eq!(listed, columns);
    }
}
