//! The service's two clocks.
//!
//! Both run by this machine's monotonic clock, and are kept in line with the database's. When that
//! steps, only the wall clock follows, so that leases, rates and backoffs carry on.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::{Now, Time};

/// A smaller difference from the database's clock is drift, and moves both clocks.
const STEP: Duration = Duration::from_secs(1);
/// How long a step forward must last to be followed, since what it starts or removes cannot be undone.
const CONFIRMATION: Duration = Duration::from_secs(10);

pub struct Clock(Mutex<State>);

struct State {
    /// What the clocks showed at `read`.
    now: Now,
    read: Instant,
    /// Since when the database's clock has been a step ahead.
    ahead_since: Option<Instant>,
}

impl State {
    fn at(&self, instant: Instant) -> Now {
        self.now + instant.saturating_duration_since(self.read)
    }
}

impl Clock {
    pub fn new(time: Time) -> Clock {
        let now = Now { wall: time, steady: time };
        Clock(Mutex::new(State { now, read: Instant::now(), ahead_since: None }))
    }

    pub fn now(&self) -> Now {
        self.0.lock().at(Instant::now())
    }

    /// When the steady clock will show `time`.
    pub fn instant(&self, time: Time) -> Instant {
        let state = self.0.lock();
        state.read + time.since(state.now.steady).min(crate::limits::DURATION)
    }

    /// Adjusts to `time`, which the database's clock showed at some moment between `asked` and now.
    pub fn observe(&self, time: Time, asked: Instant) {
        let (mut state, read) = (self.0.lock(), Instant::now());
        let now = state.at(read);
        let wall = now.wall.clamp(time, time + (read - asked));
        let is_ahead = wall.since(now.wall) > STEP;
        if is_ahead && state.ahead_since.get_or_insert(read).elapsed() < CONFIRMATION {
            return;
        }
        let drift = wall.0 - now.wall.0;
        let steady = if is_ahead || now.wall.since(wall) > STEP {
            tracing::warn!(seconds = drift / 1_000_000, "the database's clock has stepped");
            now.steady
        } else {
            Time(now.steady.0 + drift)
        };
        *state = State { now: Now { wall, steady }, read, ahead_since: None };
    }

    /// Carries the steady clock on from the last leader's. Returns true if the wall clock has gone back.
    pub(super) fn continue_from(&self, last: Now) -> bool {
        let mut state = self.0.lock();
        let wall = state.at(Instant::now()).wall;
        let has_gone_back = last.wall.since(wall) > STEP;
        let lead = last.steady.0 - if has_gone_back { wall.0 } else { last.wall.0 };
        state.now.steady = Time(state.now.wall.0 + lead);
        has_gone_back
    }
}

/// The time for a decision: `now`, but later than the last decision's, unless the wall clock has stepped.
pub(super) fn after(last: Now, now: Now) -> Now {
    now + (last.steady + Duration::from_micros(1)).since(now.steady)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);
    const START: Time = Time(1_800_000_000_000_000);

    #[test]
    fn a_step_back_moves_the_wall_clock_alone() {
        let clock = Clock::new(START);
        clock.observe(START - HOUR, Instant::now());
        let now = clock.now();
        assert!(now.wall < START - HOUR / 2 && now.steady >= START, "{now:?}");
    }

    #[test]
    fn a_step_forward_is_not_followed_at_once() {
        let clock = Clock::new(START);
        clock.observe(START + HOUR, Instant::now());
        assert!(clock.now().wall < START + HOUR / 2);
    }

    #[test]
    fn a_new_leaders_steady_clock_never_goes_back() {
        let (clock, last) =
            (Clock::new(START), Now { wall: START + HOUR, steady: START + 2 * HOUR });
        assert!(clock.continue_from(last));
        assert!((last.steady..last.steady + HOUR / 2).contains(&clock.now().steady));
    }
}
