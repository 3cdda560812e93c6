//! Between the leader's metadata and its rows.
//!
//! Queues and schedules have tables of their own, for people to read. The rest are entries of
//! `taskyard_metadata`, each named by its table's number and its key.

use std::time::Duration;

use prost::Message;
use sea_orm::{
    ColumnTrait, DbErr, EntityTrait, JoinType, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    RelationTrait,
};

use super::{
    db::{Db, Result},
    entities::{commit, firing, metadata, queue, schedule, task_spec, task_status},
    records::{self, Edit, Recorded},
    write::Rows,
};
use crate::model::{
    AttemptKey, Firings, Follow, IndexKey, Metadata, Name, Queue, QueueSettings, Rate, Schedule,
    Seq, Table, WhenFull, WorkerId,
};

const COUNTS: u32 = 2;

/// The metadata's tables, each with its number in the store, which never changes.
fn tables(metadata: &mut Metadata) -> [(u32, &mut dyn Entries); 13] {
    [
        (1, &mut metadata.keys),
        (COUNTS, &mut metadata.counts),
        (3, &mut metadata.departed),
        (4, &mut metadata.rates),
        (5, &mut metadata.holds),
        (6, &mut metadata.pools),
        (7, &mut metadata.workers),
        (8, &mut metadata.cascades),
        (9, &mut metadata.garbage),
        (10, &mut metadata.constants),
        (11, &mut metadata.receipts),
        (12, &mut metadata.retention),
        (13, &mut metadata.kinds),
    ]
}

/// What a commit changed of the metadata.
#[derive(Default)]
pub struct Edits {
    pub(super) entries: Vec<Edit>,
    /// For the tables of their own.
    pub(super) rows: Vec<Rows>,
}

impl Edits {
    pub fn take(metadata: &mut Metadata) -> Edits {
        let mut edits = Edits::default();
        for (number, table) in tables(metadata) {
            table.take_edits(number, &mut edits.entries);
        }
        edits.add(&mut metadata.queues, queue::Column::Name, queue_row);
        edits.add(&mut metadata.schedules, schedule::Column::Name, |name, it| schedule::Model {
            name,
            cron: it.cron.chars().map(|c| if c.is_ascii() { c } else { ' ' }).collect(),
            time_zone: if it.time_zone.is_empty() { "UTC".into() } else { it.time_zone.clone() },
            paused: it.is_paused().into(),
            record: it.encode(),
        });
        edits.add(&mut metadata.firings, firing::Column::Name, |name, it| firing::Model {
            name,
            next_time: it.next.map(|time| time.0),
            record: it.encode(),
        });
        edits
    }

    fn add<V, M: super::write::Row>(
        &mut self,
        table: &mut Table<Name, V>,
        name: impl ColumnTrait,
        row: impl Fn(String, &V) -> M,
    ) {
        let (mut kept, mut removed) = (Vec::new(), Vec::new());
        for (name, value) in table.take_edits() {
            match value {
                Some(value) => kept.push(row(name.to_string(), value)),
                None => removed.push([name.to_string()]),
            }
        }
        self.rows.extend((!kept.is_empty()).then(|| Rows::upsert(kept)));
        self.rows.extend((!removed.is_empty()).then(|| Rows::delete(&[name], removed)));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.rows.is_empty()
    }
}

