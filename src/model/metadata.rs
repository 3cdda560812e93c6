//! The service's small records: everything durable but tasks. The leader holds them all in memory,
//! and a commit stores those that it edited.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, Deref},
    sync::Arc,
    time::Duration,
};

use super::{
    AttemptKey, Configured, Counts, Declared, Firings, IndexKey, KeySettings, Name, Pool, Queue,
    QueueSettings, Rate, RateUse, Schedule, Seq, State, Time, Worker, WorkerId,
};
use crate::limits;

#[derive(Debug, Default)]
pub struct Metadata {
    pub queues: Table<Name, Queue>,
    /// By queue and key.
    pub keys: Table<(Name, Name), Configured<KeySettings>>,
    /// By queue and kind.
    pub counts: Table<(Name, Name), Counts>,
    /// For each queue, the finished tasks that were removed or reopened, and so left its counts.
    pub departed: Table<Name, Counts>,
    /// How much of each rate is used, by queue and key. The empty key stands for the queue itself.
    pub rates: Table<(Name, Name), RateUse>,
    /// Until when, on the steady clock, a snooze holds back a queue, kind and key.
    pub holds: Table<(Name, Name, Name), Time>,
    pub pools: Table<Name, Pool>,
    pub workers: Table<WorkerId, Arc<Worker>>,
    /// The defaults that workers declared, by kind.
    pub kinds: Table<Name, Declared>,
    pub schedules: Table<Name, Arc<Schedule>>,
    pub firings: Table<Name, Firings>,
    pub cascades: Table<(Seq, Follow), Cascade>,
    /// Attempts whose objects are yet to be deleted from the file store.
    pub garbage: Table<AttemptKey, ()>,
    /// Values that all nodes must agree on.
    pub constants: Table<Name, String>,
    /// For each Redis list and the inbox, which of its items have been stored.
    pub receipts: Table<Name, String>,
    /// How long finished tasks are kept in queues that do not say, as last configured on any node.
    pub retention: Table<(), Duration>,
}

/// What every commit stores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    pub last_seq: Seq,
    /// The most that the time in a task's number has ever been ahead of its time of creation. A search
    /// by time widens its range of numbers by this.
    pub lead: Duration,
    /// How many waiting tasks hold a unique key or a place. With none, a new leader reads no
    /// waiting task.
    pub waiting_holders: u64,
    /// Set once a unique key has absorbed a submit. Until then no look-up need read the aliases.
    pub has_aliases: bool,
    /// From this task on, the tags for keys and labels are yet to be stored.
    pub untagged_from: Option<Seq>,
    /// No stored id is a time-ordered UUID of a later time than this, in milliseconds.
    pub latest_id_time: u64,
}

/// Which relatives of a task a cascade goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Follow {
    Dependents,
    Children,
    /// The dependents, for a Retry. Separate from `Dependents`, so that both cascades can be under
    /// way.
    Followers,
}

/// Work on a task's relatives that may take more than one commit.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    pub kind: CascadeKind,
    /// The last relative that it has reached.
    pub after: Seq,
    /// The queues of the caller who asked. It leaves tasks in other queues as they are.
    pub queues: Option<Arc<BTreeSet<String>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CascadeKind {
    /// Tells its dependents that it has finished.
    Notify,
    Cancel,
    /// Reopens its failed and cancelled children.
    Reopen,
    /// Reopens the dependents that run again because it does.
    Revive,
    /// Removes the children of a task that is gone, and had this id.
    Delete(Name),
}

impl CascadeKind {
    pub fn follows(&self) -> Follow {
        match self {
            CascadeKind::Notify => Follow::Dependents,
            CascadeKind::Revive => Follow::Followers,
            _ => Follow::Children,
        }
    }
}

impl Metadata {
    pub fn settings(&self, queue: &str) -> Option<&QueueSettings> {
        self.queues.get(queue).map(|queue| &queue.configured.settings)
    }

    /// The limits of one key: its own, or else its queue's. Tasks with no key have none.
    pub fn key_limits(&self, queue: &Name, key: &Name) -> KeySettings {
        if key.is_empty() {
            return KeySettings::default();
        }
        let Some(all) = self.settings(queue) else { return KeySettings::default() };
        let own = (!self.keys.is_empty()).then(|| self.keys.get(&(queue.clone(), key.clone())));
        let own = own.flatten().map(|it| it.settings.clone()).unwrap_or_default();
        KeySettings {
            concurrency: own.concurrency.or(all.key_concurrency),
            rate: own.rate.or(all.key_rate),
            capacity: own.capacity.or(all.key_capacity),
            ..own
        }
    }

