//! Reads and writes whole tasks and their payloads.

use foldhash::HashMap;
use sea_orm::{QueryResult, Value};

use super::{Db, Result, bytes, integer};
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

    /// Stores what a commit did to tasks.
    pub async fn save(&self, changes: &[Change]) -> Result<()> {
        let those = |wanted: fn(&Change) -> bool| -> Vec<&Task> {
            changes.iter().filter(|change| wanted(change)).map(|change| &*change.task).collect()
        };
        // First, since a new task may have taken a removed one's id.
        self.delete(&those(|change| change.removed)).await?;
        self.insert(&those(|change| change.before.is_none())).await?;
        let updated = those(|change| change.before.is_some() && !change.removed);
        self.execute_all(self.dialect().update_tasks(updated.into_iter().map(changing_columns)))
            .await
    }

    async fn insert(&self, tasks: &[&Task]) -> Result<()> {
        let rows = tasks.iter().map(|task| {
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
        });
        let into = "taskyard_task (seq, id, queue, kind, state, wake_time, end_time, definition, status, result)";
        self.execute_all(self.dialect().insert(into, "", rows)).await?;
        self.execute_all(self.dialect().insert("taskyard_tag (tag, seq)", "", tag_rows(tasks)))
            .await
    }

    async fn delete(&self, tasks: &[&Task]) -> Result<()> {
        let from = |table: &str, wanted: fn(&Task) -> bool| {
            let seqs = tasks.iter().filter(|task| wanted(task)).map(|task| task.seq.0);
            self.dialect().among(&format!("DELETE FROM taskyard_{table} WHERE seq"), seqs)
        };
        self.execute_all(from("task", |_| true)).await?;
        self.execute_all(from("payload", |_| true)).await?;
        self.execute_all(from("log", Task::has_log)).await?;
        self.execute_all(self.dialect().delete_tags(tag_rows(tasks))).await
    }

    /// Stores the payloads of tasks that have none stored.
    pub async fn add_payloads(&self, payloads: &[(Seq, &Payload)]) -> Result<()> {
        let given = payloads.iter().filter(|(_, payload)| !payload.is_unset());
        let rows = given.map(|(seq, payload)| [seq.0.into(), codec::encode(payload).into()]);
        self.execute_all(self.dialect().insert("taskyard_payload (seq, payload)", "", rows)).await
    }

    pub async fn delete_payload(&self, task: Seq) -> Result<()> {
        self.execute_all(self.dialect().among("DELETE FROM taskyard_payload WHERE seq", [task.0]))
            .await
    }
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

fn tag_rows(tasks: &[&Task]) -> Vec<[Value; 2]> {
    let mut rows: Vec<_> = tasks
        .iter()
        .flat_map(|task| Tag::all(&task.definition).map(|tag| (tag, task.seq)))
        .collect();
    rows.sort_unstable();
    rows.dedup();
    rows.into_iter().map(|(tag, seq)| [tag.0.into(), seq.0.into()]).collect()
}
