//! The order in which one queue's tasks start.
//!
//! Each key has a lane for each kind. A lane that may be able to start is listed under its kind, by
//! its first task's priority and then its key's turn. One that is found blocked is taken off the
//! list until its key changes or its alarm rings, so no search passes over it twice.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, btree_map},
};

use foldhash::{HashMap, HashSet};

use super::{Name, Ticket, Time, lane::Lane};

/// Ages are kept to a tenth of a second, which bounds their memory.
fn age_bucket(ticket: Ticket) -> i64 {
    ticket.since.0 / 100_000
}

/// A lane's place on its kind's list: priority, then turn.
type Rank = (Reverse<i32>, u64);

#[derive(Debug, Default)]
pub struct Backlog {
    pub queued: u64,
    pub running: u64,
    keys: HashMap<Name, Key>,
    listed: HashMap<Name, BTreeMap<Rank, Name>>,
    alarms: BTreeSet<(Time, Name)>,
    /// Tickets that have left but are still inside a lane, which can only drop its first.
    withdrawn: HashSet<Ticket>,
    /// For each age bucket, its first time and how many tickets it holds.
    ages: BTreeMap<i64, (Time, u64)>,
    turns: u64,
}

#[derive(Debug, Default)]
struct Key {
    queued: u64,
    running: u32,
    turn: u64,
    lanes: Vec<KindLane>,
}

#[derive(Debug)]
struct KindLane {
    kind: Name,
    tickets: Lane,
    rank: Option<Rank>,
}

/// The task that would start next among those of one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Front {
    rank: Rank,
    pub ticket: Ticket,
    pub key: Name,
}

impl Backlog {
    pub fn enqueue(&mut self, kind: &Name, key: &Name, ticket: Ticket) {
        self.queued += 1;
        self.ages.entry(age_bucket(ticket)).or_insert((ticket.since, 0)).1 += 1;
        let still_inside = !self.withdrawn.is_empty() && self.withdrawn.remove(&ticket);
        let state = self.key_mut(key);
        state.queued += 1;
        if !still_inside {
            let index =
                state.lanes.iter().position(|lane| lane.kind == *kind).unwrap_or_else(|| {
                    // Most keys have one kind and few tasks, and there may be millions of them.
                    state.lanes.reserve_exact(1);
                    state.lanes.push(KindLane {
                        kind: kind.clone(),
                        tickets: Lane::default(),
                        rank: None,
                    });
                    state.lanes.len() - 1
                });
            state.lanes[index].tickets.push(ticket);
        }
        self.relist(key);
    }

    pub fn dequeue(&mut self, kind: &Name, key: &Name, ticket: Ticket) {
        let Some(state) = self.keys.get_mut(key) else { return };
        let Some(lane) = state.lanes.iter_mut().find(|lane| lane.kind == *kind) else { return };
        if lane.tickets.first() == Some(ticket) {
            lane.tickets.drop_first();
            while lane.tickets.first().is_some_and(|first| self.withdrawn.remove(&first)) {
                lane.tickets.drop_first();
            }
        } else {
            self.withdrawn.insert(ticket);
        }
        state.queued -= 1;
        self.queued -= 1;
        if let btree_map::Entry::Occupied(mut bucket) = self.ages.entry(age_bucket(ticket)) {
            bucket.get_mut().1 -= 1;
            if bucket.get().1 == 0 {
                bucket.remove();
            }
        }
        if self.withdrawn.len() as u64 > self.queued + 1024 {
            let withdrawn = std::mem::take(&mut self.withdrawn);
            for lane in self.keys.values_mut().flat_map(|key| &mut key.lanes) {
                lane.tickets.retain(|ticket| !withdrawn.contains(ticket));
            }
        }
        self.relist(key);
    }

    /// Counts a start, which sends its key to the back.
    pub fn occupy(&mut self, key: &Name) {
        self.running += 1;
        self.turns += 1;
        let turn = self.turns;
        let state = self.key_mut(key);
        state.running += 1;
        state.turn = turn;
        self.relist(key);
    }

    pub fn vacate(&mut self, key: &Name) {
        let Some(state) = self.keys.get_mut(key) else { return };
        state.running -= 1;
        self.running -= 1;
        self.relist(key);
    }

    fn key_mut(&mut self, key: &Name) -> &mut Key {
        self.keys.entry(key.clone()).or_insert_with(|| {
            self.turns += 1;
            Key { turn: self.turns, ..Key::default() }
        })
    }

    /// Puts a key's lanes where they now belong on the lists, and forgets what is empty.
    fn relist(&mut self, key: &Name) {
        let Some(state) = self.keys.get_mut(key) else { return };
        for lane in &mut state.lanes {
            let rank = lane.tickets.first().map(|first| (first.priority, state.turn));
            if rank != lane.rank {
                let list = self.listed.entry(lane.kind.clone()).or_default();
                if let Some(old) = std::mem::replace(&mut lane.rank, rank) {
                    list.remove(&old);
                }
                list.extend(rank.map(|rank| (rank, key.clone())));
            }
        }
        state.lanes.retain(|lane| lane.tickets.first().is_some());
        if state.queued == 0 && state.running == 0 {
            self.keys.remove(key);
        }
    }

    /// The kinds that have a listed lane.
    pub fn kinds(&mut self) -> impl Iterator<Item = &Name> {
        self.listed.retain(|_, list| !list.is_empty());
        self.listed.keys()
    }

    pub fn front(&self, kind: &Name) -> Option<Front> {
        let (rank, key) = self.listed.get(kind)?.first_key_value()?;
        let lane = self.keys.get(key)?.lanes.iter().find(|lane| lane.kind == *kind)?;
        Some(Front { rank: *rank, ticket: lane.tickets.first()?, key: key.clone() })
    }

    /// Takes a blocked lane off its list, until its key changes or the alarm rings.
    pub fn park(&mut self, kind: &Name, key: &Name, alarm: Option<Time>) {
        let lane = self
            .keys
            .get_mut(key)
            .and_then(|key| key.lanes.iter_mut().find(|lane| lane.kind == *kind));
        if let (Some(rank), Some(list)) =
            (lane.and_then(|lane| lane.rank.take()), self.listed.get_mut(kind))
        {
            list.remove(&rank);
        }
        self.alarms.extend(alarm.map(|time| (time, key.clone())));
    }

    /// Lists again the lanes whose alarms are due, and says when the next is.
    pub fn ring_alarms(&mut self, now: Time) -> Option<Time> {
        while self.alarms.first()?.0 <= now {
            let (_, key) = self.alarms.pop_first()?;
            self.relist(&key);
        }
        self.alarms.first().map(|(time, _)| *time)
    }

    /// Lists every lane again, as is needed when the limits change.
    pub fn unpark_all(&mut self) {
        self.alarms.clear();
        for key in self.keys.keys().cloned().collect::<Vec<_>>() {
            self.relist(&key);
        }
    }

    /// How many of a key's tasks are queued, and how many run.
    pub fn key_load(&self, key: &str) -> (u64, u32) {
        self.keys.get(key).map_or((0, 0), |key| (key.queued, key.running))
    }

    /// Since when the oldest task has been queued.
    pub fn oldest(&self) -> Option<Time> {
        self.ages.first_key_value().map(|(_, (time, _))| *time)
    }
}
