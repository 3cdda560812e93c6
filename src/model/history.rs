//! What queues did in each period of time, whatever has since become of their tasks.
//!
//! Each [resolution](RESOLUTIONS) is a ring of slots, in which a new period replaces the oldest.

use std::{collections::BTreeMap, time::Duration};

use super::{Counts, Name, Time};

/// Once a period has this many entries, a new kind is counted under the empty kind.
const KINDS_PER_PERIOD: usize = 500;
/// Once it has this many, a new queue is counted under the empty queue.
const QUEUES_PER_PERIOD: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resolution {
    pub step: Duration,
    /// How many periods are kept.
    pub slots: i64,
}

/// From fine to coarse: 25 hours, a week and 100 days.
pub const RESOLUTIONS: [Resolution; 3] = [
    Resolution { step: Duration::from_mins(1), slots: 1_500 },
    Resolution { step: Duration::from_mins(15), slots: 700 },
    Resolution { step: Duration::from_hours(6), slots: 400 },
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub count: u64,
    pub total: Duration,
    pub longest: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    /// Tasks that reached each final state.
    pub finished: Counts,
    /// How long the attempts that started had been queued.
    pub waits: Timing,
    /// How long the attempts that ended had run.
    pub runs: Timing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    pub start: Time,
    /// By queue and kind.
    pub activity: BTreeMap<(Name, Name), Activity>,
}

impl Resolution {
    /// When the period that holds `time` starts.
    pub fn start(self, time: Time) -> Time {
        Time(time.0 - time.0.rem_euclid(self.step.as_micros() as i64))
    }

    /// Where the period that holds `time` is kept: its step in seconds, and then four digits.
    pub fn slot(self, time: Time) -> i64 {
        let place = time.0.div_euclid(self.step.as_micros() as i64).rem_euclid(self.slots);
        self.step.as_secs() as i64 * 10_000 + place
    }

    /// How far back it is sure to reach.
    pub fn reach(self) -> Duration {
        self.step * (self.slots as u32 - 1)
    }
}

impl Timing {
    pub fn observe(&mut self, time: Duration) {
        self.add(Timing { count: 1, total: time, longest: time });
    }

    fn add(&mut self, other: Timing) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.longest = self.longest.max(other.longest);
    }

    pub fn mean(&self) -> Duration {
        Duration::from_micros((self.total.as_micros() / u128::from(self.count.max(1))) as u64)
    }
}

impl Activity {
    pub fn add(&mut self, other: &Activity) {
        self.finished = self.finished.plus(&other.finished);
        self.waits.add(other.waits);
        self.runs.add(other.runs);
    }
}

impl Period {
    pub fn add(&mut self, (queue, kind): &(Name, Name), activity: &Activity) {
        let named = [(queue.clone(), kind.clone()), (queue.clone(), Name::default())];
        let mut choices = named.into_iter().zip([KINDS_PER_PERIOD, QUEUES_PER_PERIOD]);
        let chosen = choices
            .find(|(key, most)| self.activity.len() < *most || self.activity.contains_key(key));
        self.activity
            .entry(chosen.map(|(key, _)| key).unwrap_or_default())
            .or_default()
            .add(activity);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_length_of_time_takes_a_fixed_number_of_slots() {
        let minutes = (0..200 * 24 * 60).map(|minute| Time::from_unix(minute * 60, 0));
        let slots: BTreeSet<i64> =
            minutes.flat_map(|time| RESOLUTIONS.map(|it| it.slot(time))).collect();
        assert_eq!(slots.len() as i64, RESOLUTIONS.iter().map(|it| it.slots).sum::<i64>());
    }

    #[test]
    fn made_up_names_cannot_grow_a_period_and_are_still_counted() {
        let (mut period, mut one) = (Period::default(), Activity::default());
        one.runs.observe(Duration::from_secs(1));
        for number in 0..10_000 {
            period.add(&(format!("q{}", number / 2).into(), format!("k{number}").into()), &one);
        }
        assert_eq!(period.activity.len(), QUEUES_PER_PERIOD + 1);
        assert_eq!(period.activity.values().map(|it| it.runs.count).sum::<u64>(), 10_000);
    }
}
