//! The settings of a queue and of its keys, and the elastic part of its pool.

use std::time::Duration;

use super::{Name, Rate, Refusal, Time};

/// The queue that always exists.
pub const DEFAULT_QUEUE: &str = "default";

/// The settings of a queue or key, as stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configured<S> {
    pub settings: S,
    /// What the configuration file said when it was last applied, to tell its edits from live changes.
    pub from_file: S,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub configured: Configured<QueueSettings>,
    /// When its rate or that of any of its keys last changed, on the steady clock.
    pub rates_changed: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenFull {
    Reject,
    Wait,
}

/// One setting, under its name in the API.
pub struct Field<S> {
    pub name: &'static str,
    differs: fn(&S, &S) -> bool,
    /// Copies it from the second to the first.
    copy: fn(&mut S, &S),
}

/// Settings that can be changed one by one.
pub trait Settings: Clone + Default + 'static {
    const FIELDS: &'static [Field<Self>];

    /// The fields in which the two differ.
    fn differences(&self, other: &Self) -> Vec<&'static Field<Self>> {
        Self::FIELDS.iter().filter(|field| (field.differs)(self, other)).collect()
    }

    /// These settings with some fields taken from `source`.
    fn merged(&self, source: &Self, fields: &[&Field<Self>]) -> Self {
        let mut merged = self.clone();
        fields.iter().for_each(|field| (field.copy)(&mut merged, source));
        merged
    }
}

impl<S: Settings> Configured<S> {
    /// Takes the values of a file that are new, or were edited since it was last applied.
    pub fn with_file(&self, file: S) -> Configured<S> {
        let settings = self.settings.merged(&file, &file.differences(&self.from_file));
        Configured { settings, from_file: file }
    }
}

macro_rules! settings {
    ($name:ident { $($field:ident: $type:ty),* $(,)? }) => {
        /// A limit that is unset does not apply.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $(pub $field: Option<$type>),*
        }

        impl Settings for $name {
            const FIELDS: &[Field<$name>] = &[$(Field {
                name: stringify!($field),
                differs: |a, b| a.$field != b.$field,
                copy: |to, from| to.$field.clone_from(&from.$field),
            }),*];
        }
    };
}

settings!(QueueSettings {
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
    ordered: bool,
    within: Name,
});

settings!(KeySettings { weight: u32, concurrency: u32, rate: Rate, capacity: u64, paused: bool });

impl QueueSettings {
    /// Refuses settings that make no sense together.
    pub fn check(&self) -> Result<(), Refusal> {
        match (self.concurrency, self.max_concurrency, self.capacity) {
            (None, Some(_), _) | (_, Some(_), None) => {
                Err(Refusal::invalid("max_concurrency", "needs concurrency and capacity"))
            }
            (None, _, Some(_)) => Err(Refusal::invalid("capacity", "needs concurrency")),
            (Some(base), Some(max), _) if max < base => Err(Refusal::invalid(
                "max_concurrency",
                format!("is below concurrency, which is {base}"),
            )),
            _ => Ok(()),
        }
    }

    pub fn is_ordered(&self) -> bool {
        self.ordered == Some(true)
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    /// How many queued and running tasks make it full.
    pub fn full_at(&self) -> Option<u64> {
        Some(self.capacity? + u64::from(self.max_concurrency.or(self.concurrency)?))
    }

    pub fn keep_alive(&self) -> Duration {
        self.keep_alive.unwrap_or(Duration::from_secs(60))
    }
}

/// Keeps an elastic queue's concurrency raised for `keep_alive` after its load has fallen. It lists
/// sizes, largest first, each with the time until which it is kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool(pub Vec<(u32, Time)>);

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
