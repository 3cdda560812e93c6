//! MySQL takes several statements in one packet, but only as text. A large write takes several packets.

use std::{fmt::Write, ops::Range};

use base64::{Engine, prelude::BASE64_STANDARD};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, mysql::MySqlConnectOptions};

use super::{Action, Cell, Fence, LABEL, Rows};

/// With the largest row after it, a packet stays under the 4 MB that the least generous servers allow.
const PACKET_BYTES: usize = 900 << 10;
/// Past this, a list of conditions is no longer matched through an index.
const DELETES_PER_STATEMENT: usize = 500;
/// Hexadecimal is quicker to read, but twice the size.
const HEX_BYTES: usize = 16 << 10;

pub async fn connect(options: &MySqlConnectOptions) -> sqlx::Result<MySqlConnection> {
    let mut connection = options.connect().await?;
    // The fence needs a null to be refused. A node that freezes in a transaction is cut off in 3 s.
    let settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
        SET sql_mode = 'STRICT_ALL_TABLES', autocommit = 1, wait_timeout = 3, net_read_timeout = 3, \
        net_write_timeout = 3, innodb_lock_wait_timeout = 10";
    connection.execute(settings).await?;
    Ok(connection)
}

/// Says how many packets it took. After a failure, dropping the connection undoes them all.
pub async fn write(
    connection: &mut MySqlConnection,
    fence: Option<&Fence>,
    all: &[Rows],
) -> sqlx::Result<u64> {
    let (mut packet, mut packets) = (format!("/* {LABEL} */ BEGIN;"), 1);
    if let Some(values) = fence.map(Fence::values) {
        packet += &Fence::sql(|place| literal(Cell::from(&values[place])));
        packet += ";";
    }
    for rows in all {
        let mut rest = 0..rows.count;
        while !rest.is_empty() {
            if packet.len() >= PACKET_BYTES {
                connection.execute(AssertSqlSafe(std::mem::take(&mut packet))).await?;
                packets += 1;
            }
            add_statement(&mut packet, rows, &mut rest);
        }
    }
    connection.execute(AssertSqlSafe(packet + "COMMIT")).await.map(|_| packets)
}

/// Takes as many rows as fit.
fn add_statement(packet: &mut String, rows: &Rows, rest: &mut Range<usize>) {
    let Rows { action, table, columns, .. } = rows;
    if matches!(action, Action::Delete | Action::DeleteRanges) {
        let keys = rest.take(DELETES_PER_STATEMENT);
        let conditions: Vec<_> =
            keys.map(|row| rows.condition(|place| literal(rows.values[place].get(row)))).collect();
        let _ = write!(packet, "DELETE FROM {table} WHERE {};", conditions.join(" OR "));
        return;
    }
    let used = rows.used();
    let names: Vec<_> = used.iter().map(|(place, _)| columns[*place]).collect();
    let _ = write!(packet, "INSERT INTO {table} ({}) VALUES", names.join(","));
    for row in rest {
        for &(place, column) in &used {
            packet.push(if place == 0 { '(' } else { ',' });
            add_literal(packet, column.get(row));
        }
        *packet += "),";
        if packet.len() >= PACKET_BYTES {
            break;
        }
    }
    packet.pop();
    // An update is written as ON DUPLICATE KEY UPDATE, since a join would need a temporary table.
    if *action != Action::Insert {
        *packet += " ON DUPLICATE KEY UPDATE ";
        *packet += &rows.assignments(|_, name| match names.contains(&name) {
            true => format!("VALUES({name})"),
            false => "NULL".to_owned(),
        });
    }
    packet.push(';');
}

fn literal(value: Cell) -> String {
    let mut text = String::new();
    add_literal(&mut text, value);
    text
}

/// Nothing is escaped: text goes as it is only if none of its characters could end a string.
fn add_literal(sql: &mut String, value: Cell) {
    let is_plain = |text: &str| {
        !text
            .bytes()
            .fold(false, |odd, byte| odd | (byte < b' ') | (byte == b'\'') | (byte == b'\\'))
    };
    let bytes = match value {
        Cell::Integer(number) => {
            return write!(sql, "{number}").expect("a string takes any text");
        }
        Cell::Text(text) if is_plain(text) => return sql.extend(["'", text, "'"]),
        Cell::Text(text) => text.as_bytes(),
        Cell::Bytes(bytes) => bytes,
        Cell::Null => return sql.push_str("NULL"),
    };
    match bytes.len() {
        ..=HEX_BYTES => sql.extend(["X'", &hex::encode(bytes), "'"]),
        _ => sql.extend(["FROM_BASE64('", &BASE64_STANDARD.encode(bytes), "')"]),
    }
}