fn queue_row(name: String, queue: &Queue) -> queue::Model {
    let it = &queue.configured.settings;
    let nanos = |duration: Duration| duration.as_nanos() as i64;
    let parts = |rate: Option<Rate>| {
        let per = |rate: Rate| nanos(rate.per.unwrap_or(Duration::from_secs(1)));
        (rate.map(|it| it.limit.into()), rate.map(per), rate.map(|it| it.burst.max(1).into()))
    };
    let ((rate_limit, rate_per, rate_burst), (key_rate_limit, key_rate_per, key_rate_burst)) =
        (parts(it.rate), parts(it.key_rate));
    queue::Model {
        name,
        paused: it.is_paused().into(),
        concurrency: it.concurrency.map(Into::into),
        max_concurrency: it.max_concurrency.map(Into::into),
        keep_alive: it.keep_alive.map(nanos),
        capacity: it.capacity.map(|it| it as i64),
        when_full: it
            .when_full
            .map(|it| if it == WhenFull::Wait { "wait" } else { "reject" }.into()),
        rate_limit,
        rate_per,
        rate_burst,
        key_concurrency: it.key_concurrency.map(Into::into),
        key_rate_limit,
        key_rate_per,
        key_rate_burst,
        key_capacity: it.key_capacity.map(|it| it as i64),
        retention: it.retention.map(nanos),
        ordered: it.is_ordered().into(),
        within_queue: it.within.as_deref().map(Into::into),
        record: queue.encode(),
    }
}

impl Db {
    /// In pages, since there may be one for each of millions of keys, and a query has a time limit.
    async fn metadata_entries(&self) -> std::result::Result<Vec<metadata::Model>, DbErr> {
        const PAGE: usize = 50_000;
        let (mut entries, name): (Vec<metadata::Model>, _) = (Vec::new(), metadata::Column::Name);
        loop {
            let after = entries.last().map(|last| name.gt(last.name.clone()));
            let select =
                metadata::Entity::find().apply_if(after, QueryFilter::filter).order_by_asc(name);
            let page = select.limit(PAGE as u64).all(self).await?;
            let is_last = page.len() < PAGE;
            entries.extend(page);
            if is_last {
                return Ok(entries);
            }
        }
    }

    /// All the metadata, and the edits of the commits after `compacted`, which only those commits have.
    /// What is damaged is named in the log, and left out or made safe.
    pub async fn metadata(&self, compacted: i64) -> Result<(Metadata, Vec<Edit>)> {
        let logged = (commit::Entity::find().select_only().column(commit::Column::Edits))
            .filter(commit::Column::Number.gt(compacted))
            .filter(commit::Column::Edits.is_not_null())
            .order_by_asc(commit::Column::Number);
        let (entries, logged, queues, schedules, firings) = futures::try_join!(
            self.metadata_entries(),
            logged.into_tuple::<Vec<u8>>().all(self),
            queue::Entity::find().all(self),
            schedule::Entity::find().all(self),
            firing::Entity::find().all(self),
        )?;
        let (mut all, mut has_counts, mut edits) = (Metadata::default(), true, Vec::new());
        for bytes in logged {
            match records::Edits::decode(&bytes[..]) {
                Ok(logged) => edits.extend(logged.edits),
                Err(_) => has_counts = false,
            }
        }
        let entries = entries
            .into_iter()
            .map(|it| Edit { name: it.name.into(), record: Some(it.record.into()) });
        for Edit { name, record } in entries.chain(edits.iter().cloned()) {
            let name = records::Name::decode(name).unwrap_or_default();
            // An entry of a table that only a later format knows is skipped.
            let table = tables(&mut all).into_iter().find(|(number, _)| *number == name.table);
            if table
                .is_some_and(|(_, table)| table.restore(&name, record.map(Into::into)).is_none())
            {
                tracing::error!(?name, "an entry of taskyard_metadata is damaged, and is left out");
                has_counts &= name.table != COUNTS;
            }
        }
        for row in queues {
            match Queue::decode(row.record) {
                Some(queue) => all.queues.restore(row.name.into(), queue),
                None => {
                    tracing::error!(queue = row.name, "its settings are damaged, so it is paused");
                    // A damaged queue is paused and keeps its retention, so that no task breaks a
                    // limit or is pruned early.
                    let retention = row.retention.map(|nanos| Duration::from_nanos(nanos as u64));
                    all.queues.open(row.name.into()).configured.settings =
                        QueueSettings { paused: Some(true), retention, ..QueueSettings::default() };
                }
            }
        }
        for row in schedules {
            match Schedule::decode(row.record) {
                Some(schedule) => all.schedules.restore(row.name.into(), schedule.into()),
                None => tracing::error!(schedule = row.name, "it is damaged, and does not fire"),
            }
        }
        for row in firings {
            let next = row.next_time.map(crate::model::Time);
            let firings =
                Firings::decode(row.record).unwrap_or(Firings { next, ..Firings::default() });
            all.firings.restore(row.name.into(), firings);
        }
        if !has_counts {
            self.recount(&mut all).await?;
        }
        Ok((all, edits))
    }

