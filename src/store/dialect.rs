//! Every statement that differs between the databases.

use std::{fmt::Write, time::Duration};

use sea_orm::{DbBackend, Statement, Value};

use super::sql::{Sql, Statements, arrays, chunks, from_arrays, from_values, repeated};
use crate::model::NodeId;

/// The PostgreSQL channel on which commits are announced.
pub const CHANNEL: &str = "taskyard";

const TASK_COLUMNS: &str = "seq, shelf, wake_time, end_time, status, result";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

/// Rows that are made as they are needed.
pub trait Rows<'a, T>: Iterator<Item = T> + Send + 'a {}

impl<'a, T, I: Iterator<Item = T> + Send + 'a> Rows<'a, T> for I {}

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

    fn statements<'a, const N: usize>(
        self,
        rows: impl Rows<'a, [Value; N]>,
        statement: impl FnMut(Vec<[Value; N]>) -> Sql + Send + 'a,
    ) -> Statements<'a> {
        Box::new(chunks(rows, self == Dialect::Postgres).map(statement))
    }

    /// Inserts rows `into` a table and its columns. `ending` follows the values.
    pub fn insert<'a, const N: usize>(
        self,
        into: &str,
        ending: &str,
        rows: impl Rows<'a, [Value; N]>,
    ) -> Statements<'a> {
        let (into, ending, row) =
            (into.to_owned(), ending.to_owned(), format!("({})", repeated("?", N)));
        self.statements(rows, move |rows| {
            let Sql { text, values } = match self {
                Dialect::Postgres => from_arrays(rows),
                Dialect::Sqlite if rows.len() >= 16 => from_values(rows),
                _ => Sql::new(
                    format!("VALUES {}", repeated(&row, rows.len())),
                    rows.into_flattened(),
                ),
            };
            Sql { text: format!("{} INTO {into} {text} {ending}", self.insert_verb()), values }
        })
    }

    /// Any failure ends the whole transaction, so SQLite need not keep a way to undo one statement.
    fn insert_verb(self) -> &'static str {
        if self == Dialect::Sqlite { "INSERT OR ROLLBACK" } else { "INSERT" }
    }

    /// Ends an insert into the ledger, so that it replaces what is there.
    pub fn or_replace_body(self) -> &'static str {
        match self {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE body = VALUES(body)",
            _ => "ON CONFLICT (name) DO UPDATE SET body = excluded.body",
        }
    }

    /// `start`, which ends with a column, for the rows in which that column is among `values`.
    pub fn among<'a, T: Into<Value> + 'a>(
        self,
        start: &str,
        values: impl Rows<'a, T>,
    ) -> Statements<'a> {
        let start = start.to_owned();
        self.statements(values.map(|value| [value.into()]), move |rows| match self {
            Dialect::Postgres => Sql::new(format!("{start} = ANY(?)"), arrays(rows)),
            _ => Sql::new(
                format!("{start} IN ({})", repeated("?", rows.len())),
                rows.into_flattened(),
            ),
        })
    }

    /// Deletes rows of `tag, seq` from the tag table.
    pub fn delete_tags<'a>(self, rows: impl Rows<'a, [Value; 2]>) -> Statements<'a> {
        self.statements(rows, move |rows| match self {
            Dialect::Postgres => Sql::new(
                "DELETE FROM taskyard_tag t USING unnest(?,?) v(tag, seq) WHERE t.tag = v.tag AND t.seq = v.seq",
                arrays(rows),
            ),
            _ => {
                let any = vec!["(tag = ? AND seq = ?)"; rows.len()].join(" OR ");
                Sql::new(format!("DELETE FROM taskyard_tag WHERE {any}"), rows.into_flattened())
            }
        })
    }

    pub fn insert_tasks<'a>(self, rows: impl Rows<'a, [Value; 6]>) -> Statements<'a> {
        self.insert(&format!("taskyard_task ({TASK_COLUMNS})"), "", rows)
    }

    /// Updates stored tasks. An empty result leaves the stored one.
    pub fn update_tasks<'a>(self, rows: impl Rows<'a, [Value; 6]>) -> Statements<'a> {
        let given = move |column| {
            if self == Dialect::MySql {
                format!("VALUES({column})")
            } else {
                format!("excluded.{column}")
            }
        };
        let [shelf, wake_time, end_time, status, result] =
            ["shelf", "wake_time", "end_time", "status", "result"].map(given);
        let changes = format!(
            "shelf = {shelf}, wake_time = {wake_time}, end_time = {end_time}, status = {status}, \
             result = CASE WHEN length({result}) = 0 THEN taskyard_task.result ELSE {result} END"
        );
        let on_duplicate = match self {
            Dialect::Postgres => {
                return self.statements(rows, move |rows| {
                    let Sql { text, values } = from_arrays(rows);
                    let text = format!(
                        "UPDATE taskyard_task SET {changes} FROM ({text}) excluded({TASK_COLUMNS}) \
                         WHERE taskyard_task.seq = excluded.seq"
                    );
                    Sql { text, values }
                });
            }
            Dialect::Sqlite => "ON CONFLICT (seq) DO UPDATE SET",
            Dialect::MySql => "ON DUPLICATE KEY UPDATE",
        };
        // These two join given rows through temporary tables, and an insert of duplicates is quicker.
        self.insert(
            &format!("taskyard_task ({TASK_COLUMNS})"),
            &format!("{on_duplicate} {changes}"),
            rows,
        )
    }

    /// The task table, read through one index whatever the statistics say.
    pub fn tasks_by(self, index: &str) -> String {
        match self {
            Dialect::Sqlite => format!("taskyard_task INDEXED BY taskyard_task_{index}"),
            Dialect::MySql => format!("taskyard_task FORCE INDEX (taskyard_task_{index})"),
            Dialect::Postgres => "taskyard_task".to_owned(),
        }
    }

    /// What begins a transaction and waits to be the only writer, and what then reads the clock.
    /// SQLite has one writer, and this machine's clock.
    pub fn lock_and_clock(self) -> Option<(&'static str, &'static str)> {
        match self {
            Dialect::Sqlite => None,
            Dialect::Postgres => Some((
                "BEGIN; SELECT pg_advisory_xact_lock(1952543595, 'taskyard_journal'::regclass::oid::int)",
                "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            )),
            Dialect::MySql => Some((
                "BEGIN; SELECT id FROM taskyard_lock WHERE id = 1 FOR UPDATE",
                "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6))",
            )),
        }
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

    /// Gives a row if the database acknowledges commits before it syncs them, which only on MySQL a
    /// session cannot put right.
    pub fn unsynced_commits(self) -> Option<Sql> {
        let text = "SELECT 1 FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)";
        (self == Dialect::MySql).then(|| Sql::new(text, []))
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
