use std::time::Duration;

use super::Time;

/// In any span of time t, at most `burst + t * limit / per` attempts start.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// How much of a rate has been used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateUse {
    pub rate: Rate,
    /// When the whole burst is available again, in nanoseconds on the steady clock. Each start puts it
    /// one interval later, as in the generic cell rate algorithm.
    pub paid_by: i128,
}

fn nanos(time: Time) -> i128 {
    i128::from(time.0) * 1_000
}

impl RateUse {
    pub fn new(rate: Rate) -> RateUse {
        RateUse { rate, paid_by: 0 }
    }

    /// The earliest time for the next start.
    pub fn opens(self) -> Time {
        let allowance = self.rate.interval_nanos() * i128::from(self.rate.burst.saturating_sub(1));
        Time(((self.paid_by - allowance + 999) / 1_000).clamp(0, i64::MAX.into()) as i64)
    }

    pub fn after_start(self, start: Time) -> RateUse {
        RateUse { paid_by: self.paid_by.max(nanos(start)) + self.rate.interval_nanos(), ..self }
    }

    /// Whether the whole burst is available, so that the record can be dropped.
    pub fn is_paid(self, now: Time) -> bool {
        self.paid_by <= nanos(now)
    }

    /// Converts what was used when the rate `changed` to the new rate. That is worked out at each
    /// use, so that changing the rate of a million keys touches none of them.
    pub fn under(self, rate: Rate, changed: Time) -> RateUse {
        if rate == self.rate {
            return self;
        }
        let owed =
            (self.paid_by - nanos(changed)).max(0) as f64 / self.rate.interval_nanos() as f64;
        let owed = owed.min(rate.burst.max(1).into()) * rate.interval_nanos() as f64;
        RateUse { rate, paid_by: nanos(changed) + owed.ceil() as i128 }
    }
}
