//! What release 0.1.0 stored, and what each record is today.
//!
//! They are MessagePack, with a struct's fields in order and unnamed, and an enum's variants by name.
//! So no field here may be added or moved, and no variant renamed.

mod ledger;
mod spec;
mod status;

use std::collections::{BTreeMap, BTreeSet};

pub use ledger::{Converted, Entry, Ledger};
use serde::{Deserialize, de::DeserializeOwned};
pub use spec::{definition, payload};
pub use status::status;

use crate::model::{self, Seq, Time};

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    rmp_serde::from_slice(bytes).ok()
}

#[derive(Deserialize)]
struct Filter {
    queue: Option<String>,
    kind: Option<String>,
    key: Option<String>,
    states: BTreeSet<State>,
    labels: BTreeMap<String, String>,
    parent_id: Option<String>,
    created_after: Option<i64>,
    created_before: Option<i64>,
    only: Option<i64>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Waiting,
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// When a share link that 0.1.0 made expires, and what it covers.
pub fn link_claim(bytes: &[u8]) -> Option<(Time, model::Filter)> {
    let (expires, it): (i64, Filter) = decode(bytes)?;
    let filter = model::Filter {
        queue: it.queue,
        kind: it.kind,
        key: it.key,
        states: it.states.into_iter().map(|state| model::State::ALL[state as usize]).collect(),
        labels: it.labels,
        parent_id: it.parent_id,
        created_after: it.created_after.map(Time),
        created_before: it.created_before.map(Time),
        only: it.only.map(Seq),
        ..model::Filter::default()
    };
    Some((Time(expires), filter))
}
