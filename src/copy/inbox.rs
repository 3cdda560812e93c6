//! Copies the inbox. Its rows keep their ids, and the target never gives out one that the source has.

use std::fmt::Write;

use anyhow::Result;
use sea_orm::{
    ConnectionTrait, DbBackend, EntityTrait, IntoActiveModel, QuerySelect, QueryTrait, Statement,
    sea_query::Expr,
};

use super::pages::Pages;
use crate::store::{
    Store,
    entities::inbox::{Entity, Model},
    rows::Charset,
    write::{Connection, Rows},
};

/// The inbox with each task as bytes, since not every database checks that its text is text.
mod raw {
    use sea_orm::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "taskyard_inbox")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub task: Vec<u8>,
        pub error: Option<String>,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub async fn copy(source: &Store, target: &Store) -> Result<()> {
    let select = raw::Entity::find().select_only().columns([raw::Column::Id, raw::Column::Error]);
    let select = select.column_as(Expr::cust(source.inbox_task_bytes()), "task");
    let (mut pages, charset) = (Pages::new(source, select), target.charset());
    let mut last = 0;
    loop {
        let page = pages.next().await?;
        let Some(end) = page.last() else { break };
        last = end.id;
        insert(target, page.into_iter().map(|row| fit(row, charset)).collect()).await?;
    }

    let counter = last_id(source).await?.max(last_id(target).await?).max(last);
    let db = target.connection();
    if target.backend() == DbBackend::Postgres && counter > 0 {
        let sql = format!("SELECT setval({POSTGRES_SEQUENCE}, {counter})");
        db.execute_unprepared(&sql).await?;
    } else if counter > last {
        // The others count on from the highest id that they have ever held.
        insert(target, vec![Model { id: counter, ..Model::default() }]).await?;
        Entity::delete_by_id(counter).exec(&db).await?;
    }
    Ok(())
}

const POSTGRES_SEQUENCE: &str = "pg_get_serial_sequence('taskyard_inbox', 'id')";

async fn insert(target: &Store, rows: Vec<Model>) -> Result<()> {
    if target.backend() != DbBackend::Postgres {
        Connection::new(target).fill(|| vec![Rows::insert(rows)]).await?;
        return Ok(());
    }
    let rows = rows.into_iter().map(IntoActiveModel::into_active_model);
    let mut insert = Entity::insert_many(rows).build(DbBackend::Postgres);
    insert.sql = insert.sql.replacen(" VALUES ", " OVERRIDING SYSTEM VALUE VALUES ", 1);
    target.connection().execute_raw(insert).await?;
    Ok(())
}

/// The last id that the inbox gave out, even if that row is gone.
async fn last_id(store: &Store) -> Result<i64> {
    let sql = match store.backend() {
        DbBackend::Postgres => format!("SELECT pg_sequence_last_value({POSTGRES_SEQUENCE})"),
        // MySQL's information schema may be a day behind.
        DbBackend::MySql => "SHOW CREATE TABLE taskyard_inbox".into(),
        _ => "SELECT seq FROM sqlite_sequence WHERE name = 'taskyard_inbox'".into(),
    };
    let row =
        store.connection().query_one_raw(Statement::from_string(store.backend(), sql)).await?;
    let Some(row) = row else { return Ok(0) };
    if store.backend() != DbBackend::MySql {
        return Ok(row.try_get_by_index::<Option<i64>>(0)?.unwrap_or_default());
    }
    let definition: String = row.try_get_by_index(1)?;
    let next = definition.split(' ').find_map(|word| word.strip_prefix("AUTO_INCREMENT="));
    Ok(next.and_then(|next| next.parse().ok()).map_or(0, |next: i64| next - 1))
}

fn fit(raw::Model { id, task, error }: raw::Model, charset: Charset) -> Model {
    let text = String::from_utf8_lossy(&task);
    // It is marked as bad, since with its faulty bytes replaced it might pass for a valid task.
    let is_unsound = text.as_bytes() != task || text.contains('\0');
    let error = error.or_else(|| is_unsound.then(|| "it is not UTF-8 text".into()));
    let task = match charset {
        Charset::UNICODE => text.into_owned(),
        _ => escaped(text.strip_prefix('\u{feff}').unwrap_or(&text)),
    };
    Model { id, task: charset.fit(task), error: error.map(|error| charset.fit(error)) }
}

/// The same JSON in ASCII.
fn escaped(json: &str) -> String {
    let mut escaped = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x80) => escaped.push(byte.into()),
            _ => _ = write!(escaped, "\\u{unit:04x}"),
        }
    }
    escaped
}
