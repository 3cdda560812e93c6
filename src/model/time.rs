use std::{
    ops::{Add, Sub},
    time::Duration,
};

/// Microseconds since 1970, on one of the two clocks of [`Now`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
}

/// One moment on the service's two clocks. They agree until the wall clock is stepped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Now {
    /// The database's clock: for run times, cron, and the times that callers see.
    pub wall: Time,
    /// Never steps: for delays, backoffs, timeouts and rates.
    pub steady: Time,
}

/// A moment to wait for, on the clock that it was given by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deadline {
    Wall(Time),
    Steady(Time),
}

impl Now {
    pub fn after(self, duration: Duration) -> Deadline {
        Deadline::Steady(self.steady + duration)
    }

    pub fn has_passed(self, deadline: Deadline) -> bool {
        self.on_steady(deadline) <= self.steady
    }

    pub fn on_steady(self, deadline: Deadline) -> Time {
        match deadline {
            Deadline::Wall(time) => Time(time.0 + (self.steady.0 - self.wall.0)),
            Deadline::Steady(time) => time,
        }
    }

    pub fn on_wall(self, deadline: Deadline) -> Time {
        Time(self.on_steady(deadline).0 - (self.steady.0 - self.wall.0))
    }
}

impl Add<Duration> for Now {
    type Output = Now;

    fn add(self, duration: Duration) -> Now {
        Now { wall: self.wall + duration, steady: self.steady + duration }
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
