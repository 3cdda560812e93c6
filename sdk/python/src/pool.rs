//! Long-lived processes that run plain functions, one call each at a time.

use std::{
    collections::VecDeque,
    ffi::OsString,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::try_join_all;
use pyo3::prelude::*;
use taskyard_sdk::Error;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    call::Call,
    child::{Child, Job, Ran},
};

/// How long an outcome is held back for a process's successor, so that the next task's timeout is
/// not spent waiting for it.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(2);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

#[pyclass(frozen)]
pub struct Pool(pub Arc<Processes>);

pub struct Processes {
    command: Vec<OsString>,
    setup: String,
    stop_grace: Duration,
    jobs: Mutex<VecDeque<Job>>,
    arrived: Notify,
    closed: CancellationToken,
    tasks: TaskTracker,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(command: Vec<OsString>, setup: String, stop_grace: Duration) -> Pool {
        let (jobs, arrived, closed, tasks) = Default::default();
        Pool(Arc::new(Processes { command, setup, stop_grace, jobs, arrived, closed, tasks }))
    }

    /// Starts the processes, and fails unless all become ready.
    fn start(&self, size: usize) -> Call {
        let pool = self.0.clone();
        Call::new(async move {
            let children =
                try_join_all((0..size).map(|_| Child::start(&pool.command, &pool.setup)));
            let failed = |why| Error::invalid(format!("a process for tasks did not start: {why}"));
            for child in children.await.map_err(failed)? {
                pool.tasks.spawn(pool.clone().work(child));
            }
            Ok(())
        })
    }

    fn close(&self) -> Call {
        let pool = self.0.clone();
        Call::infallible(async move {
            pool.closed.cancel();
            pool.tasks.close();
            pool.tasks.wait().await;
        })
    }
}

impl Processes {
    pub fn push(&self, job: Job) {
        self.jobs().push_back(job);
        self.arrived.notify_one();
    }

    /// Drops the jobs that were stopped before a process was free, which ends their attempts.
    pub fn drop_stopped(&self) {
        self.jobs().retain(|job| !job.attempts.iter().all(|it| it.inner.context.is_stopping()));
    }

    fn jobs(&self) -> MutexGuard<'_, VecDeque<Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn pop(&self) -> Job {
        loop {
            let mut arrived = pin!(self.arrived.notified());
            arrived.as_mut().enable();
            if let Some(job) = self.jobs().pop_front() {
                return job;
            }
            arrived.await;
        }
    }

    /// Keeps one process at work, or its successors, until the pool closes.
    async fn work(self: Arc<Self>, mut child: Child) {
        loop {
            let job = tokio::select! {
                biased;
                () = self.closed.cancelled() => return child.retire().await,
                () = child.ended() => None,
                job = self.pop() => Some(job),
            };
            let mut finish = None;
            if let Some(job) = job {
                let running = self.closed.run_until_cancelled(child.run(&job, self.stop_grace));
                let Some(Ran { outcomes, is_reusable }) = running.await else { return };
                let endings = job.attempts.into_iter().zip(outcomes);
                let report = || endings.for_each(|(it, outcome)| it.inner.finish(outcome));
                if is_reusable {
                    report();
                    continue;
                }
                finish = Some(report);
            } else {
                tracing::warn!("an idle process {}; starting another", child.death().await);
            }
            // Before the outcome, so that a task which was stopped has nothing left running.
            child.retire().await;
            let mut successor = pin!(self.closed.run_until_cancelled(self.successor()));
            let early = timeout(SUCCESSOR_WAIT, &mut successor).await;
            finish.into_iter().for_each(|report| report());
            let next = match early {
                Ok(next) => next,
                Err(_) => successor.await,
            };
            let Some(next) = next else { return };
            child = next;
        }
    }

    async fn successor(&self) -> Child {
        loop {
            match Child::start(&self.command, &self.setup).await {
                Ok(child) => return child,
                Err(why) => tracing::error!("a process for tasks did not start: {why}"),
            }
            sleep(RESTART_PAUSE).await;
        }
    }
}
