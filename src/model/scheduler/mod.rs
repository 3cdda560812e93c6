//! Which queued task starts next, on which worker, and why the others do not.
//!
//! - `backlog` orders one queue's tasks, and `ready_queue` those of one key and kind.
//! - `limits` says what a queue's and a key's settings allow.
//! - `dispatch` takes queues in turn, and finds each start a worker.
//!
//! It is driven by events. A queue that cannot start anything is looked at again only when one of its
//! tasks changes state, its alarm is due, or what it waited for comes free, so idle ones cost nothing.

mod backlog;
mod dispatch;
mod limits;
mod ready_queue;
mod small_map;

use std::collections::BTreeSet;

pub use dispatch::Start;
use foldhash::{HashMap, HashSet};
pub use limits::{KeyView, Limits, QueueView};
pub use ready_queue::Entry;

use self::backlog::Backlog;
use super::{Name, QueueSettings, Summary, Time};

/// Queues, sorted by the number of their latest start, so that the one that has waited longest is
/// first.
type InTurn = BTreeSet<(u64, Name)>;

#[derive(Debug, Default)]
pub struct Scheduler {
    queues: HashMap<Name, QueueState>,
    /// The queues that may be able to start a task.
    active: InTurn,
    /// For each kind, the queues that wait for a free worker of it.
    starved: HashMap<Name, InTurn>,
    /// When to look at queues again, on the steady clock.
    alarms: BTreeSet<(Time, Name)>,
    starts: u64,
}

#[derive(Debug, Default)]
struct QueueState {
    backlog: Backlog,
    within: Option<Name>,
    /// The queues that are within this one.
    members: HashSet<Name>,
    /// The queues that wait for its shared limits: members, or itself.
    waiters: InTurn,
    /// For each key, the members that wait for this queue's limits on that key.
    key_waiters: HashMap<Name, HashSet<Name>>,
    turn: u64,
    is_active: bool,
    /// Its earliest entry in `Scheduler::alarms`.
    alarm: Option<Time>,
    /// How many more starts the last read-ahead was for.
    read_ahead: usize,
}

impl Scheduler {
    /// Applies a task's change of state. `weight` gives its key's weight.
    pub fn shift(
        &mut self,
        (queue, kind, key): (&Name, &Name, &Name),
        (from, to): (Option<Summary>, Option<Summary>),
        weight: impl Fn() -> u32,
    ) {
        let is_counted = |summary: &Summary| {
            !matches!(summary, Summary::Ended(_) | Summary::Waiting { keeps_place: false })
        };
        let (from, to) = (from.filter(is_counted), to.filter(is_counted));
        if from == to {
            return;
        }
        let running = |summary| i32::from(matches!(summary, Some(Summary::Running { .. })));
        let backing_off = |summary| i32::from(matches!(summary, Some(Summary::Waiting { .. })));
        let (started, backed_off) =
            (running(to) - running(from), backing_off(to) - backing_off(from));

        let QueueState { backlog, within, members, .. } = self.state(queue);
        let (within, has_members) = (within.clone(), !members.is_empty());
        // A key that is empty is forgotten, with its turn. So what is added goes first.
        let count = |backlog: &mut Backlog| {
            backlog.running = backlog.running.saturating_add_signed(started.into());
            backlog.count(key, |load| {
                load.running = load.running.saturating_add_signed(started);
                load.backing_off = load.backing_off.saturating_add_signed(backed_off);
            })
        };
        if started > 0 || backed_off > 0 {
            count(backlog);
        }
        if let Some(Summary::Queued(entry)) = from {
            backlog.dequeue(kind, key, entry);
        }
        if let Some(Summary::Queued(entry)) = to {
            backlog.enqueue(kind, key, entry, weight);
        }
        if started.max(backed_off) == 0 && started.min(backed_off) < 0 {
            count(backlog);
        }
        self.activate(queue);

        if let Some(shared) = within.as_ref().filter(|_| started != 0) {
            self.count_shared(shared, key, started);
        }
        if let Some(shared) =
            within.as_ref().or(has_members.then_some(queue)).filter(|_| started < 0)
        {
            self.wake_waiter(shared);
            self.wake_key_waiters(shared, key);
        }
    }

