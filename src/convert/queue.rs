//! Queues and their settings.

use std::time::Duration;

use prost_types::FieldMask;

use super::{
    Result,
    task::counts,
    value::{duration, name, text},
};
use crate::{
    model::{
        Field, KeySettings, KeyView, Name, QueueSettings, QueueView, Rate, Refusal, Scope,
        Settings, WhenFull,
    },
    proto::{self, wire_duration},
};

const MAX_WEIGHT: u32 = 1_000_000;

pub fn queue_settings(settings: proto::QueueSettings) -> Result<QueueSettings> {
    let within = settings.within.filter(|within| !within.is_empty());
    within.iter().try_for_each(|within| name("within", within))?;
    let when_full = proto::WhenFull::try_from(settings.when_full);
    Ok(QueueSettings {
        paused: settings.paused,
        concurrency: limit("concurrency", settings.concurrency, 1)?,
        max_concurrency: limit("max_concurrency", settings.max_concurrency, 1)?,
        keep_alive: duration("keep_alive", settings.keep_alive)?,
        capacity: limit("capacity", settings.capacity, 0)?,
        when_full: match when_full
            .map_err(|_| Refusal::invalid("when_full", "is neither REJECT nor WAIT"))?
        {
            proto::WhenFull::Unspecified => None,
            proto::WhenFull::Reject => Some(WhenFull::Reject),
            proto::WhenFull::Wait => Some(WhenFull::Wait),
        },
        rate: settings.rate.map(rate).transpose().map_err(|refusal| refusal.within("rate"))?,
        key_concurrency: limit("key_concurrency", settings.key_concurrency, 1)?,
        key_rate: settings
            .key_rate
            .map(rate)
            .transpose()
            .map_err(|refusal| refusal.within("key_rate"))?,
        retention: positive("retention", settings.retention)?,
        key_capacity: limit("key_capacity", settings.key_capacity, 1)?,
        ordered: settings.ordered,
        within: within.map(Into::into),
    })
}

pub fn key_names(queue: &str, key: &str) -> Result<(Name, Name)> {
    name("queue", queue)?;
    text("key", key)?;
    if key.is_empty() {
        return Err(Refusal::invalid("key", "is required"));
    }
    Ok((queue.into(), key.into()))
}

pub fn key_settings(settings: proto::KeySettings) -> Result<KeySettings> {
    if settings.weight > Some(MAX_WEIGHT) {
        return Err(Refusal::invalid("weight", format!("is over the limit of {MAX_WEIGHT}")));
    }
    Ok(KeySettings {
        weight: limit("weight", settings.weight, 1)?,
        concurrency: limit("concurrency", settings.concurrency, 1)?,
        rate: settings.rate.map(rate).transpose().map_err(|refusal| refusal.within("rate"))?,
        capacity: limit("capacity", settings.capacity, 1)?,
        paused: settings.paused,
    })
}

fn limit<T: Into<u64> + Copy>(field: &str, value: Option<T>, least: u64) -> Result<Option<T>> {
    match value.map(Into::into) {
        Some(number) if number < least => {
            Err(Refusal::invalid(field, "is zero; to stop a queue or a key, pause it"))
        }
        Some(number) if number > i64::MAX as u64 => {
            Err(Refusal::invalid(field, "must be below 2^63"))
        }
        _ => Ok(value),
    }
}

fn rate(rate: proto::Rate) -> Result<Rate> {
    limit("limit", Some(rate.limit), 1)?;
    Ok(Rate { limit: rate.limit, per: positive("per", rate.per)?, burst: rate.burst })
}

fn positive(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    match duration(field, value)? {
        Some(Duration::ZERO) => Err(Refusal::invalid(field, "is zero")),
        value => Ok(value),
    }
}

/// The settings that a mask names or, if it names none, those that are set.
pub fn fields<S: Settings>(
    mask: Option<FieldMask>,
    settings: &S,
) -> Result<Vec<&'static Field<S>>> {
    let paths = mask.unwrap_or_default().paths;
    if paths.is_empty() {
        return Ok(settings.differences(&S::default()));
    }
    let field = |path: &String| {
        let field = S::FIELDS.iter().find(|field| field.name == path);
        field.ok_or_else(|| Refusal::invalid("update_mask", format!("{path:?} is not a setting")))
    };
    paths.iter().map(field).collect()
}

fn rate_reply(rate: Rate) -> proto::Rate {
    proto::Rate { limit: rate.limit, per: rate.per.map(wire_duration), burst: rate.burst }
}

pub fn key(KeyView { key, settings, queued, running }: KeyView) -> proto::Key {
    let KeySettings { weight, concurrency, rate, capacity, paused } = settings;
    let rate = rate.map(rate_reply);
    proto::Key {
        key: key.to_string(),
        settings: Some(proto::KeySettings { weight, concurrency, rate, capacity, paused }),
        counts: Some(proto::Counts { queued, running, ..Default::default() }),
    }
}

pub fn queue(view: QueueView, scope: &Scope) -> proto::Queue {
    let when_full = match view.settings.when_full {
        None => proto::WhenFull::Unspecified,
        Some(WhenFull::Reject) => proto::WhenFull::Reject,
        Some(WhenFull::Wait) => proto::WhenFull::Wait,
    };
    let settings = view.settings;
    proto::Queue {
        name: view.name.to_string(),
        settings: Some(proto::QueueSettings {
            paused: settings.paused,
            concurrency: settings.concurrency,
            max_concurrency: settings.max_concurrency,
            keep_alive: settings.keep_alive.map(wire_duration),
            capacity: settings.capacity,
            when_full: when_full.into(),
            rate: settings.rate.map(rate_reply),
            key_concurrency: settings.key_concurrency,
            key_rate: settings.key_rate.map(rate_reply),
            retention: settings.retention.map(wire_duration),
            key_capacity: settings.key_capacity,
            ordered: settings.ordered,
            within: settings.within.filter(|it| scope.has_queue(it)).map(|it| it.to_string()),
        }),
        counts: Some(counts(&view.counts)),
        finished: Some(counts(&view.finished)),
        current_concurrency: view.current_concurrency,
        oldest_queued_age: view.oldest_queued_age.map(wire_duration),
    }
}
