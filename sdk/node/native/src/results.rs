//! Hands over the results of a run of quick handlers together. Waking the worker's thread for each
//! would cost more than the handlers do.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use taskyard_sdk::{Attempt, Outcome, runtime};

/// The longest that a result waits for those after it, since the next handler may block.
const LONGEST_WAIT: Duration = Duration::from_millis(1);

type Waiting = Vec<(Arc<Attempt>, String)>;

#[derive(Default)]
pub struct Results(Arc<Mutex<Waiting>>);

impl Results {
    pub fn add(&self, attempt: Arc<Attempt>, result: String, more_follow: bool) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.push((attempt, result));
        if more_follow && waiting.len() > 1 {
            return;
        }
        drop(waiting);
        let waiting = self.0.clone();
        runtime().spawn(async move {
            if more_follow {
                tokio::time::sleep(LONGEST_WAIT).await;
            }
            let all = std::mem::take(&mut *waiting.lock().unwrap_or_else(PoisonError::into_inner));
            all.into_iter().for_each(|(attempt, result)| attempt.finish(Outcome::Result(result)));
        });
    }
}
