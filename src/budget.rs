//! The memory that a process spends on work in progress, however much it is asked to do.
//!
//! With all five budgets full, a single node stays within 512 MiB. A user that could keep its memory
//! for long, or that queues for it, gets only a part of its budget, so it cannot shut the others out.
//! `docs/guarantees.md` says what a caller sees when one is used up.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::model::Refusal;

/// Large requests that are being read.
static REQUESTS: Budget = Budget::new(144 << 20);
/// Submits that have been read and not yet committed.
pub static SUBMITS: Budget = Budget::new(96 << 20);
/// Workers' reports, and commands such as Cancel, that wait for a commit. They are what ends an
/// overload, so they never compete with submits.
pub static COMMANDS: Budget = Budget::new(32 << 20);
/// Large replies that their callers have yet to take. `web/peer.rs` counts them, with who holds each.
pub const REPLIES: usize = 48 << 20;
/// Tasks that the leader keeps so as not to read them back.
pub const CACHE: usize = 48 << 20;

pub static CALLS: Budget = REQUESTS.one_part_in(3);
/// A stream keeps its buffer for as long as it waits for a full queue.
pub static STREAMS: Budget = REQUESTS.one_part_in(3);
pub static UPLOADS: Budget = REQUESTS.one_part_in(4);
/// HTTP bodies are read before their caller is known.
pub static HTTP_BODIES: Budget = REQUESTS.one_part_in(4);
/// Submits that wait for a full queue or, on a node that forwards, for the leader's answer.
pub static WAITING: Budget = SUBMITS.one_part_in(3);
/// Streams wait for memory where other submits are refused, so they would end up with all of it.
pub static STREAMED_SUBMITS: Budget = SUBMITS.one_part_in(6);

/// A message of up to this size is not counted, so that small calls pass while large ones are refused.
pub const SMALL_MESSAGE: usize = 16 << 10;

pub struct Budget {
    pub size: usize,
    /// A permit for each byte.
    free: Semaphore,
    /// The budget that this is a part of.
    whole: Option<&'static Semaphore>,
}

/// Bytes of a budget, given back when this is dropped.
pub struct Share {
    own: SemaphorePermit<'static>,
    _of_whole: Option<SemaphorePermit<'static>>,
}

impl Budget {
    const fn new(size: usize) -> Budget {
        Budget { size, free: Semaphore::const_new(size), whole: None }
    }

    const fn one_part_in(&'static self, parts: usize) -> Budget {
        let size = self.size / parts;
        Budget { size, free: Semaphore::const_new(size), whole: Some(&self.free) }
    }

    /// Takes this many bytes if they are free now. More than the budget has counts as all of it.
    pub fn try_take(&'static self, bytes: usize) -> Result<Share, Refusal> {
        let take = |free: &'static Semaphore| {
            free.try_acquire_many(bytes.min(self.size) as u32).map_err(|_| Refusal::Overloaded)
        };
        Ok(Share { own: take(&self.free)?, _of_whole: self.whole.map(take).transpose()? })
    }

    /// As [`Budget::try_take`], but waits its turn.
    pub async fn take(&'static self, bytes: usize) -> Share {
        let take = async |free: &'static Semaphore| {
            free.acquire_many(bytes.min(self.size) as u32).await.expect("it is never closed")
        };
        let own = take(&self.free).await;
        match self.whole {
            Some(whole) => Share { own, _of_whole: Some(take(whole).await) },
            None => Share { own, _of_whole: None },
        }
    }

    /// Counts a share of the whole budget against this part too. Returns false if it does not fit.
    pub fn adopt(&'static self, share: &mut Share) -> bool {
        let Ok(own) = self.free.try_acquire_many(share.bytes() as u32) else { return false };
        share._of_whole = Some(std::mem::replace(&mut share.own, own));
        true
    }
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.own.num_permits()
    }

    /// Gives all its bytes back at once.
    pub fn release(&mut self) {
        (_, self._of_whole) = (self.own.split(self.bytes()), None);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_part_that_is_full_or_queued_for_leaves_the_rest_to_others() {
        static WHOLE: Budget = Budget::new(90);
        static PART: Budget = WHOLE.one_part_in(3);
        let held = PART.try_take(30).unwrap();
        let mut queued = Box::pin(PART.take(30));
        assert!((&mut queued).now_or_never().is_none());

        let mut rest = WHOLE.try_take(60).unwrap();
        assert!(WHOLE.try_take(1).is_err());
        drop(held);
        queued.now_or_never().unwrap();
        assert!(!PART.adopt(&mut rest));
        rest.release();

        let mut adopted = WHOLE.try_take(30).unwrap();
        assert!(PART.adopt(&mut adopted));
        assert!(PART.try_take(1).is_err() && WHOLE.try_take(61).is_err());
        drop(adopted);
        assert!(PART.try_take(30).is_ok() && WHOLE.try_take(90).is_ok());
    }
}
