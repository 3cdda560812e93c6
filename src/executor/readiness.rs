//! Whether this machine can run a kind. While it cannot, the kind's stream takes no tasks.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// Says what this machine lacks for a kind, such as its program.
pub type Check = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

/// One kind's readiness, which is logged whenever it changes.
pub struct Readiness {
    kind: String,
    check: Option<Check>,
    /// Set while it is not ready.
    next_check: Option<Instant>,
}

impl Readiness {
    /// Makes the first check. With none it is always ready.
    pub fn new(kind: String, check: Option<Check>) -> Self {
        let mut readiness = Readiness { kind, check, next_check: None };
        if let Some(why) = readiness.problem() {
            readiness.lose(&why);
        }
        readiness
    }

    /// Whether to take tasks.
    pub fn is_ready(&self) -> bool {
        self.next_check.is_none()
    }

    /// Notes that the kind cannot run.
    pub fn lose(&mut self, why: &str) {
        if self.is_ready() {
            tracing::error!(
                kind = self.kind,
                "{why}; taking none of its tasks until that is mended"
            );
            self.next_check = Some(Instant::now() + CHECK_EVERY);
        }
    }

    /// Waits until it is ready. Safe to cancel.
    pub async fn regained(&mut self) {
        while let Some(time) = self.next_check {
            sleep_until(time).await;
            self.next_check = self.problem().map(|_| Instant::now() + CHECK_EVERY);
        }
        tracing::info!(kind = self.kind, "the kind can run now; taking its tasks again");
    }

    fn problem(&self) -> Option<String> {
        self.check.as_ref().and_then(|check| check().err())
    }
}
