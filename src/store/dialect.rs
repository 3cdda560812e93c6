//! Every statement that differs between the databases.

use std::{fmt::Write, time::Duration};

use sea_orm::{DbBackend, Statement, Value, sea_query::ArrayType};

use crate::model::NodeId;

/// The PostgreSQL channel on which commits are announced.
pub const CHANNEL: &str = "taskyard";

/// Well under MariaDB's default packet limit of 16 MiB.
const BYTES_PER_STATEMENT: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

/// A statement with a `?` for each value.
#[derive(Default)]
pub struct Sql {
    text: String,
    values: Vec<Value>,
}

impl Sql {
    pub fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Sql {
        Sql { text: text.into(), values: values.into_iter().collect() }
    }

    pub fn push(&mut self, text: &str, values: impl IntoIterator<Item = Value>) {
        self.text.push_str(text);
        self.values.extend(values);
    }
}

/// `item`, `count` times over, with commas between.
pub fn repeated(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

/// Splits rows into as few statements' worth as `most` and the byte limit allow.
fn chunks<const N: usize>(
    rows: impl IntoIterator<Item = [Value; N]>,
    most: usize,
) -> Vec<Vec<[Value; N]>> {
    let (mut chunks, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for row in rows {
        if chunks.last().is_none_or(|chunk| chunk.len() == most || bytes > BYTES_PER_STATEMENT) {
            chunks.push(Vec::new());
            bytes = 0;
        }
        bytes += row
            .iter()
            .map(|value| if let Value::Bytes(Some(data)) = value { data.len() } else { 0 })
            .sum::<usize>();
        chunks.last_mut().expect("one was just made").push(row);
    }
    chunks
}

/// Turns rows into one PostgreSQL array for each column.
fn arrays<const N: usize>(rows: Vec<[Value; N]>) -> [Value; N] {
    let mut columns: [Vec<Value>; N] = std::array::from_fn(|_| Vec::with_capacity(rows.len()));
    for row in rows {
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }
    columns.map(|column| {
        let element = match column.first() {
            Some(Value::String(_)) => ArrayType::String,
            Some(Value::Bytes(_)) => ArrayType::Bytes,
            _ => ArrayType::BigInt,
        };
        Value::Array(element, Some(Box::new(column)))
    })
}

impl Dialect {
    pub fn statement(self, Sql { mut text, values }: Sql) -> Statement {
        let backend = match self {
            Dialect::Sqlite => DbBackend::Sqlite,
            Dialect::MySql => DbBackend::MySql,
            Dialect::Postgres => {
                text = text.split('?').enumerate().fold(
                    String::new(),
                    |mut numbered, (number, part)| {
                        if number > 0 {
                            let _ = write!(numbered, "${number}");
                        }
                        numbered + part
                    },
                );
                DbBackend::Postgres
            }
        };
        Statement::from_sql_and_values(backend, text, values)
    }

    /// With arrays one prepared statement serves any number of rows. Elsewhere each number is a
    /// statement to prepare and keep, so fewer is better.
    fn rows_per_statement(self) -> usize {
        match self {
            Dialect::Postgres => 5_000,
            Dialect::Sqlite | Dialect::MySql => 250,
        }
    }

    /// Inserts rows `into` a table and its columns. `ending` follows the values.
    pub fn insert<const N: usize>(
        self,
        into: &str,
        ending: &str,
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Vec<Sql> {
        let row = format!("({})", repeated("?", N));
        let statement = |rows: Vec<[Value; N]>| match self {
            Dialect::Postgres => Sql::new(
                format!("INSERT INTO {into} SELECT * FROM unnest{row} {ending}"),
                arrays(rows),
            ),
            _ => Sql::new(
                format!("INSERT INTO {into} VALUES {} {ending}", repeated(&row, rows.len())),
                rows.into_flattened(),
            ),
        };
        chunks(rows, self.rows_per_statement()).into_iter().map(statement).collect()
    }

    /// Ends an insert into the ledger, so that it replaces what is there.
    pub fn or_replace_body(self) -> &'static str {
        match self {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE body = VALUES(body)",
            _ => "ON CONFLICT (name) DO UPDATE SET body = excluded.body",
        }
    }

    /// `start`, which ends with a column, for the rows in which that column is among `values`.
    pub fn among(
        self,
        start: &str,
        values: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Vec<Sql> {
        let statement = |rows: Vec<[Value; 1]>| match self {
            Dialect::Postgres => Sql::new(format!("{start} = ANY(?)"), arrays(rows)),
            _ => Sql::new(
                format!("{start} IN ({})", repeated("?", rows.len())),
                rows.into_flattened(),
            ),
        };
        let rows = values.into_iter().map(|value| [value.into()]);
        chunks(rows, self.rows_per_statement()).into_iter().map(statement).collect()
    }

    /// Deletes rows of `tag, seq` from the tag table.
    pub fn delete_tags(self, rows: impl IntoIterator<Item = [Value; 2]>) -> Vec<Sql> {
        let statement = |rows: Vec<[Value; 2]>| match self {
            Dialect::Postgres => Sql::new(
                "DELETE FROM taskyard_tag t USING unnest(?,?) v(tag, seq) WHERE t.tag = v.tag AND t.seq = v.seq",
                arrays(rows),
            ),
            _ => Sql::new(
                format!(
                    "DELETE FROM taskyard_tag WHERE {}",
                    vec!["(tag = ? AND seq = ?)"; rows.len()].join(" OR ")
                ),
                rows.into_flattened(),
            ),
        };
        chunks(rows, self.rows_per_statement()).into_iter().map(statement).collect()
    }

    /// Updates tasks from rows of `seq, state, wake_time, end_time, status, result`. An empty result
    /// leaves the stored one.
    pub fn update_tasks(self, rows: impl IntoIterator<Item = [Value; 6]>) -> Vec<Sql> {
        const SET: &str = "UPDATE taskyard_task SET state = column2, wake_time = column3, end_time = column4, \
             status = column5, result = CASE WHEN length(column6) = 0 THEN result ELSE column6 END";
        let statement = |rows: Vec<[Value; 6]>| match self {
            Dialect::Sqlite => Sql::new(
                format!(
                    "{SET} FROM (VALUES {}) WHERE seq = column1",
                    repeated("(?,?,?,?,?,?)", rows.len())
                ),
                rows.into_flattened(),
            ),
            Dialect::Postgres => Sql::new(
                format!(
                    "{SET} FROM unnest(?,?,?,?,?,?) v(column1, column2, column3, column4, column5, column6) \
                     WHERE seq = column1"
                ),
                arrays(rows),
            ),
            // MySQL has no quick join with given rows, but every one of these is a duplicate.
            Dialect::MySql => Sql::new(
                format!(
                    "INSERT INTO taskyard_task (seq, state, wake_time, end_time, status, result, id, queue, kind, definition) \
                     VALUES {} ON DUPLICATE KEY UPDATE state = VALUES(state), wake_time = VALUES(wake_time), \
                     end_time = VALUES(end_time), status = VALUES(status), \
                     result = IF(length(VALUES(result)) = 0, result, VALUES(result))",
                    repeated("(?,?,?,?,?,?,'','','','')", rows.len())
                ),
                rows.into_flattened(),
            ),
        };
        chunks(rows, self.rows_per_statement()).into_iter().map(statement).collect()
    }

    /// The task table, read through one index whatever the statistics say.
    pub fn tasks_by(self, index: &str) -> String {
        match self {
            Dialect::Sqlite => format!("taskyard_task INDEXED BY taskyard_task_{index}"),
            Dialect::MySql => format!("taskyard_task FORCE INDEX (taskyard_task_{index})"),
            Dialect::Postgres => "taskyard_task".to_owned(),
        }
    }

    /// Waits to be the only writer, then gives the time. SQLite has one writer and this machine's clock.
    pub fn lock_and_read_clock(self) -> Option<Sql> {
        let text = match self {
            Dialect::Sqlite => return None,
            Dialect::Postgres => {
                "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint \
                 FROM pg_advisory_xact_lock(1952543595, 'taskyard_journal'::regclass::oid::int)"
            }
            Dialect::MySql => {
                "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', SYSDATE(6)) FROM taskyard_lock WHERE id = 1 FOR UPDATE"
            }
        };
        Some(Sql::new(text, []))
    }

    /// Ends the session of a node that froze in the middle of a message while holding the lock.
    /// PostgreSQL has no timeout for that.
    pub fn evict_frozen_holder(self) -> Option<Sql> {
        let text = "SELECT pg_terminate_backend(pid) FROM pg_locks l JOIN pg_stat_activity USING (pid) \
             WHERE locktype = 'advisory' AND granted AND classid = 1952543595 \
             AND objid = 'taskyard_journal'::regclass::oid AND datname = current_database() \
             AND wait_event_type = 'Client' AND state_change < now() - interval '3 s'";
        (self == Dialect::Postgres).then(|| Sql::new(text, []))
    }

    /// What a new connection is told. The writer's is cut if it sits on the lock for three seconds.
    pub fn session_settings(self, is_writer: bool) -> String {
        let (all, writer) = match self {
            Dialect::Sqlite => ("", ""),
            // Every query has one right plan, and a plan made while a table was empty is kept.
            Dialect::Postgres => (
                "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; \
                 SET enable_bitmapscan = off; SET jit = off; SET max_parallel_workers_per_gather = 0; \
                 SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed'; \
                 SET statement_timeout = '10s';",
                "SET idle_in_transaction_session_timeout = '3s'; \
                 SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            ),
            Dialect::MySql => (
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; SET autocommit = 1",
                ", wait_timeout = 3, net_read_timeout = 3, net_write_timeout = 3, innodb_lock_wait_timeout = 10",
            ),
        };
        [all, if is_writer { writer } else { "" }].concat()
    }

    /// Keeps nodes that start together from migrating together, until the connection closes.
    pub fn migration_lock(self) -> Option<&'static str> {
        match self {
            Dialect::Sqlite => None,
            Dialect::Postgres => {
                Some("SET statement_timeout = 0; SELECT pg_advisory_lock(1952543595, 0)")
            }
            Dialect::MySql => {
                // MySQL allows a lock's name 64 characters.
                Some("DO GET_LOCK(CONCAT('taskyard.', LEFT(SHA2(DATABASE(), 224), 40)), 86400)")
            }
        }
    }

    /// Makes the statement that ends a commit also tell the other nodes, where that can be done.
    pub fn announcing(self, insert: Sql, node: NodeId) -> Sql {
        if self != Dialect::Postgres {
            return insert;
        }
        let mut sql = Sql::new(format!("WITH added AS ({})", insert.text), insert.values);
        sql.push(&format!(" SELECT pg_notify('{CHANNEL}', ?)"), [node.0.to_string().into()]);
        sql
    }

    pub fn poll_interval(self) -> Option<Duration> {
        match self {
            Dialect::Sqlite => None,
            Dialect::Postgres => Some(Duration::from_millis(250)),
            Dialect::MySql => Some(Duration::from_millis(40)),
        }
    }
}
