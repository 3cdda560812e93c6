//! Reads and writes whole tasks and their payloads.

use foldhash::HashMap;
use sea_orm::{QueryResult, Value};

use super::{
    Db, Result, bytes,
    dialect::Dialect,
    integer,
    sql::{Sql, Statements},
};
use crate::model::{Change, Payload, Seq, Tag, Task, Time, codec};

/// Whether to read tasks' results too. They may be large.
#[derive(Clone, Copy, PartialEq)]
pub enum Results {
    With,
    Without,
}

impl Results {
    fn select_where(self, column: &str) -> String {
        let result = if self == Results::With { ", result" } else { "" };
        format!("SELECT seq, definition, status{result} FROM taskyard_task WHERE {column}")
    }

    fn task(self, row: &QueryResult) -> Result<Task> {
        let result = if self == Results::With { bytes(row, 3)? } else { Vec::new() };
        let result = (!result.is_empty()).then(|| codec::decode(&result)).transpose()?;
        let (definition, status) =
            (codec::decode(&bytes(row, 1)?)?, codec::decode(&bytes(row, 2)?)?);
        Ok(Task::stored(Seq(integer(row, 0)?), definition, status, result))
    }
}

impl Db {
    /// Those of these tasks that exist, in any order.
    pub async fn tasks(&self, seqs: &[Seq], results: Results) -> Result<Vec<Task>> {
        let statements =
            self.dialect().among(&results.select_where("seq"), seqs.iter().map(|seq| seq.0));
        self.query_all(statements).await?.iter().map(|row| results.task(row)).collect()
    }

    /// Those of these tasks that exist, in any order.
    pub async fn tasks_named(&self, ids: &[&str], results: Results) -> Result<Vec<Task>> {
        // No task has such an id, and PostgreSQL would refuse one with a NUL.
        let possible = ids.iter().copied().filter(|id| id.len() <= 400 && !id.contains('\0'));
        let statements = self.dialect().among(&results.select_where("id"), possible);
        self.query_all(statements).await?.iter().map(|row| results.task(row)).collect()
    }

    /// The payloads of those of these tasks that have one.
    pub async fn payloads(&self, seqs: &[Seq]) -> Result<HashMap<Seq, Payload>> {
        let select = "SELECT seq, payload FROM taskyard_payload WHERE seq";
        let rows =
            self.query_all(self.dialect().among(select, seqs.iter().map(|seq| seq.0))).await?;
        rows.iter()
            .map(|row| Ok((Seq(integer(row, 0)?), codec::decode(&bytes(row, 1)?)?)))
            .collect()
    }

    /// Stores what a commit did to tasks, and the payloads of those that have none stored.
    pub async fn save(&self, changes: &[Change], payloads: &[(Seq, &Payload)]) -> Result<()> {
        self.execute_all(statements(self.dialect(), changes, payloads)).await
    }

    pub async fn delete_payload(&self, task: Seq) -> Result<()> {
        self.execute(Sql::new("DELETE FROM taskyard_payload WHERE seq = ?", [task.0.into()])).await
    }
}

fn statements<'a>(
    dialect: Dialect,
    changes: &'a [Change],
    payloads: &'a [(Seq, &Payload)],
) -> Statements<'a> {
    let those =
        |wanted: fn(&&Change) -> bool| changes.iter().filter(wanted).map(|change| &*change.task);
    let removed = those(|change| change.removed);
    let new = those(|change| change.before.is_none());
    let updated = those(|change| change.before.is_some() && !change.removed);

    let delete = |table: &str, wanted: fn(&&Task) -> bool| {
        let seqs = removed.clone().filter(wanted).map(|task| task.seq.0);
        dialect.among(&format!("DELETE FROM taskyard_{table} WHERE seq"), seqs)
    };
    let payloads = payloads.iter().filter(|(_, payload)| !payload.is_unset());
    let payloads = payloads.map(|(seq, payload)| {
        [seq.0.into(), codec::encode_sized(payload, payload.bytes.len()).into()]
    });
    let task_table = "taskyard_task (seq, id, queue, kind, state, wake_time, end_time, definition, status, result)";
    // Deletes come first, since a new task may have taken a removed one's id.
    let all = [
        delete("task", |_| true),
        delete("payload", |_| true),
        delete("log", |task| task.has_log()),
        dialect.delete_tags(tag_rows(removed.clone())),
        dialect.insert(task_table, "", new.clone().map(all_columns)),
        dialect.insert("taskyard_payload (seq, payload)", "", payloads),
        dialect.insert("taskyard_tag (tag, seq)", "", tag_rows(new)),
        dialect.update_tasks(updated.map(changing_columns)),
    ];
    Box::new(all.into_iter().flatten())
}

fn all_columns(task: &Task) -> [Value; 10] {
    let [seq, state, wake_time, end_time, status, result] = changing_columns(task);
    let [id, queue, kind] =
        [task.id(), task.queue(), &task.spec().kind].map(|name| Value::from(&**name));
    [
        seq,
        id,
        queue,
        kind,
        state,
        wake_time,
        end_time,
        codec::encode(&task.definition).into(),
        status,
        result,
    ]
}

fn changing_columns(task: &Task) -> [Value; 6] {
    let time = |time: Option<Time>| time.unwrap_or_default().0.into();
    [
        task.seq.0.into(),
        (task.state() as i64).into(),
        time(task.wake_time()),
        time(task.ended()),
        codec::encode(task.status()).into(),
        task.result_in_hand().map(codec::encode).unwrap_or_default().into(),
    ]
}

fn tag_rows<'a>(tasks: impl Iterator<Item = &'a Task>) -> std::vec::IntoIter<[Value; 2]> {
    let mut rows: Vec<_> =
        tasks.flat_map(|task| Tag::all(&task.definition).map(|tag| (tag, task.seq))).collect();
    rows.sort_unstable();
    rows.dedup();
    rows.into_iter().map(|(tag, seq)| [tag.0.into(), seq.0.into()]).collect::<Vec<_>>().into_iter()
}
