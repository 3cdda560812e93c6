//! The periods of the history, a row to a slot.

use std::time::Duration;

use prost::Message;
use sea_orm::{EntityTrait, QueryFilter};

use super::{
    db::{Db, Result},
    entities::history,
    metadata::Edits,
    records,
    write::Rows,
};
use crate::model::{
    Counts, Time,
    history::{Activity, Period, Timing},
};

fn timing_record(timing: Timing) -> Option<records::Timing> {
    let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u64::MAX);
    let Timing { count, total, longest } = timing;
    (count > 0).then(|| records::Timing { count, total: micros(total), longest: micros(longest) })
}

fn timing(record: Option<records::Timing>) -> Timing {
    let records::Timing { count, total, longest } = record.unwrap_or_default();
    Timing { count, total: Duration::from_micros(total), longest: Duration::from_micros(longest) }
}

fn row((slot, period): (i64, &Period)) -> history::Model {
    let activity = period.activity.iter().map(|((queue, kind), it)| {
        let Counts([.., succeeded, failed, cancelled]) = it.finished;
        let (queue, kind) = (queue.to_string(), kind.to_string());
        let (waits, runs) = (timing_record(it.waits), timing_record(it.runs));
        records::Activity { queue, kind, succeeded, failed, cancelled, waits, runs }
    });
    let record = records::Period { activity: activity.collect() }.encode_to_vec();
    history::Model { slot, start_time: period.start.0, record }
}

/// A damaged row is a period in which nothing is known to have happened.
fn period(row: history::Model) -> Period {
    let record = records::Period::decode(&row.record[..]).unwrap_or_default();
    let activity = record.activity.into_iter().map(|it| {
        let finished = Counts([0, 0, 0, it.succeeded, it.failed, it.cancelled]);
        let activity = Activity { finished, waits: timing(it.waits), runs: timing(it.runs) };
        ((it.queue.into(), it.kind.into()), activity)
    });
    Period { start: Time(row.start_time), activity: activity.collect() }
}

impl Edits {
    /// Replaces what is in these slots.
    pub fn add_periods<'a>(&mut self, periods: impl Iterator<Item = (i64, &'a Period)>) {
        self.rows.push(Rows::upsert(periods.map(row)));
    }
}

impl Db {
    /// The periods in these slots. An empty slot is left out.
    pub async fn periods(&self, slots: &[i64]) -> Result<Vec<(i64, Period)>> {
        let among = self.among(history::Column::Slot, slots.iter().copied());
        let rows = history::Entity::find().filter(among).all(self).await?;
        Ok(rows.into_iter().map(|row| (row.slot, period(row))).collect())
    }
}
