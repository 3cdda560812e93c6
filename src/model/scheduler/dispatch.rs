//! Takes the active queues in turn, and finds each one's next start a worker.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;

use super::{Entry, Limits, Scheduler};
use crate::model::{Metadata, Name, Time, WorkerId, sessions::Sessions};

/// How far ahead a start under a rate limit is booked. Timers and commits are always a little
/// late, and booking ahead keeps that from costing any of the rate.
const LOOKAHEAD: Duration = Duration::from_millis(20);
/// How many keys one queue may wake, and how many it may pass over, before the others' turn.
const KEYS_AT_ONCE: usize = 5_000;

/// What one commit's round of starts keeps track of.
#[derive(Default)]
pub struct Dispatch {
    /// By queue and kind: the workers that had a free slot, the one whose turn it is first.
    workers: HashMap<(Name, Name), VecDeque<WorkerId>>,
    /// Slots that are kept for tasks which must first be loaded.
    reserved: HashMap<WorkerId, usize>,
    /// The queues that have to wait for the next round.
    postponed: Vec<Name>,
    /// Whether the next round can start something at once.
    pub has_more: bool,
}

/// A start that all the limits allow.
pub struct Start {
    pub queue: Name,
    pub kind: Name,
    pub key: Name,
    pub entry: Entry,
    pub worker: WorkerId,
    /// Now or, under a rate limit, a moment ahead.
    pub at: Time,
}

impl Dispatch {
    fn free_slots(&self, worker: WorkerId, sessions: &Sessions) -> usize {
        let free = sessions.get(worker).map_or(0, |session| session.free_slots());
        free.saturating_sub(self.reserved.get(&worker).copied().unwrap_or(0))
    }

    fn worker_for(&mut self, queue: &Name, kind: &Name, sessions: &Sessions) -> Option<WorkerId> {
        let Dispatch { workers, reserved, .. } = self;
        let workers = workers.entry((queue.clone(), kind.clone())).or_insert_with(|| {
            let all = sessions.serving(queue, kind).map(|(id, it)| (it.free_slots(), id));
            let mut free: Vec<_> = all.filter(|(slots, _)| *slots > 0).collect();
            free.sort_unstable();
            free.into_iter().rev().map(|(_, id)| id).collect()
        });
        while let Some(&worker) = workers.front() {
            let session = sessions.get(worker).filter(|session| session.has_room_for(kind));
            if session.map_or(0, |it| it.free_slots()) > reserved.get(&worker).copied().unwrap_or(0)
            {
                workers.rotate_left(1);
                return Some(worker);
            }
            workers.pop_front();
        }
        None
    }
}

impl Scheduler {
    /// When a queue must next be looked at, if nothing else changes.
    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub fn begin(&mut self, sessions: &mut Sessions, now: Time) -> Dispatch {
        while self.next_alarm().is_some_and(|time| time <= now) {
            let (_, queue) = self.alarms.pop_first().expect("it was just seen");
            self.queues.get_mut(&queue).into_iter().for_each(|state| state.alarm = None);
            self.activate(&queue);
            self.wake_waiter(&queue);
        }
        let round = Dispatch::default();
        self.feed_starved(&round, sessions);
        for (_, queue) in &self.active {
            self.queues
                .get_mut(queue)
                .into_iter()
                .for_each(|it| it.backlog.wake(now, KEYS_AT_ONCE));
        }
        round
    }

    /// The next start. Follow it with [`charge`](Self::charge) and start the task, or else with
    /// [`postpone`](Self::postpone).
    pub fn next(
        &mut self,
        round: &mut Dispatch,
        metadata: &Metadata,
        sessions: &mut Sessions,
        now: Time,
    ) -> Option<Start> {
        while !self.active.is_empty() || self.feed_starved(round, sessions) {
            let Some((_, queue)) = self.active.pop_first() else { continue };
            let Some(state) = self.queues.get_mut(&queue) else { continue };
            state.is_active = false;
            if let Some(start) = self.pick(&queue, round, metadata, sessions, now) {
                return Some(start);
            }
        }
        None
    }

