use std::{
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970, by the database's clock.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub i64);

impl Time {
    /// Rounds up, so that nothing starts early.
    pub fn from_unix(seconds: i64, nanos: u32) -> Time {
        Time(seconds.saturating_mul(1_000_000)) + Duration::from_nanos(nanos.into())
    }

    /// Whole seconds since 1970, and the nanoseconds after them.
    pub fn to_unix(self) -> (i64, u32) {
        (self.0.div_euclid(1_000_000), self.0.rem_euclid(1_000_000) as u32 * 1_000)
    }

    /// How long after `earlier` this is; zero if it is not after.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// The earlier of two times that may each be absent.
    pub fn earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
        a.into_iter().chain(b).min()
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000).try_into().unwrap_or(i64::MAX)
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Time {
        Time(time.as_microsecond())
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(micros(duration)))
    }
}