    pub async fn recount(&self, metadata: &mut Metadata) -> Result<()> {
        let groups = [task_spec::Column::Queue, task_spec::Column::Kind];
        let counted = (task_spec::Entity::find().select_only().columns(groups))
            .join(JoinType::InnerJoin, task_spec::Relation::Status.def())
            .column(task_status::Column::IndexKey)
            .column_as(task_spec::Column::Seq.count(), "tasks")
            .group_by(groups[0])
            .group_by(groups[1])
            .group_by(task_status::Column::IndexKey);
        // It reads every task, which may take longer than any other query may.
        let rows: Vec<(String, String, i64, i64)> =
            counted.into_tuple().all(&self.pool.connection()).await?;
        for names in metadata.counts.keys().cloned().collect::<Vec<_>>() {
            metadata.counts.remove(&names);
        }
        for (queue, kind, key, count) in rows {
            let Some(state) = IndexKey(key).state() else { continue };
            metadata.counts.open((queue.into(), kind.into())).0[state as usize - 1] = count as u64;
        }
        Ok(())
    }
}

/// A table of any kind, as the store sees it.
trait Entries {
    fn take_edits(&mut self, table: u32, edits: &mut Vec<Edit>);
    fn restore(&mut self, name: &records::Name, record: Option<Vec<u8>>) -> Option<()>;
}

impl<K: Key, V: Recorded> Entries for Table<K, V> {
    fn take_edits(&mut self, table: u32, edits: &mut Vec<Edit>) {
        edits.extend(Table::take_edits(self).map(|(key, value)| {
            let (texts, numbers) = key.parts();
            let name = records::Name { table, texts, numbers }.encode_to_vec().into();
            Edit { name, record: value.map(|value| value.encode().into()) }
        }));
    }

    fn restore(&mut self, name: &records::Name, record: Option<Vec<u8>>) -> Option<()> {
        let key = K::from_parts(&name.texts, &name.numbers)?;
        match record {
            Some(record) => Table::restore(self, key, V::decode(record)?),
            None => self.forget(&key),
        }
        Some(())
    }
}

trait Key: Ord + Clone {
    fn parts(&self) -> (Vec<String>, Vec<u64>);
    fn from_parts(texts: &[String], numbers: &[u64]) -> Option<Self>;
}

/// Gives a key's texts and numbers, and then the key that those make.
macro_rules! key {
    ($type:ty, $key:pat => [$($text:ident),*], [$($number:ident = $value:expr),*] => $read:expr) => {
        impl Key for $type {
            fn parts(&self) -> (Vec<String>, Vec<u64>) {
                let $key = self;
                (vec![$($text.to_string()),*], vec![$($value as u64),*])
            }

            fn from_parts(texts: &[String], numbers: &[u64]) -> Option<Self> {
                let ([$($text),*], &[$($number),*]) = (texts, numbers) else { return None };
                $(let $text = Name::from($text.as_str());)*
                Some($read)
            }
        }
    };
}

key!((), () => [], [] => ());
key!(Name, name => [name], [] => name);
key!((Name, Name), (a, b) => [a, b], [] => (a, b));
key!((Name, Name, Name), (a, b, c) => [a, b, c], [] => (a, b, c));
key!(WorkerId, id => [], [id = id.0] => WorkerId(id));
key!(AttemptKey, it => [], [task = it.task.0, number = it.number] => {
    AttemptKey { task: Seq(task as i64), number: number as u32 }
});
key!((Seq, Follow), (seq, follow) => [], [seq = seq.0, follow = *follow] => {
    (Seq(seq as i64), *[Follow::Dependents, Follow::Children, Follow::Followers].get(follow as usize)?)
});
