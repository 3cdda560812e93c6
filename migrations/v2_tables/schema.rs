//! The tables, made from the entities. A release that adds a column to an entity must leave it out
//! here, and add it in a migration of its own.

use sea_orm::{
    ColumnTrait, DbBackend, EntityName, EntityTrait, IdenStatic, Iterable, PrimaryKeyToColumn,
    PrimaryKeyTrait,
};
use sea_orm_migration::prelude::*;

use super::views;
use crate::{
    migrations::applied,
    store::entities::{
        alias, commit, failure, firing, history, inbox, log, metadata, queue, schedule, secret,
        tag, task_spec, task_status,
    },
};

/// Takes back what PUBLIC and the default privileges were given, which on Supabase is everything for
/// anyone on the internet. What else was granted on 0.1.0's tables stands.
const REVOKE: &str = "DO $$ DECLARE statement text; BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', c.oid::regclass,
            CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, aclexplode(relacl) granted
        WHERE relname LIKE 'taskyard\\_%' AND nspname = current_schema()
            AND pg_has_role(relowner, 'USAGE') AND granted.grantee <> relowner
            AND (granted.grantee = 0 OR granted.grantee IN (
                SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl
                WHERE defaclrole = relowner AND defaclnamespace IN (0, relnamespace)))
    LOOP EXECUTE statement; END LOOP;
END $$";

/// MySQL cannot undo a half-made schema, so there each of these is safe to repeat.
pub fn statements(backend: DbBackend) -> Vec<String> {
    use task_status::Column::{IndexKey, IndexTime, Seq};
    let mut by_key = index("taskyard_task_by_key", [IndexKey]);
    let mut by_time = index("taskyard_task_by_time", [IndexKey, IndexTime]);
    // The others end every index with the row's key by themselves.
    if backend == DbBackend::Postgres {
        by_key.col(Seq);
        by_time.col(Seq);
    }
    if backend != DbBackend::MySql {
        by_time.and_where(Expr::col(IndexTime).is_not_null());
    }
    let tables = [
        table(backend, applied::Entity, []),
        table(backend, task_spec::Entity, []),
        table(backend, task_status::Entity, [by_key, by_time]),
        table(backend, tag::Entity, []),
        table(backend, log::Entity, []),
        table(backend, alias::Entity, [index("taskyard_alias_by_seq", [alias::Column::Seq])]),
        table(backend, failure::Entity, []),
        table(backend, queue::Entity, []),
        table(backend, schedule::Entity, []),
        table(backend, firing::Entity, []),
        table(backend, history::Entity, []),
        table(backend, metadata::Entity, []),
        table(backend, commit::Entity, []),
        table(backend, secret::Entity, []),
        table(backend, inbox::Entity, []),
    ];
    let mut statements = tables.concat();
    statements.extend(views::statements(backend));
    if backend == DbBackend::Postgres {
        // Every update adds an entry for its row, and room for that saves splitting each page.
        statements.push("ALTER INDEX taskyard_task_status_pkey SET (fillfactor = 45)".into());
        // A service may have only a few keys, and one of them nearly all its tasks. Knowing that, the
        // planner would look for a rare key's tasks by going through them all.
        statements.push(
            "ALTER TABLE taskyard_task_status ALTER index_key SET (n_distinct = 10000)".into(),
        );
        statements.push(REVOKE.into());
    }
    statements
}

fn index<C: ColumnTrait, const N: usize>(name: &str, columns: [C; N]) -> IndexCreateStatement {
    let mut index = Index::create();
    for column in columns {
        index.col(column);
    }
    index.name(name).take()
}

fn table<E: EntityTrait, const N: usize>(
    backend: DbBackend,
    entity: E,
    indexes: [IndexCreateStatement; N],
) -> Vec<String> {
    let key: Vec<_> = E::PrimaryKey::iter().map(PrimaryKeyToColumn::into_column).collect();
    let mut table = Table::create();
    table.table(entity).if_not_exists();
    for column in E::Column::iter() {
        let (name, is_key) = (column.as_str(), key.iter().any(|it| it.as_str() == column.as_str()));
        let mut definition = ColumnDef::new(column);
        definition.custom(column_type(backend, column, is_key));
        if !column.def().is_null() {
            definition.not_null();
        }
        if is_key && key.len() == 1 {
            definition.primary_key();
        }
        if is_key && E::PrimaryKey::auto_increment() {
            definition.extra(match backend {
                DbBackend::Postgres => "GENERATED ALWAYS AS IDENTITY",
                DbBackend::MySql => "AUTO_INCREMENT",
                _ => "AUTOINCREMENT",
            });
        }
        if (entity.table_name(), name) == (task_spec::Entity.table_name(), "id") {
            definition.unique_key();
        }
        table.col(definition);
    }
    if key.len() > 1 {
        let mut primary = Index::create();
        key.iter().for_each(|column| _ = primary.col(*column));
        table.primary_key(&mut primary);
    }

    if backend == DbBackend::MySql {
        // Only in its table's own definition is an index safe to repeat.
        indexes.into_iter().for_each(|mut index| _ = table.index(&mut index));
        table.engine("InnoDB").character_set("utf8mb4").collate("utf8mb4_bin");
        return vec![backend.build(table.extra("ROW_FORMAT=DYNAMIC")).sql];
    }
    // SQLite keeps rows by an integer key already, and large ones are best kept apart from their key.
    let is_by_integer = matches!(&key[..], [only] if is_integer(*only));
    let is_large = entity.table_name() == log::Entity.table_name();
    if backend == DbBackend::Sqlite && !is_by_integer && !is_large {
        table.extra("WITHOUT ROWID");
    }
    let indexes = indexes.map(|mut index| backend.build(index.table(entity).if_not_exists()).sql);
    [backend.build(&table).sql].into_iter().chain(indexes).collect()
}

fn is_integer(column: impl ColumnTrait) -> bool {
    *column.def().get_column_type() == ColumnType::BigInteger
}

/// The builder's own choices would cut text short on MySQL, and compare it by the database's language.
fn column_type(backend: DbBackend, column: impl ColumnTrait, is_key: bool) -> &'static str {
    let is_name = is_key || ["id", "kind", "queue", "parent_id"].contains(&column.as_str());
    let [sqlite, postgres, mysql] = match column.def().get_column_type() {
        ColumnType::BigInteger => ["INTEGER", "BIGINT", "BIGINT"],
        // Names are ASCII, but MySQL joins to a column by its index only within one character set.
        ColumnType::String(_) if is_name => ["TEXT", "TEXT COLLATE \"C\"", "VARCHAR(400)"],
        ColumnType::String(_) => ["TEXT", "TEXT", "LONGTEXT"],
        _ if is_key => ["BLOB", "BYTEA", "VARBINARY(1024)"],
        _ => ["BLOB", "BYTEA", "LONGBLOB"],
    };
    match backend {
        DbBackend::Postgres => postgres,
        DbBackend::MySql => mysql,
        _ => sqlite,
    }
}
