//! Queued tasks in the order in which they start.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
};

use serde::{Deserialize, Serialize};

use super::{Seq, Time};

/// A queued task's place. The least starts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket {
    pub(super) priority: Reverse<i32>,
    pub since: Time,
    pub seq: Seq,
    /// Its payload has at most two to this power bytes.
    size: u8,
}

impl Ticket {
    pub fn new(priority: i32, since: Time, seq: Seq, payload_bytes: u32) -> Ticket {
        let size = payload_bytes.max(4096).next_power_of_two().ilog2() as u8;
        Ticket { priority: Reverse(priority), since, seq, size }
    }

    /// No less than its payload's size.
    pub fn bytes(&self) -> usize {
        1 << self.size
    }
}

/// Tickets that differ only in having consecutive numbers, as those of one commit mostly do.
/// It takes no more memory than one ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    priority: Reverse<i32>,
    since: Time,
    seq: Seq,
    size: u8,
    length: u16,
}

impl Run {
    fn nth(&self, index: u16) -> Ticket {
        let Run { priority, since, seq, size, .. } = *self;
        Ticket { priority, since, seq: Seq(seq.0 + i64::from(index)), size }
    }

    /// Drops the first ticket, and says whether that was the last.
    fn advance(&mut self) -> bool {
        self.seq.0 += 1;
        self.length -= 1;
        self.length == 0
    }
}

#[derive(Debug, Default)]
pub struct Lane {
    /// The run that may still grow.
    newest: Option<Run>,
    others: BinaryHeap<Reverse<Run>>,
}

impl Lane {
    pub fn push(&mut self, ticket: Ticket) {
        match &mut self.newest {
            Some(run) if run.length < u16::MAX && run.nth(run.length) == ticket => run.length += 1,
            newest => {
                let Ticket { priority, since, seq, size } = ticket;
                self.others.extend(
                    newest.replace(Run { priority, since, seq, size, length: 1 }).map(Reverse),
                );
            }
        }
    }

    pub fn first(&self) -> Option<Ticket> {
        self.newest.iter().chain(self.others.peek().map(|run| &run.0)).min().map(|run| run.nth(0))
    }

    pub fn drop_first(&mut self) {
        match self
            .others
            .peek_mut()
            .filter(|other| self.newest.is_none_or(|newest| other.0 < newest))
        {
            Some(mut other) => {
                if other.0.advance() {
                    PeekMut::pop(other);
                }
            }
            None => _ = self.newest.take_if(Run::advance),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Ticket) -> bool) {
        let Lane { newest, others } = std::mem::take(self);
        for run in others.into_iter().map(|run| run.0).chain(newest) {
            (0..run.length)
                .map(|index| run.nth(index))
                .filter(&keep)
                .for_each(|ticket| self.push(ticket));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_lane_gives_tickets_in_order(steps in prop::collection::vec((0..8_u8, 0..2_i32, 0..2_i64, 1..6_i64), 0..60)) {
            let (mut lane, mut sorted, mut seqs) = (Lane::default(), BTreeSet::new(), 0..);
            for (step, priority, since, count) in steps {
                match step {
                    0 => {
                        lane.retain(|ticket| ticket.seq.0 % count != 1);
                        sorted.retain(|ticket: &Ticket| ticket.seq.0 % count != 1);
                    }
                    1..4 => (0..count).for_each(|_| {
                        lane.drop_first();
                        sorted.pop_first();
                    }),
                    _ => seqs.by_ref().take(count as usize).for_each(|seq| {
                        let ticket = Ticket::new(priority, Time(since), Seq(seq), 0);
                        lane.push(ticket);
                        sorted.insert(ticket);
                    }),
                }
                prop_assert_eq!(lane.first(), sorted.first().copied());
            }
        }
    }
}
