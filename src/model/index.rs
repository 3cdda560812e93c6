//! The numbers by which the store looks tasks up.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::{Definition, Seq, State};

/// A hash that is the same in every version and on every machine.
pub(super) fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> u128 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u32).to_be_bytes());
        hash.update(part);
    }
    u128::from_be_bytes(*hash.finalize().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// The tasks of one queue and kind that are in one state: the state, above a hash of the names. So
/// one index serves all three filters, and has all the tasks of a state together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IndexKey(pub i64);

impl IndexKey {
    pub const HASH_BITS: u32 = 60;

    pub fn new(queue: &str, kind: &str, state: State) -> IndexKey {
        IndexKey((digest([queue, kind]) >> (128 - IndexKey::HASH_BITS)) as i64).with(state)
    }

    /// The least key of a state.
    pub fn first(state: State) -> IndexKey {
        IndexKey((state as i64) << IndexKey::HASH_BITS)
    }

    /// The same queue and kind's key for another state.
    pub fn with(self, state: State) -> IndexKey {
        IndexKey(self.0 & ((1 << IndexKey::HASH_BITS) - 1) | IndexKey::first(state).0)
    }

    pub fn state(self) -> Option<State> {
        State::numbered((self.0 >> IndexKey::HASH_BITS) as i32)
    }
}

/// A hash of a unique key with its kind and queue, long enough to stand for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UniqueKey(pub [u8; 16]);

impl UniqueKey {
    pub fn new(queue: &str, kind: &str, key: &str) -> UniqueKey {
        UniqueKey(digest([queue, kind, key]).to_be_bytes())
    }
}

/// Something that tasks are looked up by. It is a hash, so what it finds must be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i64);

impl Tag {
    fn of(parts: &[&str]) -> Tag {
        Tag((digest(parts) >> 64) as i64)
    }

    pub fn children_of(parent_id: &str) -> Tag {
        Tag::of(&["parent", parent_id])
    }

    /// Unhashed, so that a chain's tags are written in order.
    pub fn dependents_of(task: Seq) -> Tag {
        Tag(task.0)
    }

    /// The tags by which a task's parent and dependencies find it.
    pub fn of_relatives(definition: &Definition) -> impl Iterator<Item = Tag> {
        let parent = Some(&definition.spec.parent_id).filter(|id| !id.is_empty());
        let dependencies = definition.dependencies.iter().copied().map(Tag::dependents_of);
        parent.map(|id| Tag::children_of(id)).into_iter().chain(dependencies)
    }

    pub fn of_key_and_labels(definition: &Definition) -> impl Iterator<Item = Tag> {
        Tag::searchable("", &definition.spec.key, &definition.spec.labels)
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