    /// How much of `rate` a queue or, given one, a key has used.
    pub fn rate_use(&self, queue: &Name, key: &Name, rate: Rate) -> RateUse {
        match self.rates.get(&(queue.clone(), key.clone())).zip(self.queues.get(queue)) {
            Some((used, queue)) => used.under(rate, queue.rates_changed),
            None => RateUse::new(rate),
        }
    }

    /// How long finished tasks are kept in a queue with these settings.
    pub fn retention_under(&self, settings: Option<&QueueSettings>) -> Duration {
        let own = settings.and_then(|settings| settings.retention);
        own.or(self.retention.get(&()).copied()).unwrap_or(limits::RETENTION)
    }

    pub fn begin_cascade(
        &mut self,
        task: Seq,
        kind: CascadeKind,
        after: Seq,
        queues: Option<Arc<BTreeSet<String>>>,
    ) {
        self.cascades.put((task, kind.follows()), Cascade { kind, after, queues });
    }

    pub fn counts_of(&self, queue: &Name) -> Counts {
        self.counts.of(queue, "").fold(Counts::default(), |sum, (_, counts)| sum.plus(counts))
    }

    /// How often a queue's tasks have reached each final state.
    pub fn finished(&self, queue: &Name) -> Counts {
        let departed = self.departed.get(queue).copied().unwrap_or_default();
        self.counts_of(queue).of_final_states().plus(&departed)
    }

    /// The index keys that have tasks and whose queue, kind and state are wanted, each with its queue.
    pub fn index_keys(
        &self,
        is_wanted: impl Fn(&str, &str, State) -> bool,
    ) -> impl Iterator<Item = (&Name, IndexKey)> {
        let all = self
            .counts
            .iter()
            .flat_map(|(names, counts)| State::ALL.map(|state| (names, state, counts.get(state))));
        all.filter(move |((queue, kind), state, count)| {
            *count > 0 && is_wanted(queue, kind, *state)
        })
        .map(|((queue, kind), state, _)| (queue, IndexKey::new(queue, kind, state)))
    }
}

/// Records of one kind, which remembers those that were edited.
#[derive(Debug)]
pub struct Table<K, V> {
    records: BTreeMap<K, V>,
    /// The keys edited since the last commit, each with whether the store has a record for it.
    edited: BTreeMap<K, bool>,
    /// The last key of the previous [`next_page`](Self::next_page).
    cursor: Option<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Table { records: BTreeMap::new(), edited: BTreeMap::new(), cursor: None }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.records
    }
}

impl<K: Ord + Clone, V> Table<K, V> {
    /// Adds a record that was read from the store, and so is no edit.
    pub fn restore(&mut self, key: K, value: V) {
        self.records.insert(key, value);
    }

    /// Drops a record that the store no longer has.
    pub fn forget(&mut self, key: &K) {
        self.records.remove(key);
    }

    pub fn put(&mut self, key: K, value: V) {
        let was_stored = self.records.insert(key.clone(), value).is_some();
        self.edited.entry(key).or_insert(was_stored);
    }

    /// The record to edit, created if there is none.
    pub fn open(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.edited.entry(key.clone()).or_insert_with(|| self.records.contains_key(&key));
        self.records.entry(key).or_default()
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (key, value) = self.records.remove_entry(key)?;
        self.edited.entry(key).or_insert(true);
        Some(value)
    }

    /// The records edited since the last call. One that was removed has no value.
    pub fn take_edits(&mut self) -> impl Iterator<Item = (K, Option<&V>)> {
        std::mem::take(&mut self.edited).into_iter().filter_map(|(key, was_stored)| {
            let value = self.records.get(&key);
            (value.is_some() || was_stored).then_some((key, value))
        })
    }

    /// Up to `limit` keys, going on from the last call's and starting over at the end.
    pub fn next_page(&mut self, limit: usize) -> Vec<K> {
        let cursor = self.cursor.take();
        let after = (cursor.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let before = cursor.iter().flat_map(|last| self.records.range(..=last));
        let keys = self.records.range::<K, _>(after).chain(before).map(|(key, _)| key.clone());
        let keys: Vec<K> = keys.take(limit).collect();
        self.cursor = keys.last().cloned();
        keys
    }
}

impl<V> Table<(Name, Name), V> {
    /// One queue's records whose key or kind sorts after `after`.
    pub fn of(&self, queue: &Name, after: &str) -> impl Iterator<Item = (&Name, &V)> {
        let from = (Bound::Excluded((queue.clone(), Name::from(after))), Bound::Unbounded);
        let own = self.records.range(from).take_while(move |((name, _), _)| name == queue);
        own.map(|((_, name), value)| (name, value))
    }
}