    /// Counts a start against its rates, and sends its queue and key to the back.
    pub fn charge(&mut self, Start { queue, key, at, .. }: &Start, metadata: &mut Metadata) {
        self.starts += 1;
        let starts = self.starts;
        let state = self.state(queue);
        state.turn = starts;
        state.read_ahead = state.read_ahead.saturating_sub(1);
        state.backlog.take_turn(key, metadata.key_limits(queue, key).weight.unwrap_or(1));
        for queue in state.within.iter().chain([queue]) {
            let own = metadata.settings(queue).and_then(|settings| settings.rate);
            for (key, rate) in
                [(&Name::default(), own), (key, metadata.key_limits(queue, key).rate)]
            {
                let Some(rate) = rate else { continue };
                let used = metadata.rate_use(queue, key, rate).after_start(*at);
                metadata.rates.put((queue.clone(), key.clone()), used);
            }
        }
    }

    /// Keeps a start's slot, and its queue's turn, for the next round.
    pub fn postpone(&mut self, start: &Start, round: &mut Dispatch) {
        *round.reserved.entry(start.worker).or_default() += 1;
        self.rest(&start.queue, round);
        self.state(&start.queue).read_ahead = 0;
    }

    /// Leaves a queue out of the rest of this round, whatever happens to it.
    fn rest(&mut self, queue: &Name, round: &mut Dispatch) {
        let state = self.state(queue);
        let place = (state.turn, queue.clone());
        state.is_active = true;
        self.active.remove(&place);
        round.postponed.push(queue.clone());
    }

    /// The tasks to load ahead of their starts, each time that half of the last lot has started.
    pub fn read_ahead(&mut self, queue: &Name, count: usize) -> Vec<Entry> {
        let state = self.state(queue);
        if state.read_ahead > 0 {
            return Vec::new();
        }
        state.read_ahead = count / 2;
        state.backlog.upcoming(count).collect()
    }

    pub fn end(&mut self, round: Dispatch, sessions: &mut Sessions) {
        sessions.freed.extend(round.reserved.into_keys());
        for queue in round.postponed {
            self.state(&queue).is_active = false;
            self.activate(&queue);
        }
    }

    /// Offers workers' free slots to as many starved queues as could fill them. Returns true if
    /// there may be more to start.
    fn feed_starved(&mut self, round: &Dispatch, sessions: &mut Sessions) -> bool {
        let mut has_fed = false;
        for id in std::mem::take(&mut sessions.freed) {
            let free = round.free_slots(id, sessions);
            let Some(worker) = sessions.get(id).filter(|_| free > 0).map(|it| it.worker.clone())
            else {
                continue;
            };
            for kind in &worker.kinds {
                if !sessions.get(id).is_some_and(|session| session.has_room_for(kind)) {
                    continue;
                }
                let Some(waiting) = self.starved.get_mut(kind) else { continue };
                let fed = waiting.extract_if(.., |(_, queue)| worker.takes_from(queue)).take(free);
                let fed: Vec<_> = fed.collect();
                if waiting.is_empty() {
                    self.starved.remove(kind);
                }
                for (_, queue) in fed {
                    let Some(state) = self.queues.get_mut(&queue) else { continue };
                    state.backlog.set_starved(kind, false);
                    self.activate(&queue);
                }
                // It is asked again if it still has room once those have had their turn.
                let is_more = self.starved.get(kind).is_some_and(|waiting| {
                    waiting.iter().any(|(_, queue)| worker.takes_from(queue))
                });
                sessions.freed.extend(is_more.then_some(id));
                has_fed |= is_more;
            }
        }
        has_fed || !self.active.is_empty()
    }

