//! The views of `docs/tables.md`. They give the tables' integers the database's own types, so that
//! writes pay nothing for those.

use sea_orm::{
    DatabaseBackend::{MySql, Postgres},
    DbBackend,
};

/// The last thing that the schema makes.
pub const LAST: &str = "taskyard_schedules";

pub fn statements(backend: DbBackend) -> [String; 3] {
    let view = |name: &str, columns: &[String], from: &str| {
        let create = if backend == DbBackend::Sqlite { "CREATE" } else { "CREATE OR REPLACE" };
        format!("{create} VIEW {name} AS SELECT {} FROM {from}", columns.join(", "))
    };
    let tasks = [
        "id, kind, queue, task_key, title".into(),
        labels(backend),
        "priority, parent_id".into(),
        state(backend),
        "attempt, progress_done, progress_total, progress_message".into(),
        unless_empty(backend, "payload"),
        unless_empty(backend, "result"),
        "failure_reason, failure_message".into(),
        time(backend, "create_time"),
        time(backend, "start_time"),
        time(backend, "end_time"),
    ];
    let queues = [
        "name".into(),
        boolean(backend, "paused"),
        boolean(backend, "ordered"),
        "concurrency, max_concurrency".into(),
        seconds("keep_alive"),
        "capacity, when_full, rate_limit".into(),
        seconds("rate_per"),
        "rate_burst, key_concurrency, key_capacity, key_rate_limit".into(),
        seconds("key_rate_per"),
        "key_rate_burst".into(),
        seconds("retention"),
        "within_queue".into(),
    ];
    let schedules = [
        "s.name AS name, cron, time_zone".into(),
        boolean(backend, "paused"),
        time(backend, "next_time"),
    ];
    [
        view(
            "taskyard_tasks",
            &tasks,
            "taskyard_task_spec s JOIN taskyard_task_status t ON t.seq = s.seq",
        ),
        view("taskyard_queues", &queues, "taskyard_queue"),
        view(
            LAST,
            &schedules,
            "taskyard_schedule s LEFT JOIN taskyard_firing f ON f.name = s.name",
        ),
    ]
}

/// From the top bits of the index key.
fn state(backend: DbBackend) -> String {
    let name = "CASE index_key >> 60 WHEN 1 THEN 'waiting' WHEN 2 THEN 'queued' \
        WHEN 3 THEN 'running' WHEN 4 THEN 'succeeded' WHEN 5 THEN 'failed' \
        WHEN 6 THEN 'cancelled' END";
    match backend {
        // Or it could not be compared by a client whose collation differs from this connection's.
        MySql => format!("CONVERT({name} USING utf8mb4) COLLATE utf8mb4_bin AS state"),
        _ => format!("{name} AS state"),
    }
}

fn labels(backend: DbBackend) -> String {
    let value = match backend {
        Postgres => "coalesce(labels, '{}')::jsonb",
        // MariaDB has no cast to JSON.
        MySql => "JSON_EXTRACT(coalesce(labels, '{}'), '$')",
        _ => "coalesce(labels, '{}')",
    };
    format!("{value} AS labels")
}

fn unless_empty(backend: DbBackend, column: &str) -> String {
    match backend {
        // Its `nullif` would take text of only spaces for empty.
        MySql => format!("CASE WHEN length({column}) > 0 THEN {column} END AS {column}"),
        _ => format!("nullif({column}, '') AS {column}"),
    }
}

/// From microseconds since 1970.
fn time(backend: DbBackend, column: &str) -> String {
    let value = match backend {
        Postgres => format!("to_timestamp(0) + {column} * interval '1 microsecond'"),
        MySql => format!("CAST('1970-01-01' AS DATETIME(6)) + INTERVAL {column} MICROSECOND"),
        _ => format!(
            "datetime({column} / 1000000, 'unixepoch') || printf('.%06d', {column} % 1000000)"
        ),
    };
    format!("{value} AS {column}")
}

fn boolean(backend: DbBackend, column: &str) -> String {
    if backend == Postgres { format!("{column} <> 0 AS {column}") } else { column.into() }
}

/// From nanoseconds.
fn seconds(column: &str) -> String {
    format!("{column} / 1e9 AS {column}_seconds")
}
