//! Lets go of tasks that no batch is using: at once, or when the budget runs out for those that will
//! soon be needed again.

use std::collections::{VecDeque, hash_map};

use super::{Cache, Slot};
use crate::{
    budget,
    model::{Name, Seq, State, Task},
};

#[derive(Default)]
pub(super) struct Ages {
    /// How many batches have been sealed.
    sealed: u64,
    open: Used,
    /// Oldest first, each with its batch's number.
    recent: VecDeque<(u64, Used)>,
    /// Oldest first, with the batch that last used each. One that was used since is stale here.
    idle: VecDeque<(Seq, u64)>,
    idle_bytes: usize,
}

#[derive(Default)]
struct Used {
    tasks: Vec<Seq>,
    ids: Vec<Name>,
}

impl Ages {
    pub(super) fn batch(&self) -> u64 {
        self.sealed + 1
    }

    pub(super) fn touch(&mut self, seq: Seq, slot: &mut Slot) {
        if slot.used_in != self.batch() {
            slot.used_in = self.batch();
            self.idle_bytes -= std::mem::take(&mut slot.idle_bytes) as usize;
            self.open.tasks.push(seq);
        }
    }

    pub(super) fn touch_id(&mut self, id: Name) {
        self.open.ids.push(id);
    }
}

impl Cache {
    pub(in crate::model) fn next_batch(&mut self) {
        let ages = &mut self.ages;
        ages.recent.push_back((ages.batch(), std::mem::take(&mut ages.open)));
        ages.sealed += 1;
    }

    /// Lets go of what was last used before batch `horizon`. `starts_soon` judges a queued task.
    pub(in crate::model) fn evict(&mut self, horizon: u64, starts_soon: impl Fn(&Task) -> bool) {
        let Cache { slots, ids, ages, .. } = self;
        while let Some((batch, used)) = ages.recent.pop_front_if(|(batch, _)| *batch < horizon) {
            for id in used.ids {
                if ids.get(&id).is_some_and(|slot| slot.used_in == batch) {
                    ids.remove(&id);
                }
            }
            for seq in used.tasks {
                let hash_map::Entry::Occupied(mut entry) = slots.entry(seq) else { continue };
                if entry.get().used_in != batch {
                    continue;
                }
                match entry.get_mut().shrink(&starts_soon) {
                    Some(bytes) => {
                        ages.idle_bytes += bytes;
                        ages.idle.push_back((seq, batch));
                    }
                    None => drop(entry.remove()),
                }
            }
        }
        while ages.idle_bytes > budget::CACHE
            && let Some((seq, batch)) = ages.idle.pop_front()
        {
            if slots.get(&seq).is_some_and(|slot| slot.used_in == batch) {
                ages.idle_bytes -= slots.remove(&seq).map_or(0, |slot| slot.idle_bytes as usize);
            }
        }
        if ages.idle.len() > 2 * slots.len() + 1_024 {
            ages.idle.retain(|(seq, batch)| slots.get(seq).is_some_and(|it| it.used_in == *batch));
        }
    }
}

impl Slot {
    /// Drops what will not be needed again soon, and gives the size of the rest, if there is any.
    fn shrink(&mut self, starts_soon: impl Fn(&Task) -> bool) -> Option<usize> {
        let task = self.task.as_deref()?;
        let has_relatives = task.children().is_some() || !task.definition.dependencies.is_empty();
        let keeps_payload = match task.state() {
            State::Queued if self.is_read_ahead || starts_soon(task) => true,
            State::Waiting if has_relatives || task.spec().unique.is_some() => true,
            State::Running => false,
            _ => return None,
        };
        self.payload.take_if(|_| !keeps_payload);
        let bytes = task.weight()
            + self.payload.as_ref().map_or(0, |payload| payload.bytes.len())
            + self.relatives.as_ref().map_or(0, |relatives| 256 + 16 * relatives.len());
        self.idle_bytes = bytes.min(budget::CACHE) as u32;
        Some(self.idle_bytes as usize)
    }
}
