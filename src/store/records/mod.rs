//! Between the model and the tagged records that the tables keep.

mod settings;
mod spec;
mod status;

#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("taskyard.store.v2");
}

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use generated::*;
use prost::Message;

use crate::model::Time;

/// A part of the model that is kept as a record.
pub trait Recorded: Sized {
    type Record: Message + Default;

    fn record(&self) -> Self::Record;

    /// Gives nothing for a record that no version would have written.
    fn from_record(record: Self::Record) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        self.record().encode_to_vec()
    }

    fn decode(bytes: Vec<u8>) -> Option<Self> {
        Self::from_record(Message::decode(bytes::Bytes::from(bytes)).ok()?)
    }
}

/// For a field that may be absent. The outer option says whether it is sound.
fn optional<T: Recorded>(record: Option<T::Record>) -> Option<Option<T>> {
    record.map_or(Some(None), |record| T::from_record(record).map(Some))
}

/// For a field that is left out when it has its default value.
fn unless_default<T: Recorded + Default + PartialEq>(value: &T) -> Option<T::Record> {
    (*value != T::default()).then(|| value.record())
}

fn or_default<T: Recorded + Default>(record: Option<T::Record>) -> Option<T> {
    optional(record).map(Option::unwrap_or_default)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

/// Records a type as one of protobuf's wrappers for a plain value.
macro_rules! plain {
    ($type:ty, $record:ty, $to:expr, $from:expr) => {
        impl Recorded for $type {
            type Record = $record;

            fn record(&self) -> $record {
                $to(self)
            }

            fn from_record(record: $record) -> Option<Self> {
                Some($from(record))
            }
        }
    };
}

plain!((), (), |_| (), |()| ());
plain!(String, String, String::clone, |text| text);
plain!(Time, i64, |time: &Time| time.0, Time);
plain!(Duration, u64, |duration: &Duration| nanos(*duration), Duration::from_nanos);
plain!(
    BTreeSet<String>,
    Queues,
    |names: &BTreeSet<String>| Queues { names: names.iter().cloned().collect() },
    |queues: Queues| queues.names.into_iter().collect()
);

impl<T: Recorded> Recorded for Arc<T> {
    type Record = T::Record;

    fn record(&self) -> T::Record {
        T::record(self)
    }

    fn from_record(record: T::Record) -> Option<Self> {
        T::from_record(record).map(Arc::new)
    }
}

impl<T: Recorded> Recorded for Box<T> {
    type Record = T::Record;

    fn record(&self) -> T::Record {
        T::record(self)
    }

    fn from_record(record: T::Record) -> Option<Self> {
        T::from_record(record).map(Box::new)
    }
}
