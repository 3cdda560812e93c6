//! All that the leader holds in memory, and the batch of changes that it is gathering.
//!
//! Every change to a task goes through [`Core::change`], so that all that follows from it does. Each
//! changed task is written once, so one that is submitted and started in a batch is inserted as running.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};

use super::{
    CascadeKind, Definition, Draft, FailureReason, Head, Instruction, Kinds, Metadata, Name, Now,
    Payload, Schedule, Seq, Spec, State, Summary, Task, Time, UniqueKey, WaitReason,
    batch::{Batch, Open},
    cache::{Cache, RecentIds},
    lifecycle::{Circumstances, Damage},
    new_tags::NewTags,
    scheduler::{Limits, Scheduler},
    sessions::{Session, Sessions},
};

/// A task this far back in its queue would age out of the cache before its turn.
const CACHED_DEPTH: u64 = 20_000;

pub struct Core {
    pub now: Now,
    pub head: Head,
    pub metadata: Metadata,
    pub sessions: Sessions,
    pub cache: Cache,
    pub new_tags: NewTags,
    /// The kinds in the leader's own configuration, for the tasks that no caller submits.
    pub kinds: Arc<Kinds>,
    pub(super) scheduler: Scheduler,
    /// The task that holds each unique key.
    pub(super) unique: HashMap<UniqueKey, Seq>,
    /// The schedules that fire, by when they next do.
    pub(super) due: BTreeSet<(Time, Name)>,
    /// The keys that have gained a task in this batch.
    pub(super) newcomers: HashSet<Name>,
    /// How many uploads have ended after their attempts did.
    pub(super) late_uploads: u64,
    pub(super) token: u64,
    pub(super) batch: Batch,
    /// Writes a finished task as the payload of its `on_finish` task.
    describe: fn(&Task, Now) -> Payload,
    pub(super) open: Vec<Open>,
    unsettled: Unsettled,
}

/// What a new leader reads of an unfinished task, to put it in the scheduler.
pub struct Unfinished<'a> {
    pub seq: Seq,
    /// Its queue, kind and key.
    pub names: (&'a Name, &'a Name, &'a Name),
    pub summary: Summary,
    pub unique: Option<UniqueKey>,
}

/// What must still follow from this batch's changes of state. [`Core::settle`] carries it out.
#[derive(Default)]
struct Unsettled {
    child_moves: Vec<ChildMove>,
    to_advance: Vec<Seq>,
    /// Just finished, with an `on_finish`.
    finished: Vec<Arc<Task>>,
}

struct ChildMove {
    parent: Seq,
    child: Seq,
    states: (Option<State>, Option<State>),
    started: Option<Time>,
}

impl Core {
    /// Every worker on record gets a fresh lease, in which to find its way to this leader.
    pub fn new(
        (head, metadata): (Head, Metadata),
        token: u64,
        kinds: Arc<Kinds>,
        describe: fn(&Task, Now) -> Payload,
    ) -> Core {
        let (mut scheduler, mut sessions) = (Scheduler::default(), Sessions::default());
        for (name, queue) in metadata.queues.iter() {
            scheduler.configure(name, &queue.configured.settings);
        }
        for (id, worker) in metadata.workers.iter() {
            sessions.insert(*id, Session::new(worker.clone(), None));
        }
        let due = metadata.firings.iter().filter_map(|(name, it)| Some((it.next?, name.clone())));
        let (due, (now, unique, newcomers, batch, open, unsettled)) =
            (due.collect(), Default::default());
        let mut cache = Cache::default();
        cache.recent_ids = RecentIds::after(head.latest_id_time);
        Core {
            now,
            head,
            metadata,
            sessions,
            cache,
            new_tags: NewTags::default(),
            kinds,
            scheduler,
            unique,
            due,
            newcomers,
            late_uploads: 0,
            token,
            batch,
            describe,
            open,
            unsettled,
        }
    }

