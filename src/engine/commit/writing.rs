//! The batch that is being written, and the heartbeat that keeps the lead.

use std::{sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::Instant};

use super::jobs::Answer;
use crate::{
    budget::Share,
    model::{Batch, Instruction, Now, StreamId},
    store::{Commit, Result, Writer},
};

/// How often a leader commits if nothing else makes it.
pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// For this long after a commit was sent, no other node can have taken over. They wait for 3 s.
pub const SURE_FOR: Duration = Duration::from_secs(2);

/// A sealed batch, with all that waits for it to be durable.
pub struct Sealed {
    pub number: u64,
    pub batch: Arc<Batch>,
    pub now: Now,
    pub instructions: Vec<(StreamId, Instruction)>,
    pub answers: Vec<Answer>,
    pub _shares: Vec<Share>,
}

pub struct Writing {
    /// Unset while a write is under way.
    writer: Option<Writer>,
    work: Option<JoinHandle<Result<Writer>>>,
    /// The batch that the write under way will make durable, if it has one.
    pub sealed: Option<Sealed>,
    /// When the latest commit was sent.
    pub sent: Instant,
}

impl Writing {
    pub fn new(writer: Writer, sent: Instant) -> Writing {
        Writing { writer: Some(writer), work: None, sealed: None, sent }
    }

    pub fn is_idle(&self) -> bool {
        self.writer.is_some()
    }

    pub fn commit(&mut self, commit: Commit, sealed: Sealed) {
        (self.sent, self.sealed) = (Instant::now(), Some(sealed));
        self.work = self.writer.take().map(|writer| writer.commit(commit));
    }

    pub fn reclaim_space(&mut self) {
        self.work = self.writer.take().map(Writer::reclaim_space);
    }

    /// Waits for the work under way, and gives the batch that is then durable.
    pub async fn done(&mut self) -> Result<Option<Sealed>> {
        let Some(work) = &mut self.work else { return std::future::pending().await };
        let writer = joined(work).await;
        self.work = None;
        self.writer = Some(writer?);
        Ok(self.sealed.take())
    }
}

pub async fn joined<T>(work: &mut JoinHandle<T>) -> T {
    match work.await.map_err(|error| error.try_into_panic()) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this too.
        Err(Err(_)) => std::future::pending().await,
    }
}
