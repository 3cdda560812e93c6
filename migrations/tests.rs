use sea_orm::ConnectionTrait;
use sea_orm_migration::{MigrationName, MigrationTrait, SchemaManager};

use super::*;
use crate::store::Location;

async fn open(folder: &tempfile::TempDir) -> Store {
    Store::open(Location::new(None, folder.path()).unwrap()).await.unwrap()
}

#[tokio::test]
async fn the_first_releases_tables_become_the_same_as_new_ones() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (new, old) = (open(&folders[0]).await, open(&folders[1]).await);
    let connection = old.connection();
    v1_schema::Migration.up(&SchemaManager::new(&connection)).await.unwrap();
    let applied = format!(
        "CREATE TABLE taskyard_migration (version TEXT PRIMARY KEY, applied_at INTEGER); \
         INSERT INTO taskyard_migration VALUES ('{}', 0)",
        v1_schema::Migration.name()
    );
    connection.execute_unprepared(&applied).await.unwrap();
    assert_eq!(stage(&old).await.unwrap(), Stage::FirstRelease);

    for store in [&new, &old] {
        run(store).await.unwrap();
        assert_eq!(stage(store).await.unwrap(), Stage::Current);
    }
    assert_eq!(relations(&old).await.unwrap(), relations(&new).await.unwrap());
}

#[tokio::test]
async fn a_newer_releases_migration_is_tolerated() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder).await;
    run(&store).await.unwrap();
    let newer = applied::Entity::insert(applied::row("v3_more"));
    newer.exec_without_returning(&store.connection()).await.unwrap();
    run(&store).await.unwrap();
    assert_eq!(stage(&store).await.unwrap(), Stage::Newer);
}