    pub fn restore(&mut self, Unfinished { seq, names, summary, unique }: Unfinished) {
        self.shift(seq, names, (None, Some(summary)));
        // With no lease on record, nothing would ever end its attempt.
        if let Summary::Running { worker, .. } = summary
            && self.sessions.get(worker).is_none()
        {
            self.sessions.insert(worker, Session::default());
        }
        self.unique.extend(unique.map(|key| (key, seq)));
    }

    pub fn limits(&self) -> Limits<'_> {
        Limits { metadata: &self.metadata, scheduler: &self.scheduler, now: self.now.steady }
    }

    pub fn wait_reason(&self, task: &Task) -> Option<WaitReason> {
        self.limits().wait_reason(task, &self.sessions)
    }

    /// A task that has been required, and exists.
    pub(super) fn task(&self, seq: Seq) -> &Arc<Task> {
        self.cache.get(seq).expect("a task is required before it is used")
    }

    pub(super) fn circumstances(&self, seq: Seq) -> Circumstances {
        let task = self.task(seq);
        let worker = match task.summary() {
            Summary::Running { worker, .. } => self.metadata.workers.get(&worker),
            _ => None,
        };
        Circumstances {
            now: self.now,
            chance: rand::random(),
            is_ordered: self.limits().is_ordered(task.queue(), &task.spec().key),
            stop_timeout: worker.map_or(Duration::ZERO, |it| it.stop_grace + it.lease),
        }
    }

    /// The number that the next new task will have.
    pub(super) fn upcoming_seq(&self) -> Seq {
        Seq::first_at(self.now.wall).max(Seq(self.head.last_seq.0 + 1))
    }

    pub(super) fn next_seq(&mut self) -> Seq {
        let seq = self.upcoming_seq();
        self.head.last_seq = seq;
        self.head.lead = self.head.lead.max(seq.time().since(self.now.wall));
        seq
    }

    /// Takes in a new task, which waits until the next [settling](Self::settle).
    pub(super) fn create(&mut self, task: Task, payload: Payload) {
        let seq = task.seq;
        if let Some(parent) = task.definition.parent {
            let states = (None, Some(State::Waiting));
            self.unsettled.child_moves.push(ChildMove {
                parent,
                child: seq,
                states,
                started: None,
            });
        }
        self.unique.extend(task.unique_key().map(|key| (key, seq)));
        self.unsettled.to_advance.push(seq);
        let slot = self.cache.slot(seq);
        slot.change = Some(self.open.len() as u32);
        self.open.push(Open {
            before: None,
            was_waiting_holder: false,
            has_new_payload: true,
            ..Open::of(&task)
        });
        (slot.task, slot.payload) = (Some(Arc::new(task)), Some(payload));
    }

    fn open(&mut self, seq: Seq) -> &mut Open {
        let slot = self.cache.slot(seq);
        let index = *slot.change.get_or_insert_with(|| {
            self.open.push(Open::of(slot.task.as_ref().expect("a task is required first")));
            self.open.len() as u32 - 1
        });
        &mut self.open[index as usize]
    }

    /// Changes a task that has been required.
    pub(super) fn change<T>(&mut self, seq: Seq, edit: impl FnOnce(&mut Task) -> T) -> T {
        self.open(seq);
        let shared = self.cache.slot(seq).task.as_mut().expect("it was just opened");
        let task = Arc::make_mut(shared);
        let (from, started, uploader) = (task.summary(), task.started(), task.uploader());
        let unique = task.held_unique_key();
        let outcome = edit(task);
        let (to, task) = (task.summary(), shared.clone());

        if let Some(attempt) = uploader.filter(|_| task.uploader() != uploader) {
            self.metadata.garbage.put(attempt, ());
        }
        if let Some(parent) = task.definition.parent
            && (from.state() != to.state() || task.started() != started)
        {
            let (states, started) = ((Some(from.state()), Some(to.state())), task.started());
            self.unsettled.child_moves.push(ChildMove { parent, child: seq, states, started });
        }
        if from == to {
            return outcome;
        }
        if task.held_unique_key() != unique {
            unique.inspect(|key| _ = self.unique.remove(key));
            self.unique.extend(task.held_unique_key().map(|key| (key, seq)));
        }
        if let Summary::Running { .. } = from {
            self.note_stop(&task, from, to);
        }
        self.shift(
            seq,
            (task.queue(), &task.spec().kind, &task.spec().key),
            (Some(from), Some(to)),
        );
        if task.is_final() && !from.state().is_final() {
            self.note_end(task);
        }
        outcome
    }

    pub(super) fn shift(
        &mut self,
        seq: Seq,
        names @ (queue, _, key): (&Name, &Name, &Name),
        (from, to): (Option<Summary>, Option<Summary>),
    ) {
        if let Some(Summary::Running { worker, .. }) = from {
            self.sessions.note_end(worker, seq);
        }
        if let Some(Summary::Running { worker, .. }) = to {
            self.sessions.note_start(worker, seq);
        }
        let weight = || self.metadata.key_limits(queue, key).weight.unwrap_or(1);
        self.scheduler.shift(names, (from, to), weight);
    }

    /// Does what follows when an attempt ends, or is asked to stop.
    fn note_stop(&mut self, task: &Task, from: Summary, to: Summary) {
        let Summary::Running { worker, attempt, stop } = from else { return };
        let reason = match to {
            Summary::Running { stop, .. } => stop,
            _ => Some(FailureReason::WorkerLost),
        };
        if let Some(session @ Session { stream: Some(stream), .. }) = self.sessions.get(worker)
            && let Some(reason) = reason.filter(|_| stop.is_none() && session.holds(&attempt))
        {
            self.batch.instructions.push((*stream, Instruction::Stop(attempt.to_string(), reason)));
        }
        if to.state() == State::Running {
            return;
        }
        // A slot that was added to a pool is kept alive for a while.
        let within = self.metadata.settings(task.queue()).and_then(|it| it.within.clone());
        for queue in within.iter().chain([task.queue()]) {
            let settings = self.metadata.settings(queue).filter(|it| it.max_concurrency.is_some());
            let Some(settings) = settings else { continue };
            let (running, now) = (self.limits().running(queue) as u32, self.now.steady);
            if Some(running) > settings.concurrency {
                let until = now + settings.keep_alive();
                self.metadata.pools.open(queue.clone()).keep(running, until, now);
            }
        }
    }

    fn note_end(&mut self, task: Arc<Task>) {
        let (metadata, first) = (&mut self.metadata, Seq::default());
        if task.has_dependents() {
            metadata.begin_cascade(task.seq, CascadeKind::Notify, first, None);
        }
        if task.cancels_children() && task.children().is_some_and(|it| it.unfinished() > 0) {
            metadata.begin_cascade(task.seq, CascadeKind::Cancel, first, None);
        }
        if let Some(name) = Schedule::fired_as(task.spec())
            && metadata.firings.contains_key(name)
        {
            let firings = metadata.firings.open(name.into());
            firings.last_outcome = Some(task.state());
            if task.state() == State::Succeeded {
                firings.last_success = Some(self.now.wall);
            }
            if firings.last.is_some_and(|(_, group)| group == task.seq) {
                firings.problem.clear();
            }
        }
        if task.definition.follow_up.is_some() {
            self.unsettled.finished.push(task);
        }
    }

    /// Gives a task that has been required another payload.
    pub(super) fn replace_payload(&mut self, seq: Seq, payload: Payload) {
        self.change(seq, |task| task.replace_payload(payload.bytes.len()));
        self.open(seq).has_new_payload = true;
        self.cache.slot(seq).payload = Some(payload);
    }

    /// Fails a task that has been required and of which a record cannot be read, unless it has ended.
    pub(super) fn set_aside(&mut self, seq: Seq, damage: Damage) {
        let now = self.now.wall;
        self.change(seq, |task| task.set_aside(damage, now));
    }

    /// Removes a finished task that has been required.
    pub(super) fn remove(&mut self, seq: Seq) {
        let task = self.task(seq).clone();
        if let Some(attempt) = task.uploader() {
            self.metadata.garbage.put(attempt, ());
        }
        if let Some(parent) = task.definition.parent.filter(|_| task.state().is_unsuccessful()) {
            let states = (Some(task.state()), None);
            self.unsettled.child_moves.push(ChildMove {
                parent,
                child: seq,
                states,
                started: None,
            });
        }
        self.open(seq).removed = Some(task);
        let slot = self.cache.slot(seq);
        (slot.task, slot.payload) = (None, None);
    }

    /// Has the next [`settle`](Self::settle) check whether a task can be queued, or must fail.
    pub(super) fn advance_later(&mut self, seq: Seq) {
        self.unsettled.to_advance.push(seq);
    }

    /// Brings parents up to date, moves on the tasks that were waiting for them, and submits
    /// `on_finish` tasks, until nothing more follows.
    pub fn settle(&mut self) {
        loop {
            // Counts come first, or a parent could finish while a new child is not yet counted.
            if !self.unsettled.child_moves.is_empty() {
                self.count_children();
            } else if !self.unsettled.to_advance.is_empty() {
                let now = self.now;
                for seq in std::mem::take(&mut self.unsettled.to_advance) {
                    if self.cache.get(seq).is_some() {
                        self.change(seq, |task| task.advance(now));
                    }
                }
            } else if let Some(task) = self.unsettled.finished.pop() {
                self.follow_up(&task);
            } else {
                return;
            }
        }
    }

    /// Counts children's changes of state in their parents, and returns those parents.
    pub(super) fn count_children(&mut self) -> Vec<Seq> {
        let (mut parents, now) = (Vec::new(), self.now.wall);
        for ChildMove { parent, child, states, started } in
            std::mem::take(&mut self.unsettled.child_moves)
        {
            if self.cache.get(parent).is_some() {
                self.change(parent, |task| task.count_child(child, states, started, now));
                parents.push(parent);
            }
        }
        parents.dedup();
        self.unsettled.to_advance.extend(&parents);
        parents
    }

    fn follow_up(&mut self, finished: &Task) {
        let Some(placement) = finished.definition.follow_up.as_deref().cloned() else { return };
        let mut shown = finished.clone().into_brief();
        shown.seal();
        let payload = (self.describe)(&shown, self.now);
        let spec = Spec { kind: finished.spec().on_finish.as_str().into(), ..Spec::default() };
        let Draft { spec, .. } = Draft { spec, ..Draft::default() }.identified();
        // The queue existed when `on_finish` was accepted, so it is made again if it was deleted.
        if !self.metadata.queues.contains_key(&placement.queue) {
            self.metadata.queues.open(placement.queue.clone());
        }
        let expiry = self.kinds.over(&self.metadata).expiry(&spec, &placement.queue);
        let expiry = expiry.map(|expiry| expiry.deadline(self.now));
        let definition = Definition {
            spec,
            placement,
            created: self.now.wall,
            is_on_finish: true,
            traceparent: finished.definition.traceparent.clone(),
            ..Definition::default()
        };
        let task = Task::new(self.next_seq(), definition, payload.bytes.len(), expiry, self.now);
        self.create(task, payload);
    }

    /// Lets go of cached tasks that no batch from `horizon` on has used.
    pub fn evict(&mut self, horizon: u64) {
        self.cache.evict(horizon, |task| {
            self.scheduler.queued(task.queue()) < CACHED_DEPTH
                && self.sessions.serving(task.queue(), &task.spec().kind).next().is_some()
        });
    }
}
