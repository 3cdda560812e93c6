//! The workers that the leader knows: their leases, their streams and their slots.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};

use super::{
    AttemptId, Definition, FailureReason, Name, Payload, Seq, Time, index::digest, lifecycle::Round,
};

/// One run of a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

impl WorkerId {
    /// Binds the id that a worker chose to its token, so that no other caller can pose as it.
    pub fn new(token: &str, chosen: &str) -> WorkerId {
        WorkerId((digest([token, chosen]) >> 64) as u64)
    }
}

/// One stream of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u64);

/// What is stored of a worker that is connected, or whose lease has yet to run out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Worker {
    pub name: Name,
    /// The name of the token that it came with.
    pub token: Name,
    pub kinds: BTreeSet<Name>,
    /// Unset means all.
    pub queues: Option<BTreeSet<String>>,
    pub slots: u32,
    /// It runs inside a server, and so dies with it.
    pub embedded: bool,
    /// The lease that it was told of, which a later leader keeps to.
    pub lease: Duration,
    pub stop_grace: Duration,
}

impl Worker {
    pub fn takes_from(&self, queue: &str) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.contains(queue))
    }
}

/// What a worker is told, once the commit that decided it is durable.
pub enum Instruction {
    Assign(Assignment),
    Stop(String, FailureReason),
    Settled(String),
}

pub struct Assignment {
    pub attempt: AttemptId,
    pub definition: Arc<Definition>,
    pub payload: Payload,
    pub checkpoint: Option<Payload>,
    pub has_children: bool,
    pub spawns: u32,
    pub round: Option<Round>,
    /// When a rate limit lets it start, on the steady clock.
    pub at: Option<Time>,
}

#[derive(Default)]
pub struct Session {
    pub worker: Arc<Worker>,
    /// Unset while it is not connected.
    pub stream: Option<StreamId>,
    pub is_draining: bool,
    /// The most of its slots that each of these kinds may take.
    pub kind_slots: BTreeMap<Name, u32>,
    /// It has too many unsent instructions to be given more.
    pub is_backed_up: bool,
    /// The attempts that take up its slots: all that it was given and has not reported the end of.
    held: HashMap<AttemptId, Option<Name>>,
    /// How many of them each kind in `kind_slots` has. Only those kinds are named in `held`.
    held_by_kind: HashMap<Name, usize>,
    /// How long it has not been heard from, counting only time in which the leader was listening.
    pub silence: Duration,
    /// Its lease has run out, though its stream is open.
    pub has_lapsed: bool,
}

impl Session {
    pub fn new(worker: Arc<Worker>, stream: Option<StreamId>) -> Session {
        Session { worker, stream, ..Session::default() }
    }

    /// Takes a slot. The kind of an attempt that is no longer on record is not known.
    pub fn hold(&mut self, attempt: AttemptId, kind: Option<&Name>) {
        self.release(&attempt);
        let kind = kind.filter(|kind| self.kind_slots.contains_key(*kind)).cloned();
        kind.iter().for_each(|kind| *self.held_by_kind.entry(kind.clone()).or_default() += 1);
        self.held.insert(attempt, kind);
    }

    pub fn holds(&self, attempt: &AttemptId) -> bool {
        self.held.contains_key(attempt)
    }

    pub fn release(&mut self, attempt: &AttemptId) {
        if let Some(Some(kind)) = self.held.remove(attempt) {
            self.held_by_kind.entry(kind).and_modify(|count| *count -= 1);
        }
    }

    /// Whether a kind has less than the most that it may take of the slots.
    pub fn has_room_for(&self, kind: &Name) -> bool {
        let held = || self.held_by_kind.get(kind).copied().unwrap_or(0);
        self.kind_slots.get(kind).is_none_or(|most| held() < *most as usize)
    }

    pub fn is_serving(&self) -> bool {
        self.stream.is_some() && !self.is_draining && !self.has_lapsed
    }

    pub fn free_slots(&self) -> usize {
        let slots = if self.is_serving() && !self.is_backed_up { self.worker.slots } else { 0 };
        (slots as usize).saturating_sub(self.held.len())
    }
}

#[derive(Default)]
pub struct Sessions {
    all: HashMap<WorkerId, Session>,
    by_kind: HashMap<Name, HashSet<WorkerId>>,
    /// The tasks that each worker runs on record.
    running: HashMap<WorkerId, HashSet<Seq>>,
    /// The workers that may have gained a free slot since the scheduler last looked.
    pub(super) freed: HashSet<WorkerId>,
}

impl Sessions {
    /// Gives back the session that this one replaces.
    pub fn insert(&mut self, id: WorkerId, session: Session) -> Option<Session> {
        let old = self.remove(id);
        for kind in &session.worker.kinds {
            self.by_kind.entry(kind.clone()).or_default().insert(id);
        }
        self.freed.insert(id);
        self.all.insert(id, session);
        old
    }

    pub fn remove(&mut self, id: WorkerId) -> Option<Session> {
        let session = self.all.remove(&id)?;
        for kind in &session.worker.kinds {
            if self.by_kind.get_mut(kind).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.by_kind.remove(kind);
            }
        }
        Some(session)
    }

    pub fn get(&self, id: WorkerId) -> Option<&Session> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: WorkerId) -> Option<&mut Session> {
        self.all.get_mut(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WorkerId, &Session)> {
        self.all.iter().map(|(id, session)| (*id, session))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (WorkerId, &mut Session)> {
        self.all.iter_mut().map(|(id, session)| (*id, session))
    }

    /// The connected workers that take this kind of task from this queue.
    pub fn serving(&self, queue: &str, kind: &str) -> impl Iterator<Item = (WorkerId, &Session)> {
        let sessions = self.by_kind.get(kind).into_iter().flatten().map(|id| (*id, &self.all[id]));
        sessions.filter(move |(_, it)| it.is_serving() && it.worker.takes_from(queue))
    }

    pub fn running_on(&self, worker: WorkerId) -> impl Iterator<Item = Seq> {
        self.running.get(&worker).into_iter().flatten().copied()
    }

    pub fn all_running(&self) -> impl Iterator<Item = Seq> {
        self.running.values().flatten().copied()
    }

    pub(super) fn note_start(&mut self, worker: WorkerId, task: Seq) {
        self.running.entry(worker).or_default().insert(task);
    }

    pub(super) fn note_end(&mut self, worker: WorkerId, task: Seq) {
        if self.running.get_mut(&worker).is_some_and(|all| all.remove(&task) && all.is_empty()) {
            self.running.remove(&worker);
        }
    }
}
