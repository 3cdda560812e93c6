//! The order in which one queue's tasks start: by priority, then by whose turn it is among the keys,
//! and then by when they were queued.
//!
//! Tasks that cannot start cost nothing. A key that is found at its limit is *blocked* until it
//! changes or its alarm rings. A kind that finds no free worker is *starved*, and its ready queues are
//! *parked* as they come up. So no search passes over the same obstacle twice.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, btree_map, hash_set},
};

use foldhash::{HashMap, HashSet};

use super::{
    ready_queue::{Entry, ReadyQueue},
    small_map::SmallMap,
};
use crate::model::{Name, Time};

/// Keys take turns by stride scheduling: a start moves its key back by this, divided by its weight.
const STRIDE: u128 = 1 << 32;

/// A key's place among the others: a virtual time that each start moves on, and a count that breaks
/// ties.
type Turn = (u128, u64);
type Rank = (Reverse<i32>, Turn);

#[derive(Debug, Default)]
pub struct Backlog {
    pub queued: u64,
    pub running: u64,
    /// Running in the queues that are within this one.
    pub shared: u64,
    is_ordered: bool,
    keys: HashMap<Name, Key>,
    kinds: HashMap<Name, Kind>,
    /// How many of `kinds` are starved.
    starved_kinds: usize,
    /// The keys that may be able to start a task.
    ready: BTreeMap<Rank, Name>,
    /// The kinds that are no longer starved, each by the first of its parked ready queues.
    unparking: BTreeSet<(Rank, Name)>,
    blocked: HashSet<Name>,
    /// Keys that were blocked under earlier settings. There may be too many to go through at once.
    unblocking: Vec<hash_set::IntoIter<Name>>,
    /// When to look again at a key and kind.
    alarms: BTreeSet<(Time, Name, Name)>,
    /// The turn of the latest start, and a count that breaks ties.
    clock: Turn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct KeyLoad {
    pub queued: u64,
    pub running: u32,
    /// Running in the queues that are within this one.
    pub shared: u32,
    /// Between two attempts, and keeping their place in an ordered key.
    pub backing_off: u32,
}

#[derive(Debug, Default)]
struct Key {
    load: KeyLoad,
    /// Unset until it first has a task queued.
    turn: Option<Turn>,
    /// Its place in `Backlog::ready`, if it is there.
    rank: Option<Rank>,
    is_blocked: bool,
    by_kind: SmallMap<Name, ReadyQueue>,
    /// The first entry and kind of each ready queue that is not parked.
    firsts: SmallMap<Entry, Name>,
}

#[derive(Debug, Default)]
struct Kind {
    queued: u64,
    /// For each tenth of a second, the first time in it and how many tasks have been queued since then.
    ages: BTreeMap<i64, (Time, u64)>,
    is_starved: bool,
    /// The keys whose ready queues were parked, by their rank at the time, which can only have fallen.
    parked: BTreeMap<Rank, Name>,
}

/// The task that would start next.
pub struct Front {
    pub key: Name,
    pub kind: Name,
    pub entry: Entry,
    pub is_starved: bool,
}

fn age_bucket(entry: Entry) -> i64 {
    entry.since.0 / 100_000
}

impl Backlog {
    /// Adds a task. `weight` gives its key's weight, and is called only if the key has no turn yet.
    pub fn enqueue(&mut self, kind: &Name, key: &Name, entry: Entry, weight: impl Fn() -> u32) {
        self.queued += 1;
        let known = match self.kinds.get_mut(kind) {
            Some(known) => known,
            None => self.kinds.entry(kind.clone()).or_default(),
        };
        known.queued += 1;
        known.ages.entry(age_bucket(entry)).or_insert((entry.since, 0)).1 += 1;
        let entry = entry.sorted(self.is_ordered && !key.is_empty());
        let state = self.keys.entry(key.clone()).or_default();
        state.load.queued += 1;
        state.turn.get_or_insert_with(|| next_turn(&mut self.clock, weight()));
        if state.by_kind.get(kind).is_none() {
            state.by_kind.insert(kind.clone(), ReadyQueue::default());
        }
        if state.edit(kind, |queue| queue.push(entry)) {
            self.unblock(key);
        }
    }

