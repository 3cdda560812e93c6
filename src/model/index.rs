//! The numbers by which the store looks tasks up.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{Definition, Seq, State};

/// A hash that is the same in every version and on every machine.
pub(super) fn digest(parts: &[&str]) -> u64 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u32).to_be_bytes());
        hash.update(part);
    }
    u64::from_be_bytes(*hash.finalize().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// The tasks of one queue and kind that are in one state: a hash of the names, times 8, plus the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shelf(pub i64);

impl Shelf {
    pub fn new(queue: &str, kind: &str, state: State) -> Shelf {
        Shelf((digest(&[queue, kind]) >> 1) as i64).with(state)
    }

    /// The same queue and kind's shelf for another state.
    pub fn with(self, state: State) -> Shelf {
        Shelf(self.0 & !7 | state as i64)
    }
}

/// Something that tasks are looked up by. It is a hash, so what it finds must be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i64);

impl Tag {
    fn of(parts: &[&str]) -> Tag {
        Tag(digest(parts) as i64)
    }

    pub fn children_of(parent_id: &str) -> Tag {
        Tag::of(&["parent", parent_id])
    }

    /// Unhashed, so that a chain's tags are written in order.
    pub fn dependents_of(task: Seq) -> Tag {
        Tag(task.0)
    }

    /// All of a task's tags.
    pub fn all(definition: &Definition) -> impl Iterator<Item = Tag> {
        Tag::for_filters(definition)
            .chain(definition.dependencies.iter().copied().map(Tag::dependents_of))
    }

    /// Those of a task's tags that a filter can name.
    pub fn for_filters(definition: &Definition) -> impl Iterator<Item = Tag> {
        let spec = &definition.spec;
        Tag::searchable(&spec.parent_id, &spec.key, &spec.labels)
    }

    pub(super) fn searchable(
        parent_id: &str,
        key: &str,
        labels: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = Tag> {
        let parent = (!parent_id.is_empty()).then(|| Tag::children_of(parent_id));
        let key = (!key.is_empty()).then(|| Tag::of(&["key", key]));
        let labels = labels.iter().map(|(name, value)| Tag::of(&["label", name, value]));
        parent.into_iter().chain(key).chain(labels)
    }
}
