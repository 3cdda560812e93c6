//! Tells that an id is new without asking the database.
//!
//! The client libraries give each task a time-ordered UUID, so that a submit is safe to repeat. Looking
//! those up would cost every submit a round trip. But the leader sees each id that is stored, so it keeps
//! the latest of them, and one that is later than all it has forgotten and is not among them is new.

use std::collections::BTreeSet;

use uuid::{Uuid, Version};

/// Most of a second's worth at the highest rate. An id that arrives later than that is looked up.
const KEPT: usize = 1 << 16;
/// A time-ordered UUID begins with its time in milliseconds, and this many bits follow.
const AFTER_TIME: u32 = 80;

pub struct RecentIds {
    /// Every stored id above this one is in `kept`.
    floor: u128,
    kept: BTreeSet<u128>,
}

/// The time in an id, if it is a time-ordered UUID.
pub fn time_of_id(id: &str) -> Option<u64> {
    number(id).map(|number| (number >> AFTER_TIME) as u64)
}

/// Only one spelling counts, so that the database sorts these ids as their numbers sort.
fn number(id: &str) -> Option<u128> {
    let is_usual = id.len() == 36 && !id.bytes().any(|byte| byte.is_ascii_uppercase());
    let uuid = Uuid::try_parse(id).ok().filter(|_| is_usual)?;
    (uuid.get_version() == Some(Version::SortRand)).then(|| uuid.as_u128())
}

impl Default for RecentIds {
    /// It takes no id for new.
    fn default() -> RecentIds {
        RecentIds::after(u64::MAX)
    }
}

impl RecentIds {
    /// For a database in which no id has a later time than this.
    pub fn after(time: u64) -> RecentIds {
        let floor = (u128::from(time) + 1).saturating_mul(1 << AFTER_TIME) - 1;
        RecentIds { floor, kept: BTreeSet::new() }
    }

    /// The latest time that any stored id may have.
    pub fn latest_time(&self) -> u64 {
        (self.kept.last().unwrap_or(&self.floor) >> AFTER_TIME) as u64
    }

    /// Must be told of every id that is stored, as a task's or as an alias.
    pub fn note(&mut self, id: &str) {
        self.kept.extend(number(id).filter(|number| *number > self.floor));
        if self.kept.len() > KEPT {
            self.floor = self.kept.pop_first().expect("it is not empty");
        }
    }

    pub fn is_surely_new(&self, id: &str) -> bool {
        number(id).is_some_and(|number| number > self.floor && !self.kept.contains(&number))
    }
}

#[cfg(test)]
mod tests {
    use uuid::Builder;

    use super::*;

    fn id(time: u64, count: u8) -> String {
        Builder::from_unix_timestamp_millis(time, &[count; 10]).into_uuid().to_string()
    }

    #[test]
    fn no_stored_id_is_new_once_it_is_forgotten_or_another_leads() {
        let times = (0..2 * KEPT as u64).map(|index| 1_000 + index * 7_919 % (2 * KEPT as u64));
        let stored: Vec<_> = times.map(|time| id(time, 1)).collect();
        let mut ids = RecentIds::after(999);
        assert!(stored.iter().all(|id| ids.is_surely_new(id)));
        stored.iter().for_each(|id| ids.note(id));
        let (latest, next) = (ids.latest_time(), RecentIds::after(ids.latest_time()));

        assert!(!stored.iter().any(|id| ids.is_surely_new(id) || next.is_surely_new(id)));
        assert!(ids.is_surely_new(&id(latest - 100, 2)));
        assert!(next.is_surely_new(&id(latest + 1, 2)));
    }

    #[test]
    fn any_other_id_must_be_looked_up() {
        let (ids, usual) = (RecentIds::after(0), id(0xabc, 0xab));
        assert!(ids.is_surely_new(&usual));
        let random = Builder::from_random_bytes([0xab; 16]).into_uuid().to_string();
        for other in [usual.to_uppercase(), usual.replace('-', ""), random, "march".into()] {
            assert!(!ids.is_surely_new(&other), "{other}");
        }
        assert!(!RecentIds::default().is_surely_new(&usual));
    }
}
