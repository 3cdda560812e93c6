//! The `[queues.NAME]` tables.

use std::collections::BTreeMap;

use super::{
    message,
    value::{Result, Table, Value},
};
use crate::proto::{KeySettings, QueueSettings};

pub(super) type Queues = BTreeMap<String, QueueSettings>;

pub(super) fn read(file: &Table) -> Result<Queues> {
    let queues = file.map("queues", |_, queue| message::read_beside(queue, &["keys"]))?;
    file.map("queues", |_, queue| {
        queue.open()?.optional("within", |name| queue_name(name, &queues))
    })?;
    Ok(queues)
}

/// The `[queues.NAME.keys.KEY]` tables, of the queues that have any.
pub(super) fn keys(file: &Table) -> Result<BTreeMap<String, BTreeMap<String, KeySettings>>> {
    let mut keys = file.map("queues", |_, queue| {
        queue.open()?.map("keys", |key, settings| {
            settings.ensure(!key.is_empty(), "a key must not be empty")?;
            message::read(settings)
        })
    })?;
    keys.retain(|_, of_queue| !of_queue.is_empty());
    Ok(keys)
}

/// The name of a queue that is sure to exist.
pub(super) fn queue_name(value: &Value, queues: &Queues) -> Result<String> {
    let name = value.filled()?;
    value.ensure(
        name == "default" || queues.contains_key(&name),
        format!("the queue {name:?} is not in this file; add [queues.{}]", name.escape_debug()),
    )?;
    Ok(name)
}
