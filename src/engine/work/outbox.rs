//! Holds a worker's instructions until each is due, and gives them out in replies that fit.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use crate::{
    limits,
    model::{Assignment, Instruction},
};

/// Leaves room in a reply for one more assignment of the largest size.
const RESPONSE_BYTES: usize = limits::REPLY_BYTES / 2;

/// An instruction and, under a rate limit, the time before which it must not be sent.
pub type Timed = (Option<Instant>, Instruction);

pub fn weight(instruction: &Instruction) -> usize {
    match instruction {
        Instruction::Assign(Assignment { definition, payload, checkpoint, .. }) => {
            let checkpoint = checkpoint.as_ref().map_or(0, |saved| saved.bytes.len());
            definition.spec.weight() + payload.bytes.len() + checkpoint
        }
        Instruction::Stop(id, _) | Instruction::Settled(id) => id.len() + 16,
    }
}

#[derive(Default)]
pub struct Outbox {
    ready: VecDeque<Instruction>,
    /// By when they are due, and then by arrival.
    booked: BTreeMap<(Instant, u64), Instruction>,
    arrivals: u64,
}

impl Outbox {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.booked.keys().next().map(|(at, _)| *at)
    }

    pub fn add(&mut self, instructions: Vec<Timed>) {
        for (at, instruction) in instructions {
            let at = match &instruction {
                // It must not overtake the assignment that it stops.
                Instruction::Stop(..) => self.booked.keys().next_back().map(|(at, _)| *at),
                _ => at,
            };
            self.arrivals += 1;
            match at {
                Some(at) => _ = self.booked.insert((at, self.arrivals), instruction),
                None => self.ready.push_back(instruction),
            }
        }
    }

    /// One reply's worth of the instructions that are due, and their weight.
    pub fn take(&mut self) -> (Vec<Instruction>, usize) {
        while let Some(due) =
            self.booked.first_entry().filter(|first| first.key().0 <= Instant::now())
        {
            self.ready.push_back(due.remove());
        }
        let (mut instructions, mut total) = (Vec::new(), 0);
        while let Some(instruction) = self.ready.pop_front_if(|_| total < RESPONSE_BYTES) {
            total += weight(&instruction);
            instructions.push(instruction);
        }
        (instructions, total)
    }
}
