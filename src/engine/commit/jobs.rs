//! Decisions on their way to an answer.

use std::collections::VecDeque;

use foldhash::HashSet;
use tokio::sync::oneshot;

use super::loads::DEEP;
use crate::budget::Share;
use crate::model::{
    Core, Refusal, WorkerId,
    decide::{Decision, Halt},
};

/// Makes an answer from how things stand when a batch is sealed.
pub type Reply = Box<dyn FnOnce(&Core) -> Answer + Send>;
/// Sends it, once that batch is durable.
pub type Answer = Box<dyn FnOnce() + Send>;

pub fn reply<T: Send + 'static>(
    show: impl FnOnce(&Core) -> T + Send + 'static,
    to: oneshot::Sender<T>,
) -> Reply {
    Box::new(move |core| {
        let answer = show(core);
        Box::new(move || drop(to.send(answer)))
    })
}

type Run = Box<dyn FnMut(&mut Core) -> Result<Option<Reply>, Halt> + Send>;

pub struct Job {
    run: Run,
    /// One worker's jobs run in the order in which they came.
    worker: Option<WorkerId>,
    share: Option<Share>,
    loads: u32,
}

impl Job {
    /// A job whose answer nobody waits for.
    pub fn new(mut decision: impl FnMut(&mut Core) -> Decision<()> + Send + 'static) -> Job {
        Job::of(Box::new(move |core| decision(core).map(|()| None)))
    }

    /// A job that needs no rows, and so cannot halt.
    pub fn simple(mut change: impl FnMut(&mut Core) + Send + 'static) -> Job {
        Job::new(move |core| {
            change(core);
            Ok(())
        })
    }

    pub fn answering<T: Send + 'static, U: Send + 'static>(
        mut decision: impl FnMut(&mut Core) -> Decision<T> + Send + 'static,
        show: impl FnOnce(T, &Core) -> U + Send + 'static,
        to: oneshot::Sender<Result<U, Refusal>>,
    ) -> Job {
        let mut rest = Some((show, to));
        Job::of(Box::new(move |core| {
            let outcome = match decision(core) {
                Ok(done) => Ok(done),
                Err(Halt::Refused(refusal)) => Err(refusal),
                Err(halt) => return Err(halt),
            };
            Ok(rest.take().map(|(show, to)| reply(|core| outcome.map(|done| show(done, core)), to)))
        }))
    }

    fn of(run: Run) -> Job {
        Job { run, worker: None, share: None, loads: 0 }
    }

    pub fn holding(self, share: Share) -> Job {
        Job { share: Some(share), ..self }
    }

    pub fn in_order_of(self, worker: WorkerId) -> Job {
        Job { worker: Some(worker), ..self }
    }
}

/// The replies to send, and the shares of memory to free, once the open batch is durable.
#[derive(Default)]
pub struct Owed {
    pub replies: Vec<Reply>,
    pub shares: Vec<Share>,
}

#[derive(Default)]
pub struct Jobs {
    ready: VecDeque<Job>,
    /// Waiting for a load, or behind a job of the same worker that is.
    lacking: VecDeque<Job>,
    stalled_workers: HashSet<WorkerId>,
    /// Waiting for the next batch.
    later: Vec<Job>,
}

impl Jobs {
    pub fn push(&mut self, job: Job) {
        self.ready.push_back(job);
    }

    pub fn push_front(&mut self, job: Job) {
        self.ready.push_front(job);
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn is_deep(&self) -> bool {
        self.lacking.iter().any(|job| job.loads >= DEEP)
    }

    pub fn run(&mut self, core: &mut Core, owed: &mut Owed) {
        while let Some(mut job) = self.ready.pop_front() {
            if job.worker.is_some_and(|worker| self.stalled_workers.contains(&worker)) {
                self.lacking.push_back(job);
                continue;
            }
            let size = core.batch_size();
            match (job.run)(core) {
                Err(Halt::Missing) => {
                    job.loads = if core.batch_size() > size { 0 } else { job.loads + 1 };
                    self.stalled_workers.extend(job.worker);
                    self.lacking.push_back(job);
                }
                Err(Halt::Later) => self.later.push(Job { loads: 0, ..job }),
                done => {
                    owed.replies.extend(done.ok().flatten());
                    owed.shares.extend(job.share);
                }
            }
            core.settle();
        }
    }

    pub fn after_load(&mut self) {
        self.lacking.append(&mut self.ready);
        std::mem::swap(&mut self.lacking, &mut self.ready);
        self.stalled_workers.clear();
    }

    pub fn after_seal(&mut self) {
        self.ready.extend(self.later.drain(..));
    }
}
