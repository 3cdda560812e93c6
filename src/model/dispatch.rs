//! Decides which queued tasks start on which workers, and says why the others do not.

use std::{collections::VecDeque, time::Duration};

use super::{
    Board, Name, QueueSettings, Seq, State, Task, Time, WaitReason, WorkerId, backlog::Front,
};

/// How far ahead a start under a rate limit is booked. Timers and commits are always a little
/// late, and booking ahead keeps that from costing any of the rate.
const LOOKAHEAD: Duration = Duration::from_millis(20);

/// The most payload that one commit hands out.
const BYTES_PER_COMMIT: usize = 16 << 20;

/// A worker of this node that can take more.
#[derive(Debug)]
pub struct Seat {
    pub worker: WorkerId,
    pub free: usize,
}

#[derive(Debug, PartialEq)]
pub struct Claim {
    pub task: Seq,
    pub worker: WorkerId,
    /// Now or, under a rate limit, a moment ahead.
    pub start: Time,
}

/// One queue's kinds that have tasks, each with the seats that serve it.
struct Offer {
    queue: Name,
    settings: QueueSettings,
    kinds: Vec<(Name, VecDeque<usize>)>,
}

/// The task that a queue would start next.
struct Pick {
    kind: usize,
    front: Front,
    start: Time,
}