    fn set_alarm(&mut self, queue: &Name, time: Option<Time>) {
        let (Some(state), Some(time)) = (self.queues.get_mut(queue), time) else { return };
        if state.alarm.is_none_or(|alarm| time < alarm) {
            state.alarm.replace(time).inspect(|old| _ = self.alarms.remove(&(*old, queue.clone())));
            self.alarms.insert((time, queue.clone()));
        }
    }

    /// Finds a queue's next start, or else leaves it waiting for whatever is in its way.
    fn pick(
        &mut self,
        queue: &Name,
        round: &mut Dispatch,
        metadata: &Metadata,
        sessions: &Sessions,
        now: Time,
    ) -> Option<Start> {
        let state = &self.queues[queue];
        let (within, turn) = (state.within.clone(), state.turn);
        let shared = within.clone().or_else(|| (!state.members.is_empty()).then(|| queue.clone()));
        let mut at = now;
        for limited in within.iter().chain([queue]) {
            match (Limits { metadata, scheduler: self, now }).queue_opens(limited) {
                Ok(opens) if opens <= now + LOOKAHEAD => at = at.max(opens),
                shut => {
                    self.set_alarm(limited, shut.ok().map(|opens| opens - LOOKAHEAD / 2));
                    match &shared {
                        Some(shared) if shared == limited => {
                            self.state(shared).waiters.insert((turn, queue.clone()));
                        }
                        Some(shared) => self.wake_waiter(shared),
                        None => {}
                    }
                    return None;
                }
            }
        }
        shared.inspect(|shared| self.wake_waiter(shared));
        let start = self.pick_key((queue, within), at, round, (metadata, sessions), now);
        if start.is_none() {
            self.set_alarm(queue, self.queues[queue].backlog.next_wake());
        }
        start
    }

    fn pick_key(
        &mut self,
        (queue, within): (&Name, Option<Name>),
        at: Time,
        round: &mut Dispatch,
        (metadata, sessions): (&Metadata, &Sessions),
        now: Time,
    ) -> Option<Start> {
        let alarm = |opens: Time| opens - LOOKAHEAD / 2;
        for _ in 0..KEYS_AT_ONCE {
            let backlog = &mut self.queues.get_mut(queue)?.backlog;
            let front = (!backlog.is_starved()).then(|| backlog.front())??;
            let limits = Limits { metadata, scheduler: self, now };
            let shared = within.as_ref().map_or(Ok(at), |it| limits.key_opens(it, &front.key));
            let own = limits.key_opens(queue, &front.key).ok();
            let own = own.filter(|_| !limits.is_key_taken(queue, &front.key));
            let opens = own.zip(shared.ok()).map(|(own, shared)| at.max(own).max(shared));
            let held_until = limits.held_until(queue, &front.kind, &front.key);

            let Some(opens) = opens.filter(|opens| *opens <= now + LOOKAHEAD) else {
                if let Some(within) = within.as_ref().filter(|_| shared != Ok(Time::default())) {
                    let waiters = self.state(within).key_waiters.entry(front.key.clone());
                    waiters.or_default().insert(queue.clone());
                }
                self.state(queue).backlog.block(front, opens.map(alarm));
                continue;
            };
            if held_until > now + LOOKAHEAD {
                self.state(queue).backlog.park(front, Some(alarm(held_until)));
                continue;
            }
            if !front.is_starved
                && let Some(worker) = round.worker_for(queue, &front.kind, sessions)
            {
                let (queue, at) = (queue.clone(), opens.max(held_until));
                return Some(Start {
                    queue,
                    kind: front.kind,
                    key: front.key,
                    entry: front.entry,
                    worker,
                    at,
                });
            }
            let state = self.queues.get_mut(queue)?;
            if state.backlog.set_starved(&front.kind, true) {
                self.starved
                    .entry(front.kind.clone())
                    .or_default()
                    .insert((state.turn, queue.clone()));
            }
            if !state.backlog.is_starved() {
                state.backlog.park(front, None);
            }
        }
        round.has_more = true;
        self.rest(queue, round);
        None
    }
}
