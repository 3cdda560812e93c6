//! SQLite gives disk space back by itself.

use super::*;

async fn shrinks(db: Database) {
    const MIB: u64 = 1 << 20;
    let node = db.serve("retention = '3650d'").await;
    let size = || {
        let files = [db.file(), db.file().with_extension("db-wal")];
        files.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum::<u64>()
    };
    let payload = Some(Payload::text("x".repeat(100_000), ""));
    for _ in 0..4 {
        let spec =
            TaskSpec { payload: payload.clone(), key: "big".into(), ..TaskSpec::new("group") };
        node.batch(vec![spec; 100]).await;
    }
    assert!(size() > 36 * MIB);
    assert_eq!(node.try_delete(msg! {"filter": {"key": "big"}}).await.unwrap().count, 400);
    eventually("the space to come back", async || size() < 12 * MIB).await;
}

#[tokio::test]
async fn the_file_shrinks_after_its_tasks_are_deleted() {
    shrinks(Database::sqlite()).await;
}

#[tokio::test]
async fn so_does_a_file_that_the_first_release_made() {
    shrinks(crate::releases::first_release()).await;
}
