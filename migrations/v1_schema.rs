//! The first schema. `docs/architecture.md` says what each table is for.
//!
//! Times are microseconds since 1970 and free text is bytes, so that no database rounds, shifts,
//! folds or refuses them. No column but the inbox's is nullable: zero or empty means none.

use sea_orm::DbBackend;
use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration;

/// How one database spells the types that the tables use.
struct Types {
    /// An integer key that the rows are stored by.
    row_key: &'static str,
    /// ASCII, compared exactly.
    name: &'static str,
    short_bytes: &'static str,
    bytes: &'static str,
    counter: &'static str,
    text: &'static str,
    /// Ends a table that is stored by any other key.
    clustered: &'static str,
    /// Ends every table.
    options: &'static str,
}

fn types(backend: DbBackend) -> Types {
    match backend {
        DbBackend::Postgres => Types {
            row_key: "BIGINT PRIMARY KEY",
            name: "TEXT COLLATE \"C\"",
            short_bytes: "BYTEA",
            bytes: "BYTEA",
            counter: "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            text: "TEXT",
            clustered: "",
            options: "",
        },
        DbBackend::MySql => Types {
            row_key: "BIGINT PRIMARY KEY",
            name: "VARBINARY(400)",
            short_bytes: "VARBINARY(700)",
            bytes: "LONGBLOB",
            counter: "BIGINT AUTO_INCREMENT PRIMARY KEY",
            text: "LONGTEXT CHARACTER SET utf8mb4",
            clustered: "",
            options: "ENGINE = InnoDB",
        },
        _ => Types {
            row_key: "INTEGER PRIMARY KEY",
            name: "TEXT",
            short_bytes: "BLOB",
            bytes: "BLOB",
            counter: "INTEGER PRIMARY KEY AUTOINCREMENT",
            text: "TEXT",
            clustered: "WITHOUT ROWID",
            options: "",
        },
    }
}

/// The task table's indexes: name, columns, and the rows that they need to hold.
const INDEXES: [(&str, &str, &str); 3] = [
    ("taskyard_task_shelf", "shelf", ""),
    ("taskyard_task_wake", "wake_time", "WHERE wake_time > 0"),
    ("taskyard_task_end", "shelf, end_time", "WHERE end_time > 0"),
];

fn statements(backend: DbBackend) -> Vec<String> {
    let Types { row_key, name, short_bytes, bytes, counter, text, clustered, options } =
        types(backend);
    // MySQL cannot undo a half-made schema, so each of its statements must be safe to repeat, and
    // only a table's own definition makes an index so.
    let inline_indexes = match backend {
        DbBackend::MySql => {
            INDEXES.map(|(index, columns, _)| format!(", INDEX {index} ({columns})")).concat()
        }
        _ => String::new(),
    };
    let table = |table: &str, columns: String, end: &str| {
        format!("CREATE TABLE IF NOT EXISTS taskyard_{table} ({columns}) {end} {options}")
    };
    let mut statements = vec![
        table(
            "spec",
            format!(
                "seq {row_key}, id {name} NOT NULL UNIQUE, definition {bytes} NOT NULL, payload {bytes} NOT NULL"
            ),
            "",
        ),
        table(
            "task",
            format!(
                "seq {row_key}, shelf BIGINT NOT NULL, wake_time BIGINT NOT NULL, end_time BIGINT NOT NULL, \
                 status {bytes} NOT NULL, result {bytes} NOT NULL{inline_indexes}"
            ),
            "",
        ),
        table(
            "tag",
            "tag BIGINT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (tag, seq)".into(),
            clustered,
        ),
        table(
            "log",
            format!(
                "seq BIGINT NOT NULL, attempt BIGINT NOT NULL, end_offset BIGINT NOT NULL, \
                 chunk {bytes} NOT NULL, PRIMARY KEY (seq, attempt, end_offset)"
            ),
            "",
        ),
        table(
            "ledger",
            format!("name {short_bytes} NOT NULL PRIMARY KEY, body {bytes} NOT NULL"),
            clustered,
        ),
        table(
            "journal",
            format!(
                "number {row_key}, commit_time BIGINT NOT NULL, entries {bytes} NOT NULL, changes {bytes} NOT NULL"
            ),
            "",
        ),
        table("inbox", format!("id {counter}, task {text} NOT NULL, error {text}"), ""),
    ];
    if backend == DbBackend::MySql {
        statements.push(table("lock", format!("id {row_key}"), ""));
        statements.push("INSERT IGNORE INTO taskyard_lock VALUES (1)".into());
        return statements;
    }
    // The others end every index with the row's key by themselves.
    let key = if backend == DbBackend::Postgres { ", seq" } else { "" };
    statements.extend(INDEXES.map(|(index, columns, rows)| {
        format!("CREATE INDEX {index} ON taskyard_task ({columns}{key}) {rows}")
    }));
    if backend == DbBackend::Postgres {
        // Every update adds an entry for its row, and room for that saves splitting each page.
        statements.push("ALTER INDEX taskyard_task_pkey SET (fillfactor = 45)".into());
        // These are read once and soon deleted, so compressing them only slows the commit.
        statements.push("ALTER TABLE taskyard_journal ALTER changes SET STORAGE EXTERNAL".into());
    }
    statements
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for statement in statements(manager.get_database_backend()) {
            manager.get_connection().execute_unprepared(&statement).await?;
        }
        Ok(())
    }

    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }
}
