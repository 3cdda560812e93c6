//! What a worker is told, and when.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering},
};

use async_stream::try_stream;
use futures::Stream;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{BACKED_UP_BYTES, Link};
use crate::{
    engine::{Engine, Result},
    limits,
    model::{AttemptId, Definition, FailureReason, Payload, Task},
};

/// Leaves room in a reply for one more assignment of the largest size.
const RESPONSE_BYTES: usize = limits::REPLY_BYTES / 2;

pub enum Order {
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
    /// When a rate limit lets it start.
    at: Option<Instant>,
}

impl Order {
    pub fn assign(task: &Task, payload: Payload, at: Option<Instant>) -> Order {
        Order::Assign(Assignment {
            attempt: AttemptId { task: task.seq, number: task.attempt_number() },
            definition: task.definition.clone(),
            payload,
            checkpoint: task.checkpoint().cloned(),
            has_children: task.children().is_some(),
            at,
        })
    }

    pub fn weight(&self) -> usize {
        match self {
            Order::Assign(Assignment { definition, payload, checkpoint, .. }) => {
                definition.spec.weight()
                    + payload.bytes.len()
                    + checkpoint.as_ref().map_or(0, |saved| saved.bytes.len())
            }
            Order::Stop(id, _) | Order::Settled(id) => id.len() + 16,
        }
    }
}

impl Engine {
    /// Sends orders in replies that fit, each when it is due.
    pub(super) fn speak(
        self,
        link: Arc<Link>,
        mut inbox: mpsc::UnboundedReceiver<Result<Vec<Order>>>,
    ) -> impl Stream<Item = Result<Vec<Order>>> {
        try_stream! {
            let mut outbox = Outbox::default();
            let mut heartbeat = Instant::now();
            loop {
                if outbox.ready.is_empty() {
                    let wake = outbox.booked.first_key_value().map_or(heartbeat, |((at, _), _)| heartbeat.min(*at));
                    let arrived = tokio::select! {
                        biased;
                        orders = inbox.recv() => orders,
                        () = sleep_until(wake) => Some(Ok(Vec::new())),
                    };
                    match arrived {
                        Some(orders) => outbox.add(orders?),
                        // The worker left in good order, unless the writer dropped it.
                        None if link.has_left.load(Ordering::Relaxed) => return,
                        None => Err(self.fault())?,
                    }
                }
                let (orders, weight) = outbox.take();
                if link.unsent.fetch_sub(weight, Ordering::Relaxed) > BACKED_UP_BYTES {
                    self.bell.notify_one();
                }
                if !orders.is_empty() || heartbeat <= Instant::now() {
                    heartbeat = Instant::now() + self.settings.heartbeat().min(self.settings.keepalive);
                    yield orders;
                }
            }
        }
    }
}

#[derive(Default)]
struct Outbox {
    ready: VecDeque<Order>,
    /// By when they are due, and then by arrival.
    booked: BTreeMap<(Instant, u64), Order>,
    arrivals: u64,
}

impl Outbox {
    fn add(&mut self, orders: Vec<Order>) {
        for order in orders {
            let at = match &order {
                Order::Assign(assignment) => assignment.at,
                // It must not overtake the assignment that it stops.
                Order::Stop(..) => self.booked.last_key_value().map(|((at, _), _)| *at),
                Order::Settled(_) => None,
            };
            self.arrivals += 1;
            match at {
                Some(at) => _ = self.booked.insert((at, self.arrivals), order),
                None => self.ready.push_back(order),
            }
        }
    }

    /// One reply's worth of the orders that are due, and their weight.
    fn take(&mut self) -> (Vec<Order>, usize) {
        while let Some(due) =
            self.booked.first_entry().filter(|first| first.key().0 <= Instant::now())
        {
            self.ready.push_back(due.remove());
        }
        let (mut orders, mut weight) = (Vec::new(), 0);
        while let Some(order) = self.ready.pop_front_if(|_| weight < RESPONSE_BYTES) {
            weight += order.weight();
            orders.push(order);
        }
        (orders, weight)
    }
}