    pub fn dequeue(&mut self, kind: &Name, key: &Name, entry: Entry) {
        let entry = entry.sorted(self.is_ordered && !key.is_empty());
        let (Some(state), mut was_here) = (self.keys.get_mut(key), false) else { return };
        let has_new_first = state.edit(kind, |queue| was_here = queue.remove(entry));
        if !was_here {
            return;
        }
        state.load.queued -= 1;
        self.queued -= 1;
        let known = self.kinds.get_mut(kind).expect("a queued task's kind is counted");
        if let btree_map::Entry::Occupied(mut bucket) = known.ages.entry(age_bucket(entry)) {
            bucket.get_mut().1 -= 1;
            if bucket.get().1 == 0 {
                bucket.remove();
            }
        }
        known.queued -= 1;
        if known.queued == 0 {
            self.starved_kinds -= usize::from(known.is_starved);
            self.kinds.remove(kind);
        }
        if has_new_first {
            self.unblock(key);
        }
    }

    /// Changes what is counted of a key, and looks at it afresh.
    pub fn count(&mut self, key: &Name, change: impl FnOnce(&mut KeyLoad)) {
        change(&mut self.keys.entry(key.clone()).or_default().load);
        self.unblock(key);
    }

    /// Sends a key that is about to start a task to the back.
    pub fn take_turn(&mut self, key: &Name, weight: u32) {
        if let Some(Key { turn: Some(turn), .. }) = self.keys.get_mut(key) {
            self.clock.0 = self.clock.0.max(turn.0);
            *turn = next_turn(&mut self.clock, weight);
        }
    }

    /// Puts a key where it now belongs in `ready`, and forgets it if it is empty.
    pub fn unblock(&mut self, key: &Name) {
        let Some(state) = self.keys.get_mut(key) else { return };
        if std::mem::take(&mut state.is_blocked) {
            self.blocked.remove(key);
        }
        state.relist(key, &mut self.ready);
        if state.load == KeyLoad::default() {
            self.keys.remove(key);
        }
    }

    pub fn block(&mut self, Front { key, kind, .. }: Front, alarm: Option<Time>) {
        let Some(state) = self.keys.get_mut(&key) else { return };
        state.is_blocked = true;
        state.relist(&key, &mut self.ready);
        self.blocked.insert(key.clone());
        self.alarms.extend(alarm.map(|time| (time, key, kind)));
    }

    /// Passes over a ready queue until the alarm or, without one, until its kind has a free worker.
    pub fn park(&mut self, front: Front, alarm: Option<Time>) {
        let Some(state) = self.keys.get_mut(&front.key) else { return };
        if let (None, Some(kind), Some(rank)) = (alarm, self.kinds.get_mut(&front.kind), state.rank)
        {
            kind.parked.insert(rank, front.key.clone());
        }
        // Nothing else of an ordered key may go first.
        if self.is_ordered && !front.key.is_empty() {
            return self.block(front, alarm);
        }
        state.firsts.remove(&front.entry);
        state.relist(&front.key, &mut self.ready);
        self.alarms.extend(alarm.map(|time| (time, front.key, front.kind)));
    }

    fn unpark(&mut self, key: &Name, kind: &Name) {
        let Some(state) = self.keys.get_mut(key) else { return };
        let first = state.by_kind.get(kind).and_then(ReadyQueue::first);
        if let Some(first) = first.filter(|first| state.firsts.get(first).is_none()) {
            state.firsts.insert(first, kind.clone());
        }
        self.unblock(key);
    }

    /// Notes whether a kind lacks a free worker. Returns true if that is a change.
    pub fn set_starved(&mut self, kind: &Name, is_starved: bool) -> bool {
        let known = self.kinds.get_mut(kind).filter(|known| known.is_starved != is_starved);
        let Some(known) = known else { return false };
        known.is_starved = is_starved;
        if is_starved {
            self.starved_kinds += 1;
        } else {
            self.starved_kinds -= 1;
            self.unparking.extend(known.parked.keys().next().map(|rank| (*rank, kind.clone())));
        }
        true
    }

    /// Whether no kind that has tasks here has a free worker.
    pub fn is_starved(&self) -> bool {
        self.starved_kinds == self.kinds.len()
    }

    pub fn front(&mut self) -> Option<Front> {
        // Parked ready queues come back only as their turn comes, however many there are.
        while let Some((rank, _)) = self.unparking.first()
            && self.ready.keys().next().is_none_or(|first| rank <= first)
        {
            let (_, name) = self.unparking.pop_first()?;
            let Some(kind) = self.kinds.get_mut(&name).filter(|it| !it.is_starved) else {
                continue;
            };
            let Some((_, key)) = kind.parked.pop_first() else { continue };
            self.unparking.extend(kind.parked.keys().next().map(|rank| (*rank, name.clone())));
            self.unpark(&key, &name);
        }
        let key = self.ready.values().next()?;
        let (entry, kind) = self.keys[key].firsts.first()?.clone();
        let is_starved = self.starved_kinds > 0 && self.kinds[&kind].is_starved;
        Some(Front { key: key.clone(), kind, entry, is_starved })
    }

