//! The queued tasks of one key and kind, in the order in which they start.

use std::cmp::Reverse;

use super::small_map::SmallMap;
use crate::model::{Seq, Time};

/// A queued task's place. The least starts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// Its priority or, in an ordered key, whether it keeps its place.
    precedence: Reverse<i32>,
    /// On the steady clock.
    pub since: Time,
    pub seq: Seq,
    pub priority: i32,
    /// The base-2 logarithm of its payload's size, rounded up.
    size: u8,
    pub keeps_place: bool,
}

impl Entry {
    pub fn new(seq: Seq, since: Time, priority: i32, bytes: u32, keeps_place: bool) -> Entry {
        let size = bytes.max(4096).next_power_of_two().ilog2() as u8;
        Entry { precedence: Reverse(priority), since, seq, priority, size, keeps_place }
    }

    /// No less than its payload's size.
    pub fn bytes(&self) -> usize {
        1 << self.size
    }

    /// As it sorts in a key that is ordered, or in one that is not.
    pub(super) fn sorted(self, is_ordered: bool) -> Entry {
        let precedence = if is_ordered { self.keeps_place.into() } else { self.priority };
        Entry { precedence: Reverse(precedence), ..self }
    }

    fn later(self, by: i64) -> Entry {
        Entry { seq: Seq(self.seq.0 + by), ..self }
    }
}

/// Entries that differ only in having consecutive numbers, as those of one commit mostly do, are kept
/// as one run: the first of them, and how many they are.
#[derive(Debug, Default)]
pub struct ReadyQueue(SmallMap<Entry, u32>);

impl ReadyQueue {
    pub fn first(&self) -> Option<Entry> {
        self.0.first().map(|(first, _)| *first)
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().flat_map(|(first, length)| (0..*length).map(|by| first.later(by.into())))
    }

    pub fn push(&mut self, entry: Entry) {
        match self.0.floor_mut(&entry) {
            Some((first, length)) if first.later((*length).into()) == entry => *length += 1,
            _ => self.0.insert(entry, 1),
        }
    }

    /// Returns false if the entry was not here.
    pub fn remove(&mut self, entry: Entry) -> bool {
        if let Some((first, length @ 2..)) = self.0.first_mut().filter(|(first, _)| *first == entry)
        {
            (*first, *length) = (entry.later(1), *length - 1);
            return true;
        }
        let Some((&first, length)) = self.0.floor_mut(&entry) else { return false };
        let before = entry.seq.0 - first.seq.0;
        if !(0..i64::from(*length)).contains(&before) || first.later(before) != entry {
            return false;
        }
        let after = std::mem::replace(length, before as u32) - before as u32 - 1;
        if before == 0 {
            self.0.remove(&first);
        }
        if after > 0 {
            self.0.insert(entry.later(1), after);
        }
        true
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
        fn entries_come_in_order(steps in prop::collection::vec((0..8_u8, 0..2_i32, 0..2_i64, 1..6_usize), 0..60)) {
            let (mut queue, mut sorted, mut seqs) = (ReadyQueue::default(), BTreeSet::new(), 0..);
            for (step, priority, since, count) in steps {
                if step < 4 {
                    for entry in sorted.iter().copied().skip(step.into()).step_by(count).take(3).collect::<Vec<_>>() {
                        prop_assert!(queue.remove(entry) && !queue.remove(entry));
                        sorted.remove(&entry);
                    }
                } else {
                    for seq in seqs.by_ref().take(count) {
                        let entry = Entry::new(Seq(seq), Time(since), priority, 1 << (10 + step), false);
                        queue.push(entry);
                        sorted.insert(entry);
                    }
                }
                prop_assert!(queue.iter().eq(sorted.iter().copied()));
            }
        }
    }
}
