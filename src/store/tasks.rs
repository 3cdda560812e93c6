//! Reads and writes whole tasks. Each has a row that never changes, and a small one that does.

use sea_orm::{QueryResult, Value};

use super::{
    Db, Result, bytes,
    dialect::Dialect,
    integer,
    sql::{Sql, Statements},
};
use crate::model::{Change, Payload, Seq, Shelf, Tag, Task, Time, codec};

/// Whether to read tasks' results too. They may be large.
#[derive(Clone, Copy, PartialEq)]
pub enum Results {
    With,
    Without,
}

impl Results {
    /// Every spec has its task. The join is outer only so that no planner starts from the other side.
    fn select_by(self, column: &str, last: &str) -> String {
        let result = if self == Results::With { "result" } else { "0" };
        format!(
            "SELECT s.seq, definition, status, {result}, {last} FROM taskyard_spec s \
             LEFT JOIN taskyard_task t ON t.seq = s.seq WHERE s.{column}"
        )
    }

    fn task(self, row: &QueryResult) -> Result<Task> {
        let result = if self == Results::With { payload(row, 3)? } else { None };
        let (definition, status) =
            (codec::decode(&bytes(row, 1)?)?, codec::decode(&bytes(row, 2)?)?);
        Ok(Task::stored(Seq(integer(row, 0)?), definition, status, result))
    }
}

fn payload(row: &QueryResult, column: usize) -> Result<Option<Payload>> {
    let bytes = bytes(row, column)?;
    Ok((!bytes.is_empty()).then(|| codec::decode(&bytes)).transpose()?)
}

fn payload_value(payload: Option<&Payload>) -> Value {
    payload
        .map(|payload| codec::encode_sized(payload, payload.bytes.len()))
        .unwrap_or_default()
        .into()
}

impl Db {
    async fn rows_of(&self, select: &str, seqs: &[Seq]) -> Result<Vec<QueryResult>> {
        self.query_all(self.dialect().among(select, seqs.iter().map(|seq| seq.0))).await
    }

    /// Those of these tasks that exist, in any order.
    pub async fn tasks(&self, seqs: &[Seq], results: Results) -> Result<Vec<Task>> {
        self.rows_of(&results.select_by("seq", "0"), seqs)
            .await?
            .iter()
            .map(|row| results.task(row))
            .collect()
    }

    /// Likewise, each with its payload.
    pub async fn with_payloads(
        &self,
        seqs: &[Seq],
        results: Results,
    ) -> Result<Vec<(Task, Payload)>> {
        let rows = self.rows_of(&results.select_by("seq", "payload"), seqs).await?;
        rows.iter()
            .map(|row| Ok((results.task(row)?, payload(row, 4)?.unwrap_or_default())))
            .collect()
    }

    /// Those of these tasks that exist, in any order.
    pub async fn tasks_named(&self, ids: &[&str], results: Results) -> Result<Vec<Task>> {
        // No task has such an id, and PostgreSQL would refuse one with a NUL.
        let possible = ids.iter().copied().filter(|id| id.len() <= 400 && !id.contains('\0'));
        let statements = self.dialect().among(&results.select_by("id", "0"), possible);
        self.query_all(statements).await?.iter().map(|row| results.task(row)).collect()
    }

    /// Stores what a commit did to tasks. `payload_of` gives a new task's payload.
    pub async fn save<'a>(
        &self,
        changes: &'a [Change],
        payload_of: &'a PayloadOf<'a>,
    ) -> Result<()> {
        self.execute_all(statements(self.dialect(), changes, payload_of)).await
    }

    pub async fn replace_payload(&self, task: Seq, payload: &Payload) -> Result<()> {
        let values = [payload_value(Some(payload)), task.0.into()];
        self.execute(Sql::new("UPDATE taskyard_spec SET payload = ? WHERE seq = ?", values)).await
    }
}

type PayloadOf<'a> = dyn Fn(Seq) -> Option<&'a Payload> + Sync + 'a;

fn statements<'a>(
    dialect: Dialect,
    changes: &'a [Change],
    payload_of: &'a PayloadOf<'a>,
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
    let specs = new.clone().map(|task| {
        let payload = payload_value(payload_of(task.seq).filter(|payload| !payload.is_unset()));
        [task.seq.0.into(), (&**task.id()).into(), codec::encode(&task.definition).into(), payload]
    });
    // Deletes come first, since a new task may have taken a removed one's id.
    let all = [
        delete("spec", |_| true),
        delete("task", |_| true),
        delete("log", |task| task.has_log()),
        dialect.delete_tags(tag_rows(removed.clone())),
        // The small rows go ahead, since nothing runs while the first statement is built.
        dialect.insert_tasks(task_rows(new.clone())),
        dialect.insert("taskyard_spec (seq, id, definition, payload)", "", specs),
        dialect.insert("taskyard_tag (tag, seq)", "", tag_rows(new)),
        dialect.update_tasks(task_rows(updated)),
    ];
    Box::new(all.into_iter().flatten())
}

fn task_rows<'a>(tasks: impl Iterator<Item = &'a Task>) -> impl Iterator<Item = [Value; 6]> {
    // Neighbours mostly share a queue and kind, which saves hashing them again.
    let mut last = None;
    tasks.map(move |task| {
        let names = (task.queue(), &task.spec().kind);
        last.take_if(|(known, _)| *known != names);
        let (_, shelf) =
            last.get_or_insert_with(|| (names, Shelf::new(names.0, names.1, task.state())));
        let time = |time: Option<Time>| time.unwrap_or_default().0.into();
        [
            task.seq.0.into(),
            shelf.with(task.state()).0.into(),
            time(task.wake_time()),
            time(task.at_rest_since()),
            codec::encode(task.status()).into(),
            payload_value(task.result_in_hand()),
        ]
    })
}

fn tag_rows<'a>(tasks: impl Iterator<Item = &'a Task>) -> std::vec::IntoIter<[Value; 2]> {
    let mut rows: Vec<_> =
        tasks.flat_map(|task| Tag::all(&task.definition).map(|tag| (tag, task.seq))).collect();
    rows.sort_unstable();
    rows.dedup();
    rows.into_iter().map(|(tag, seq)| [tag.0.into(), seq.0.into()]).collect::<Vec<_>>().into_iter()
}
