use std::time::Duration;

/// When to try again. Zero and `None` mean unset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RetryPolicy {
    pub max_attempts: u32,
    pub initial_backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
    pub max_snoozes: u32,
}

fn set_or(value: u32, fallback: u32) -> u32 {
    if value == 0 { fallback } else { value }
}

impl RetryPolicy {
    /// Fills in unset fields from `fallback`.
    pub fn or(self, fallback: RetryPolicy) -> RetryPolicy {
        RetryPolicy {
            max_attempts: set_or(self.max_attempts, fallback.max_attempts),
            initial_backoff: self.initial_backoff.or(fallback.initial_backoff),
            max_backoff: self.max_backoff.or(fallback.max_backoff),
            max_snoozes: set_or(self.max_snoozes, fallback.max_snoozes),
        }
    }

    pub fn attempts_allowed(&self) -> u32 {
        set_or(self.max_attempts, 3)
    }

    pub fn snoozes_allowed(&self) -> u32 {
        set_or(self.max_snoozes, 100)
    }

    pub fn longest_backoff(&self) -> Duration {
        self.max_backoff.unwrap_or(Duration::from_secs(3600))
    }

    /// The wait after this many failures. `chance`, from 0 to 1, takes off up to a fifth.
    pub fn backoff(&self, failures: u32, chance: f64) -> Duration {
        let initial = self.initial_backoff.unwrap_or(Duration::from_secs(1));
        let doubled = initial.as_secs_f64() * 2f64.powi(failures.clamp(1, 200) as i32 - 1);
        Duration::from_secs_f64(
            doubled.min(self.longest_backoff().as_secs_f64()) * (1.0 - chance / 5.0),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_cap_and_never_overflows() {
        let policy = RetryPolicy::default();
        let seconds = |failures, chance| policy.backoff(failures, chance).as_secs_f64();
        assert_eq!([seconds(1, 0.0), seconds(2, 0.0), seconds(5, 0.0)], [1.0, 2.0, 16.0]);
        assert_eq!(seconds(u32::MAX, 0.0), 3600.0);
        assert_eq!(seconds(u32::MAX, 1.0), 2880.0);
    }
}
