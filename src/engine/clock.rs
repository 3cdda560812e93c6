use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::Time;

/// The database's clock, carried forward from its last reading by this machine's steady one.
pub struct Clock(Mutex<(Time, Instant)>);

impl Default for Clock {
    fn default() -> Clock {
        Clock(Mutex::new((jiff::Timestamp::now().into(), Instant::now())))
    }
}

impl Clock {
    pub fn set(&self, now: Time) {
        *self.0.lock() = (now, Instant::now());
    }

    pub fn now(&self) -> Time {
        let (time, read) = *self.0.lock();
        time + read.elapsed()
    }

    /// When the database's clock will show `time`.
    pub fn instant(&self, time: Time) -> Instant {
        let (then, read) = *self.0.lock();
        read + time.since(then).min(crate::limits::DURATION)
    }
}
