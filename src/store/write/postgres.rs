//! On PostgreSQL a write is one statement over arrays. That is one round trip, needs no session, and
//! leaves no transaction open if this node freezes.

use std::fmt::Write;

use sea_orm::Value;
use sqlx::{Arguments, AssertSqlSafe, PgConnection, postgres::PgArguments};

use super::{Action, Column, Fence, LABEL, Rows};

pub async fn write(
    connection: &mut PgConnection,
    fence: Option<&Fence>,
    all: &[Rows],
) -> sqlx::Result<()> {
    let (mut sql, mut arguments) = (String::new(), PgArguments::default());
    for (number, rows) in all.iter().enumerate() {
        let start = if number == 0 { "WITH" } else { "," };
        let _ = write!(sql, "{start} part{number} AS ({}) ", part(rows, &mut arguments)?);
    }
    // The main statement runs first, so a takeover waits for this commit or refuses it at once.
    if let Some(fence) = fence {
        let first = arguments.len() + 1;
        for value in fence.values() {
            match value {
                Value::BigInt(number) => arguments.add(number),
                Value::Bytes(bytes) => arguments.add(bytes),
                _ => unreachable!("a commit's row has only numbers and bytes"),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        sql += &Fence::sql(|place| format!("${}", first + place));
    } else {
        sql += "SELECT 1";
    }
    // These last for the statement alone.
    arguments.add(LABEL).map_err(sqlx::Error::Encode)?;
    let _ = write!(
        sql,
        " WHERE set_config('application_name', ${}, true) <> '' AND CASE \
         WHEN current_setting('synchronous_commit') = 'off' \
         THEN set_config('synchronous_commit', 'on', true) <> '' ELSE true END",
        arguments.len()
    );
    sqlx::query_with(AssertSqlSafe(sql), arguments).execute(connection).await.map(drop)
}

fn part(
    rows @ Rows { action, table, columns, .. }: &Rows,
    arguments: &mut PgArguments,
) -> sqlx::Result<String> {
    // Arrays that stood in a FROM clause would first be copied to a table. Short ones are padded with nulls.
    let mut given = Vec::new();
    for (place, column) in rows.values.iter().enumerate() {
        add_array(column, arguments).map_err(sqlx::Error::Encode)?;
        given.push(format!("unnest(${}) AS value{place}", arguments.len()));
    }
    let (given, key) = (format!("SELECT {}", given.join(", ")), columns[0]);
    let insert = || format!("INSERT INTO {table} ({}) {given}", columns.join(", "));
    Ok(match action {
        Action::Insert => insert(),
        Action::Upsert => {
            let assignments = rows.assignments(|_, name| format!("excluded.{name}"));
            format!("{} ON CONFLICT ({key}) DO UPDATE SET {assignments}", insert())
        }
        Action::Update => {
            let assignments = rows.assignments(|place, _| format!("value{place}"));
            format!("UPDATE {table} SET {assignments} FROM ({given}) given WHERE {key} = value0")
        }
        Action::Delete | Action::DeleteRanges => {
            let condition = rows.condition(|place| format!("value{place}"));
            format!("DELETE FROM {table} USING ({given}) given WHERE {condition}")
        }
    })
}

fn add_array(column: &Column, arguments: &mut PgArguments) -> Result<(), sqlx::error::BoxDynError> {
    match column {
        Column::Integers(all) => arguments.add(all),
        Column::Texts(buffer, all) => {
            arguments.add(Vec::from_iter(all.iter().map(|it| Some(&buffer[it.clone()?]))))
        }
        Column::Bytes(buffer, all) => {
            arguments.add(Vec::from_iter(all.iter().map(|it| Some(&buffer[it.clone()?]))))
        }
    }
}