impl Board {
    /// Starts, on the board, all that limits and seats allow. Queues take turns.
    pub fn dispatch(&mut self, seats: &mut [Seat], now: Time) -> Vec<Claim> {
        let mut offers = self.offers(seats, now);
        self.rotation += 1;
        let first = self.rotation % offers.len().max(1);
        offers.rotate_left(first);

        let (mut claims, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_PER_COMMIT
            && let Some(mut offer) = offers.pop_front()
        {
            if let Ok(pick) = self.pick(&mut offer, seats, now) {
                bytes += pick.front.ticket.bytes();
                claims.push(self.claim(&mut offer, pick, seats));
                offers.push_back(offer);
            }
        }
        claims
    }

    /// When a dispatch would next start something, if nothing else changes.
    pub fn next_dispatch(&mut self, seats: &[Seat], now: Time) -> Option<Time> {
        let mut next = None;
        for mut offer in self.offers(seats, now) {
            match self.pick(&mut offer, seats, now) {
                Ok(_) => return Some(now),
                Err(time) => next = Time::earliest(next, time),
            }
        }
        let alarms = self.backlogs.values_mut().filter_map(|backlog| backlog.ring_alarms(now));
        Time::earliest(next, alarms.min())
    }

    fn offers(&mut self, seats: &[Seat], now: Time) -> VecDeque<Offer> {
        let mut offers = VecDeque::new();
        for (queue, backlog) in self.backlogs.iter_mut().filter(|(_, backlog)| backlog.queued > 0) {
            let Some(record) =
                self.ledger.queues.get(queue).filter(|record| !record.settings.is_paused())
            else {
                continue;
            };
            backlog.ring_alarms(now);
            let serving = |kind: &Name| -> VecDeque<usize> {
                let serves = |seat: &Seat| {
                    self.ledger.workers.get(&seat.worker).is_some_and(|w| w.serves(queue, kind))
                };
                (0..seats.len()).filter(|&seat| serves(&seats[seat])).collect()
            };
            let kinds = backlog.kinds().map(|kind| (kind.clone(), serving(kind)));
            let kinds: Vec<_> = kinds.filter(|(_, seats)| !seats.is_empty()).collect();
            if !kinds.is_empty() {
                offers.push_back(Offer {
                    queue: queue.clone(),
                    settings: record.settings.clone(),
                    kinds,
                });
            }
        }
        offers
    }

    /// Finds a queue's next start, or else says when to look again, if time alone will help.
    fn pick(&mut self, offer: &mut Offer, seats: &[Seat], now: Time) -> Result<Pick, Option<Time>> {
        let Offer { queue, settings, kinds } = offer;
        if self.is_saturated(queue, settings, now) {
            return Err(None);
        }
        let horizon = now + LOOKAHEAD;
        let opens = self.queue_opens(queue, settings);
        if opens > horizon {
            return Err(Some(opens - LOOKAHEAD / 2));
        }
        let mut best: Option<Pick> = None;
        for (index, (kind, serving)) in kinds.iter_mut().enumerate() {
            while serving.front().is_some_and(|&seat| seats[seat].free == 0) {
                serving.pop_front();
            }
            while !serving.is_empty()
                && let Some(front) = self.backlogs[queue].front(kind)
            {
                let is_full = self.is_key_saturated(queue, settings, &front.key);
                let key_opens = self
                    .key_opens(queue, settings, &front.key)
                    .max(self.held_until(queue, kind, &front.key));
                if is_full || key_opens > horizon {
                    let alarm = (!is_full).then(|| key_opens - LOOKAHEAD / 2);
                    self.backlogs
                        .get_mut(queue)
                        .expect("it made the offer")
                        .park(kind, &front.key, alarm);
                    continue;
                }
                if best.as_ref().is_none_or(|best| front < best.front) {
                    best = Some(Pick { kind: index, front, start: now.max(opens).max(key_opens) });
                }
                break;
            }
        }
        best.ok_or(None)
    }

    fn claim(&mut self, offer: &mut Offer, pick: Pick, seats: &mut [Seat]) -> Claim {
        let Pick { front: Front { ticket, key, .. }, start, .. } = pick;
        let (kind, serving) = &mut offer.kinds[pick.kind];
        let seat = &mut seats[serving[0]];
        seat.free -= 1;
        serving.rotate_left(1);

        let backlog = self.backlogs.get_mut(&offer.queue).expect("it made the offer");
        backlog.dequeue(kind, &key, ticket);
        backlog.occupy(&key);
        self.note_attempt(seat.worker, ticket.seq);
        if let Some(rate) = &offer.settings.rate {
            self.ledger.meters.open((offer.queue.clone(), Name::default())).spend(rate, start);
        }
        if let Some(rate) = offer.settings.key_rate.as_ref().filter(|_| !key.is_empty()) {
            self.ledger.meters.open((offer.queue.clone(), key)).spend(rate, start);
        }
        Claim { task: ticket.seq, worker: seat.worker, start }
    }

    fn is_saturated(&self, queue: &Name, settings: &QueueSettings, now: Time) -> bool {
        let Some(limit) = self.concurrency(queue, settings, now) else { return false };
        let (queued, running) = self.load(queue);
        let overflows = settings.capacity.is_some_and(|capacity| queued > capacity);
        running >= settings.max_concurrency.filter(|_| overflows).unwrap_or(limit).into()
    }

    fn is_key_saturated(&self, queue: &Name, settings: &QueueSettings, key: &Name) -> bool {
        !key.is_empty()
            && settings.key_concurrency.is_some_and(|limit| self.key_load(queue, key).1 >= limit)
    }

    fn queue_opens(&self, queue: &Name, settings: &QueueSettings) -> Time {
        self.meter_opens(queue, &Name::default(), settings.rate)
    }

    fn key_opens(&self, queue: &Name, settings: &QueueSettings, key: &Name) -> Time {
        self.meter_opens(queue, key, settings.key_rate.filter(|_| !key.is_empty()))
    }

    fn meter_opens(&self, queue: &Name, key: &Name, rate: Option<super::Rate>) -> Time {
        let opens =
            |rate| Some(self.ledger.meters.get(&(queue.clone(), key.clone()))?.opens(&rate));
        rate.and_then(opens).unwrap_or_default()
    }

    fn held_until(&self, queue: &Name, kind: &Name, key: &Name) -> Time {
        if self.ledger.holds.is_empty() {
            return Time::default();
        }
        self.ledger
            .holds
            .get(&(queue.clone(), kind.clone(), key.clone()))
            .copied()
            .unwrap_or_default()
    }

    /// Holds back the tasks that share this one's queue, kind and key.
    pub fn hold_similar(&mut self, task: &Task, until: Time) {
        let (queue, spec) = (task.queue().clone(), task.spec());
        let held = self.ledger.holds.open((queue, spec.kind.clone(), spec.key.clone()));
        *held = until.max(*held);
    }

    /// Why a task is not running, if it is waiting or queued.
    pub fn wait_reason(&self, task: &Task, now: Time) -> Option<WaitReason> {
        if task.state() != State::Queued {
            return task.wait_reason();
        }
        let (queue, kind, key) = (task.queue(), &task.spec().kind, &task.spec().key);
        let settings = self.settings(queue)?;
        let mut workers =
            self.ledger.workers.iter().filter(|(_, worker)| worker.serves(queue, kind)).peekable();
        Some(if settings.is_paused() {
            WaitReason::QueuePaused
        } else if workers.peek().is_none() {
            WaitReason::NoWorker
        } else if self.is_key_saturated(queue, settings, key)
            || self.key_opens(queue, settings, key) > now
        {
            WaitReason::KeyLimit
        } else if self.is_saturated(queue, settings, now) {
            WaitReason::ConcurrencyLimit
        } else if self.queue_opens(queue, settings).max(self.held_until(queue, kind, key)) > now
            || (settings.rate.is_some()
                && workers.any(|(id, worker)| self.running_on(*id) < worker.slots as usize))
        {
            WaitReason::RateLimit
        } else {
            WaitReason::WorkersBusy
        })
    }
}
