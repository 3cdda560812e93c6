//! The streams of the workers that are connected to this node.

use std::sync::{Arc, atomic::Ordering};

use foldhash::{HashMap, HashSet};
use tokio::sync::mpsc;

use crate::{
    engine::{Order, Result, work::Link},
    model::{
        AttemptId, Change, FailureReason, Ledger, Refusal, Seat, Stand, Task, Worker, WorkerId,
    },
};

#[derive(Default)]
pub struct Sessions(pub(super) HashMap<WorkerId, Session>);

pub struct Session {
    /// As the ledger has it while its lease lasts.
    pub(super) worker: Worker,
    pub(super) link: Arc<Link>,
    outbox: mpsc::UnboundedSender<Result<Vec<Order>>>,
    /// The attempts that take up its slots: all that it was given and has not reported the end of.
    pub(super) held: HashSet<AttemptId>,
    /// To be sent once the commit is durable.
    pub(super) orders: Vec<Order>,
    pub(super) has_left: bool,
}

impl Session {
    pub fn new(
        worker: Worker,
        link: Arc<Link>,
        outbox: mpsc::UnboundedSender<Result<Vec<Order>>>,
    ) -> Session {
        Session {
            worker,
            link,
            outbox,
            held: HashSet::default(),
            orders: Vec::new(),
            has_left: false,
        }
    }

    pub(super) fn end_as_replaced(&self) {
        let _ = self.outbox.send(Err(Refusal::Replaced));
    }
}

impl Sessions {
    /// The workers that can take more, the least busy first.
    pub fn seats(&self, ledger: &Ledger) -> Vec<Seat> {
        let willing = self.0.iter().filter(|(id, session)| {
            !session.has_left && !session.link.is_backed_up() && ledger.workers.contains_key(id)
        });
        let seats = willing.map(|(id, session)| Seat {
            worker: *id,
            free: (session.worker.slots as usize).saturating_sub(session.held.len()),
        });
        let mut seats: Vec<_> = seats.filter(|seat| seat.free > 0).collect();
        seats.sort_unstable_by_key(|seat| std::cmp::Reverse(seat.free));
        seats
    }

    /// Whether any worker here would take this task.
    pub fn serve(&self, task: &Task) -> bool {
        self.0.values().any(|session| session.worker.serves(task.queue(), &task.spec().kind))
    }

    /// Tells workers what a commit, of this node or another, means for them.
    pub fn publish(&mut self, changes: &[Change], ledger: &Ledger) {
        for change in changes {
            let Some(Stand::Running { worker, attempt: number, stop: None }) = change.before else {
                continue;
            };
            let attempt = AttemptId { task: change.task.seq, number };
            let Some(session) =
                self.0.get_mut(&worker).filter(|session| session.held.contains(&attempt))
            else {
                continue;
            };
            let reason = match change.after() {
                Some(Stand::Running { attempt, stop, .. }) if attempt == number => stop,
                _ => Some(FailureReason::WorkerLost),
            };
            session.orders.extend(reason.map(|reason| Order::Stop(attempt.to_string(), reason)));
        }
        self.0.retain(|id, session| {
            if !session.orders.is_empty() {
                let orders = std::mem::take(&mut session.orders);
                session
                    .link
                    .unsent
                    .fetch_add(orders.iter().map(Order::weight).sum(), Ordering::Relaxed);
                let _ = session.outbox.send(Ok(orders));
            }
            let is_replaced =
                ledger.workers.get(id).is_some_and(|known| known.session != session.worker.session);
            if is_replaced && !session.has_left {
                session.end_as_replaced();
            }
            !is_replaced && !session.has_left
        });
    }
}