    /// Roughly the next `count` tasks to start.
    pub fn upcoming(&self, count: usize) -> impl Iterator<Item = Entry> {
        let each_key = count.div_ceil(self.ready.len().max(1));
        let keys = self.ready.values().map(|key| &self.keys[key]);
        let entries = keys.flat_map(move |key| {
            let each_kind = each_key.div_ceil(key.firsts.len().max(1));
            let queues = key.firsts.iter().take(each_key).filter_map(|(_, it)| key.by_kind.get(it));
            queues.flat_map(move |queue| queue.iter().take(each_kind))
        });
        entries.take(count)
    }

    /// Looks again at up to `most` of the keys whose alarms are due, or whose limits have changed.
    pub fn wake(&mut self, now: Time, most: usize) {
        for _ in 0..most {
            if self.alarms.first().is_some_and(|(time, ..)| *time <= now) {
                let (_, key, kind) = self.alarms.pop_first().expect("it was just seen");
                self.unpark(&key, &kind);
            } else if let Some(keys) = self.unblocking.last_mut() {
                match keys.next() {
                    Some(key) => self.unblock(&key),
                    None => drop(self.unblocking.pop()),
                }
            } else {
                return;
            }
        }
    }

    /// When [`wake`](Self::wake) will next have something to do.
    pub fn next_wake(&self) -> Option<Time> {
        let at_once = (!self.unblocking.is_empty()).then_some(Time::default());
        at_once.or(self.alarms.first().map(|(time, ..)| *time))
    }

    /// Takes a fresh look at every blocked key, since the limits have changed.
    pub fn unblock_all(&mut self) {
        self.unblocking.push(std::mem::take(&mut self.blocked).into_iter());
    }

    pub fn set_ordered(&mut self, is_ordered: bool) {
        if std::mem::replace(&mut self.is_ordered, is_ordered) == is_ordered {
            return;
        }
        for (name, key) in self.keys.iter_mut().filter(|(name, _)| !name.is_empty()) {
            key.firsts = SmallMap::default();
            for (kind, queue) in std::mem::take(&mut key.by_kind).iter() {
                key.by_kind.insert(kind.clone(), ReadyQueue::default());
                key.edit(kind, |new| queue.iter().for_each(|it| new.push(it.sorted(is_ordered))));
            }
            key.relist(name, &mut self.ready);
        }
    }

    pub fn key_load(&self, key: &str) -> KeyLoad {
        self.keys.get(key).map(|key| key.load).unwrap_or_default()
    }

    pub fn key_loads(&self) -> impl Iterator<Item = (&Name, KeyLoad)> {
        self.keys.iter().map(|(name, key)| (name, key.load))
    }

    /// Whether this is the first of its key's queued tasks.
    pub fn is_first(&self, key: &str, entry: Entry) -> bool {
        let first = self.keys.get(key).and_then(|key| key.firsts.first());
        first.is_none_or(|(first, _)| first.seq == entry.seq)
    }

    /// Since when the oldest task has been queued.
    pub fn oldest(&self) -> Option<Time> {
        self.kinds.values().filter_map(Kind::oldest).min()
    }

    /// Since when the oldest task of this kind has been queued.
    pub fn oldest_of(&self, kind: &str) -> Option<Time> {
        self.kinds.get(kind)?.oldest()
    }
}

impl Kind {
    fn oldest(&self) -> Option<Time> {
        self.ages.values().next().map(|(time, _)| *time)
    }
}

fn next_turn(clock: &mut Turn, weight: u32) -> Turn {
    clock.1 += 1;
    (clock.0 + STRIDE / u128::from(weight.max(1)), clock.1)
}

impl Key {
    /// Edits one kind's ready queue. Returns true if its first entry changed, which unparks it.
    fn edit(&mut self, kind: &Name, edit: impl FnOnce(&mut ReadyQueue)) -> bool {
        let Some(queue) = self.by_kind.get_mut(kind) else { return false };
        let old = queue.first();
        edit(queue);
        let new = queue.first();
        if old != new {
            old.inspect(|old| self.firsts.remove(old));
            match new {
                Some(new) => self.firsts.insert(new, kind.clone()),
                None => self.by_kind.remove(kind),
            }
        }
        old != new
    }

    fn relist(&mut self, name: &Name, ready: &mut BTreeMap<Rank, Name>) {
        let first = self.firsts.first().filter(|_| !self.is_blocked);
        let rank = first.zip(self.turn).map(|((entry, _), turn)| (Reverse(entry.priority), turn));
        if rank != self.rank {
            std::mem::replace(&mut self.rank, rank).inspect(|old| _ = ready.remove(old));
            ready.extend(rank.map(|rank| (rank, name.clone())));
        }
    }
}
