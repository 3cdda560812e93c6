use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Time;

/// In any span of time t, at most `burst + t * limit / per` attempts start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub limit: u32,
    /// Unset means a second.
    pub per: Option<Duration>,
    /// Zero means one.
    pub burst: u32,
}

impl Rate {
    pub fn interval(&self) -> Duration {
        let per = self.per.unwrap_or(Duration::from_secs(1));
        Duration::from_nanos(per.as_nanos().div_ceil(self.limit.max(1).into()) as u64)
    }

    fn interval_nanos(&self) -> i128 {
        self.interval().as_nanos() as i128
    }
}

/// How much of a rate has been used: the time, in nanoseconds, by which it is all paid back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter(i128);

fn nanos(time: Time) -> i128 {
    i128::from(time.0) * 1_000
}

impl Meter {
    /// The earliest time for the next start.
    pub fn opens(self, rate: &Rate) -> Time {
        let allowance = rate.interval_nanos() * i128::from(rate.burst.saturating_sub(1));
        Time(((self.0 - allowance + 999) / 1_000).clamp(0, i64::MAX.into()) as i64)
    }

    pub fn spend(&mut self, rate: &Rate, start: Time) {
        self.0 = self.0.max(nanos(start)) + rate.interval_nanos();
    }

    /// Whether it has nothing left to remember.
    pub fn is_rested(self, now: Time) -> bool {
        self.0 <= nanos(now)
    }

    /// Carries the starts still owed over to a new rate, so that a change takes effect at once.
    pub fn convert(&mut self, old: &Rate, new: &Rate, now: Time) {
        let owed = (self.0 - nanos(now)).max(0) as f64 / old.interval_nanos() as f64;
        let owed = owed.min(new.burst.max(1).into());
        self.0 = nanos(now) + (owed * new.interval_nanos() as f64).ceil() as i128;
    }
}
