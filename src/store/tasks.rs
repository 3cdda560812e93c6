//! Reads whole tasks.

use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, JoinType, QueryFilter, QueryOrder, QueryResult,
    QuerySelect, QueryTrait, RelationTrait, Select,
};

use super::{
    db::{Db, LIST_VALUES, Result},
    entities::{alias, task_spec, task_status},
    records::Recorded,
    rows,
};
use crate::model::{
    Alias, Payload, Seq, State, Task,
    lifecycle::{Damage, Status},
};

/// Which of a task's large parts to read.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Brief,
    Payload,
    Result,
    Full,
}

/// A task as read. One that is damaged has a stand-in.
pub struct Stored {
    pub task: Task,
    pub payload: Option<Payload>,
    pub damage: Option<Damage>,
}

impl Detail {
    fn has_payload(self) -> bool {
        matches!(self, Detail::Payload | Detail::Full)
    }

    fn has_result(self) -> bool {
        matches!(self, Detail::Result | Detail::Full)
    }

    /// Every spec has its status. The join is outer only so that no planner starts from the other side.
    fn select(self) -> Select<task_spec::Entity> {
        use task_spec::Column::*;
        let mut select = task_spec::Entity::find()
            .join(JoinType::LeftJoin, task_spec::Relation::Status.def())
            .select_only()
            .columns([Seq, Id, Kind, Queue, Record])
            .column_as(task_status::Column::Record, "status");
        if self.has_payload() {
            select = select.columns([Payload, PayloadRecord]);
        }
        if self.has_result() {
            select =
                select.columns([task_status::Column::Result, task_status::Column::ResultRecord]);
        }
        select
    }

    /// Gives nothing for a damaged row.
    fn read(self, row: &QueryResult) -> Option<Stored> {
        let text = |index| row.try_get_by_index::<String>(index).ok();
        let bytes = |index| row.try_get_by_index::<Vec<u8>>(index).ok();
        let body =
            |at| rows::join(row.try_get_by_index(at).ok()?, row.try_get_by_index(at + 1).ok()?);
        let definition = rows::definition([text(1)?, text(2)?, text(3)?], bytes(4)?)?;
        let status = Status::decode(bytes(5)?)?;
        let payload = if self.has_payload() { Some(body(6)?) } else { None };
        let result = if self.has_result() {
            Some(body(6 + 2 * usize::from(self.has_payload()))?)
        } else {
            None
        };
        let task = Task::stored(Seq(row.try_get_by_index(0).ok()?), definition, status, result);
        let task = if task.state() == State::Succeeded { task } else { task.into_brief() };
        Some(Stored { task, payload, damage: None })
    }
}

/// Whether any task could have this id. PostgreSQL would refuse some others, and MySQL ignore spaces.
fn is_possible(id: &&str) -> bool {
    id.len() <= 400 && id.bytes().all(|byte| byte.is_ascii_graphic())
}

impl Db {
    async fn read(&self, select: Select<task_spec::Entity>, detail: Detail) -> Result<Vec<Stored>> {
        let (mut tasks, mut damaged) = (Vec::new(), Vec::new());
        for row in self.query_all(&select.into_query()).await? {
            match detail.read(&row) {
                Some(stored) => tasks.push(stored),
                None => damaged.push(row.try_get_by_index::<i64>(0)?),
            }
        }
        for seqs in damaged.chunks(16) {
            let specs =
                task_spec::Entity::find().filter(task_spec::Column::Seq.is_in(seqs.to_vec()));
            for spec in specs.all(self).await? {
                let Some(status) = task_status::Entity::find_by_id(spec.seq).one(self).await?
                else {
                    continue;
                };
                tracing::error!(task = spec.id, "a stored record of this task is damaged");
                let payload = rows::join(spec.payload.clone(), spec.payload_record.clone());
                let payload = detail.has_payload().then(|| payload.unwrap_or_default());
                let (task, damage) = rows::stand_in(spec, status);
                tasks.push(Stored { task, payload, damage: Some(damage) });
            }
        }
        Ok(tasks)
    }

    /// Those of these tasks that exist, in any order.
    pub async fn tasks(&self, seqs: &[Seq], detail: Detail) -> Result<Vec<Stored>> {
        let mut tasks = Vec::new();
        for seqs in seqs.chunks(LIST_VALUES) {
            let among = self.among(task_spec::Column::Seq, seqs.iter().map(|seq| seq.0));
            tasks.append(&mut self.read(detail.select().filter(among), detail).await?);
        }
        Ok(tasks)
    }

    /// Those of the tasks with these ids that exist, in any order.
    pub async fn tasks_named(&self, ids: &[&str], detail: Detail) -> Result<Vec<Stored>> {
        let (ids, mut tasks): (Vec<&str>, _) =
            (ids.iter().copied().filter(is_possible).collect(), Vec::new());
        for ids in ids.chunks(LIST_VALUES) {
            let among = self.among(task_spec::Column::Id, ids.iter().map(|id| String::from(*id)));
            tasks.append(&mut self.read(detail.select().filter(among), detail).await?);
        }
        Ok(tasks)
    }

    /// Those of these ids that are aliases.
    pub async fn aliases(&self, ids: &[&str]) -> Result<Vec<Alias>> {
        let (ids, mut aliases): (Vec<&str>, Vec<_>) =
            (ids.iter().copied().filter(is_possible).collect(), Vec::new());
        for ids in ids.chunks(LIST_VALUES) {
            let among = self.among(alias::Column::Id, ids.iter().map(|id| String::from(*id)));
            aliases.extend(alias::Entity::find().filter(among).all(self).await?.into_iter().map(
                |row| Alias {
                    id: row.id.into(),
                    task: Seq(row.seq),
                    fingerprint: row.fingerprint as u64,
                },
            ));
        }
        Ok(aliases)
    }

    /// The task that has this id or alias.
    pub async fn task_named(&self, id: &str, detail: Detail) -> Result<Option<Stored>> {
        if let Some(stored) = self.tasks_named(&[id], detail).await?.pop() {
            return Ok(Some(stored));
        }
        let seqs: Vec<Seq> = self.aliases(&[id]).await?.iter().map(|alias| alias.task).collect();
        Ok(self.tasks(&seqs, detail).await?.pop())
    }

    /// The `count` tasks that were submitted just before this one, and as many just after it.
    pub(super) async fn neighbours(&self, seq: Seq, count: u64) -> Result<Vec<Stored>> {
        let (select, column) = (Detail::Brief.select().limit(count), task_spec::Column::Seq);
        let before = select.clone().filter(column.lt(seq.0)).order_by_desc(column);
        let after = select.filter(column.gt(seq.0)).order_by_asc(column);
        let (before, after) =
            futures::try_join!(self.read(before, Detail::Brief), self.read(after, Detail::Brief))?;
        Ok(before.into_iter().chain(after).collect())
    }
}