    /// Takes in a queue's new settings.
    pub fn configure(&mut self, queue: &Name, settings: &QueueSettings) {
        let state = self.state(queue);
        state.backlog.set_ordered(settings.is_ordered());
        let old = std::mem::replace(&mut state.within, settings.within.clone());
        if old != settings.within {
            let loads = state.backlog.key_loads().filter(|(_, load)| load.running > 0);
            let running: Vec<_> =
                loads.map(|(key, load)| (key.clone(), load.running as i32)).collect();
            if let Some(old) = &old {
                self.state(old).members.remove(queue);
                running.iter().for_each(|(key, count)| self.count_shared(old, key, -count));
                self.reconsider(old);
            }
            if let Some(new) = &settings.within {
                self.state(new).members.insert(queue.clone());
                running.iter().for_each(|(key, count)| self.count_shared(new, key, *count));
            }
        }
        self.reconsider(queue);
    }

    /// Takes a fresh look at a key whose settings have changed.
    pub fn reconsider_key(&mut self, queue: &Name, key: &Name) {
        self.state(queue).backlog.unblock(key);
        self.activate(queue);
        self.wake_key_waiters(queue, key);
    }

    pub fn remove_queue(&mut self, queue: &Name) {
        self.configure(queue, &QueueSettings::default());
        self.queues.remove(queue);
    }

    pub fn has_members(&self, queue: &str) -> bool {
        self.queues.get(queue).is_some_and(|state| !state.members.is_empty())
    }

    /// How many of a queue's tasks are queued.
    pub fn queued(&self, queue: &str) -> u64 {
        self.backlog(queue).map_or(0, |backlog| backlog.queued)
    }

    fn backlog(&self, queue: &str) -> Option<&Backlog> {
        self.queues.get(queue).map(|state| &state.backlog)
    }

    fn state(&mut self, queue: &Name) -> &mut QueueState {
        self.queues.entry(queue.clone()).or_default()
    }

    /// Takes a fresh look at all that waited for a queue's limits.
    fn reconsider(&mut self, queue: &Name) {
        let state = self.state(queue);
        state.waiters.clear();
        state.key_waiters.clear();
        for queue in state.members.iter().chain([queue]).cloned().collect::<Vec<_>>() {
            self.state(&queue).backlog.unblock_all();
            self.activate(&queue);
        }
    }

    fn activate(&mut self, queue: &Name) {
        let state = self.queues.get_mut(queue);
        if let Some(state) = state.filter(|state| !state.is_active && state.backlog.queued > 0) {
            state.is_active = true;
            self.active.insert((state.turn, queue.clone()));
        }
    }

    fn count_shared(&mut self, shared: &Name, key: &Name, by: i32) {
        let backlog = &mut self.state(shared).backlog;
        backlog.shared = backlog.shared.saturating_add_signed(by.into());
        backlog.count(key, |load| load.shared = load.shared.saturating_add_signed(by));
        self.activate(shared);
    }

    /// Lets in the queue that has waited longest for a shared limit. That one lets in the next.
    fn wake_waiter(&mut self, shared: &Name) {
        while let Some((_, queue)) =
            self.queues.get_mut(shared).and_then(|it| it.waiters.pop_first())
        {
            let state = self.queues.get(&queue).filter(|state| state.backlog.queued > 0);
            if state.is_some_and(|it| queue == *shared || it.within.as_ref() == Some(shared)) {
                return self.activate(&queue);
            }
        }
    }

    fn wake_key_waiters(&mut self, shared: &Name, key: &Name) {
        for queue in self.state(shared).key_waiters.remove(key).into_iter().flatten() {
            self.queues.get_mut(&queue).into_iter().for_each(|state| state.backlog.unblock(key));
            self.activate(&queue);
        }
    }
}
