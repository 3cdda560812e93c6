//! A queue's settings, and the elastic part of its pool.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Rate, Refusal, Time};

/// The queue that always exists.
pub const DEFAULT_QUEUE: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub settings: QueueSettings,
    /// What the configuration file said when it was last applied, to tell its edits from live changes.
    pub from_file: QueueSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum WhenFull {
    Reject,
    Wait,
}

/// Lets code treat the settings one by one, under their names in the API.
pub struct QueueField {
    pub name: &'static str,
    pub differs: fn(&QueueSettings, &QueueSettings) -> bool,
    /// Copies it from the second to the first.
    pub copy: fn(&mut QueueSettings, &QueueSettings),
}

macro_rules! settings {
    ($($field:ident: $type:ty),* $(,)?) => {
        /// A limit that is unset does not apply.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct QueueSettings {
            $(#[serde(default)] pub $field: Option<$type>),*
        }

        impl QueueSettings {
            pub const FIELDS: &[QueueField] = &[$(QueueField {
                name: stringify!($field),
                differs: |a, b| a.$field != b.$field,
                copy: |to, from| to.$field = from.$field,
            }),*];
        }
    };
}

settings! {
    paused: bool,
    concurrency: u32,
    max_concurrency: u32,
    keep_alive: Duration,
    capacity: u64,
    when_full: WhenFull,
    rate: Rate,
    key_concurrency: u32,
    key_rate: Rate,
    retention: Duration,
    key_capacity: u64,
}

impl QueueSettings {
    /// The fields in which the two differ.
    pub fn differences(&self, other: &QueueSettings) -> Vec<&'static QueueField> {
        Self::FIELDS.iter().filter(|field| (field.differs)(self, other)).collect()
    }

    /// These settings with some fields taken from `source`, if they make sense together.
    pub fn merged(
        &self,
        source: &QueueSettings,
        fields: &[&QueueField],
    ) -> Result<QueueSettings, Refusal> {
        let mut merged = self.clone();
        for field in fields {
            (field.copy)(&mut merged, source);
        }
        match (merged.concurrency, merged.max_concurrency, merged.capacity) {
            (None, Some(_), _) | (_, Some(_), None) => {
                Err(Refusal::invalid("max_concurrency", "needs concurrency and capacity"))
            }
            (None, _, Some(_)) => Err(Refusal::invalid("capacity", "needs concurrency")),
            (Some(base), Some(max), _) if max < base => Err(Refusal::invalid(
                "max_concurrency",
                format!("is below concurrency, which is {base}"),
            )),
            _ => Ok(merged),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    /// How many queued and running tasks make it full.
    pub fn room(&self) -> Option<u64> {
        Some(self.capacity? + u64::from(self.max_concurrency.or(self.concurrency)?))
    }

    pub fn keep_alive(&self) -> Duration {
        self.keep_alive.unwrap_or(Duration::from_secs(60))
    }
}

/// The slots that were added to a queue and are now unused: pool sizes, falling, each with the time
/// until which it is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pool(Vec<(u32, Time)>);

impl Pool {
    /// Notes that `size` slots were in use until just now.
    pub fn keep(&mut self, size: u32, until: Time, now: Time) {
        self.0.retain(|&(kept, end)| kept > size && end > now);
        if self.0.last().is_none_or(|&(_, end)| end < until) {
            self.0.push((size, until));
        }
    }

    pub fn size(&self, now: Time) -> u32 {
        self.0.iter().find(|&&(_, end)| end > now).map_or(0, |&(size, _)| size)
    }
}
