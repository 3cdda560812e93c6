//! Runs attempts, and turns every way that one can end into an outcome.

use std::{collections::BTreeMap, io, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::{Context, TaskError, attempt::Attempt, handlers::Handler, readiness::Check};
use crate::{
    limits,
    proto::{FailureReason, Hello, KindDefaults, Payload},
    trace,
};

/// Tokio's default, left for what handlers spawn beside their own threads.
const SPARE_BLOCKING_THREADS: usize = 512;

/// How one kind's attempts are run.
pub struct Monitor {
    /// What the worker declares for the kind.
    pub defaults: Option<KindDefaults>,
    /// Does the work.
    pub handler: Handler,
    /// For a handler that needs something of this machine.
    pub check: Option<Check>,
    /// How many run at once.
    pub slots: u32,
    /// For an assignment that brings none.
    pub timeout: Option<Duration>,
    /// From asking a handler to stop until dropping it.
    pub stop_grace: Duration,
    /// The handler only hands its work on. So it cannot block, and is never dropped.
    pub runs_elsewhere: bool,
}

/// The kinds that one stream serves.
pub struct Group {
    /// Its only kind's name, or that of the slots that its kinds share.
    pub name: String,
    /// How many attempts run at once, of all its kinds.
    pub slots: u32,
    /// By kind.
    pub monitors: BTreeMap<String, Arc<Monitor>>,
}

impl Group {
    /// What it says of its kinds and slots when its stream opens.
    pub fn hello(&self) -> Hello {
        let monitors = || self.monitors.iter().map(|(kind, it)| (kind.clone(), it));
        Hello {
            kinds: self.monitors.keys().cloned().collect(),
            slots: self.slots,
            defaults: monitors()
                .filter_map(|(kind, it)| Some((kind, it.defaults.clone()?)))
                .collect(),
            kind_slots: monitors()
                .map(|(kind, it)| (kind, it.slots))
                .filter(|(_, slots)| *slots < self.slots)
                .collect(),
            ..Hello::default()
        }
    }
}

/// A group's threads, started by its first task.
///
/// They are a runtime apart from the one that serves and sends heartbeats, and from other groups',
/// since nothing can stop a handler from blocking the thread that polls it.
pub struct Pool {
    group: Arc<Group>,
    runtime: Option<Runtime>,
    /// Runtimes that were made for fewer slots, and may still have attempts.
    outgrown: Vec<Runtime>,
}

impl Pool {
    /// A pool with no threads yet.
    pub fn new(group: Arc<Group>) -> Self {
        Pool { group, runtime: None, outgrown: Vec::new() }
    }

    /// Runs later attempts with this group's handlers.
    pub fn set_group(&mut self, group: Arc<Group>) {
        if group.slots > self.group.slots {
            self.outgrown.extend(self.runtime.take());
        }
        self.group = group;
    }

    /// Lets its threads go. The next attempt starts new ones.
    pub fn release(&mut self) {
        // An ordinary drop would wait for a thread that may never return.
        self.outgrown.drain(..).chain(self.runtime.take()).for_each(Runtime::shutdown_background);
    }

    /// Starts attempts, each of which will be finished.
    pub fn start(&mut self, batch: Vec<(Arc<Attempt>, Payload)>) {
        let group = self.group.clone();
        match self.runtime() {
            // Spawning from inside the runtime wakes its threads once a batch, not once a task.
            Ok(runtime) => drop(runtime.spawn(async move {
                for (attempt, input) in batch {
                    let Some(monitor) = group.monitors.get(&attempt.assignment.kind) else {
                        attempt.finish(Err("the worker does not run this kind".into()));
                        continue;
                    };
                    let span = span(&attempt);
                    tokio::spawn(monitor.clone().run(attempt, input).instrument(span));
                }
            })),
            Err(error) => {
                let error = TaskError::from(format!("cannot start the handler's threads: {error}"));
                batch.iter().for_each(|(attempt, _)| attempt.finish(Err(error.clone())));
            }
        }
    }

    /// Wakes an idle thread. Tokio lets one thread at a time watch timers and sockets, and if a
    /// handler blocks that one, the others sleep on until something wakes them.
    pub fn nudge(&self) {
        for runtime in self.outgrown.iter().chain(&self.runtime) {
            runtime.spawn(async {});
        }
    }

    fn runtime(&mut self) -> io::Result<Handle> {
        // Each change of thread would cost more than such a handler does.
        if self.group.monitors.values().all(|monitor| monitor.runs_elsewhere) {
            return Ok(Handle::current());
        }
        let runtime = match self.runtime.take() {
            Some(runtime) => runtime,
            None => Builder::new_multi_thread()
                .thread_name(format!("kind-{}", self.group.name))
                .max_blocking_threads(self.group.slots as usize + SPARE_BLOCKING_THREADS)
                .enable_all()
                .build()?,
        };
        Ok(self.runtime.insert(runtime).handle().clone())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release();
    }
}

impl Monitor {
    async fn run(self: Arc<Self>, attempt: Arc<Attempt>, input: Payload) {
        let _timer = self.start_timeout(&attempt);
        let result = AssertUnwindSafe(self.call(&attempt, input)).catch_unwind().await;
        let result = match (
            result.unwrap_or_else(|panic| Err(TaskError::of_panic(&*panic))),
            attempt.stop_reason(),
        ) {
            (Ok(result), _) if result.as_bytes().len() > limits::PAYLOAD_BYTES => {
                Err(TaskError::result_too_large())
            }
            (Ok(result), _) => attempt.check_files().map(|()| result),
            // A spawn, like a result, says that the work is complete.
            (Err(error), Some(reason)) if !error.is_spawn() => Err(stopped(reason)),
            (result, _) => result,
        };
        // An error's text may quote the payload, so it goes to the task and not to this log.
        match &result {
            Ok(_) => tracing::debug!("attempt succeeded"),
            Err(ending) if ending.is_spawn() => tracing::debug!("attempt spawned children"),
            Err(_) => {
                Span::current().record("otel.status_code", "ERROR");
                tracing::debug!(stopped = ?attempt.stop_reason(), "attempt gave no result");
            }
        }
        attempt.finish(result);
    }

    /// Calls the handler, and drops it if it outlasts the grace after a stop.
    async fn call(&self, attempt: &Arc<Attempt>, input: Payload) -> Result<Payload, TaskError> {
        if let Some(reason) = attempt.stop_reason() {
            return Err(stopped(reason));
        }
        let grace = async {
            attempt.stopping().await;
            // Boxed, so that attempts that are never stopped do not carry a timer around.
            Box::pin(tokio::time::sleep(self.stop_grace)).await;
        };
        tokio::select! {
            biased;
            result = (self.handler)(Context { attempt: attempt.clone() }, input) => result,
            () = grace, if !self.runs_elsewhere => Err("killed".into()),
        }
    }

    /// The server also stops an attempt that is late, but it may be out of reach.
    fn start_timeout(&self, attempt: &Arc<Attempt>) -> Option<AbortOnDropHandle<()>> {
        let assigned = attempt.assignment.timeout.and_then(|timeout| timeout.try_into().ok());
        let timeout = assigned.or(self.timeout).filter(|timeout| !timeout.is_zero())?;
        let late = attempt.clone();
        Some(AbortOnDropHandle::new(attempt.link.timers.spawn(async move {
            tokio::time::sleep(timeout).await;
            late.stop(FailureReason::TimedOut);
        })))
    }
}

fn span(attempt: &Attempt) -> Span {
    let assignment = &attempt.assignment;
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        task = assignment.task_id,
        kind = assignment.kind,
        attempt = assignment.attempt,
        otel.status_code = tracing::field::Empty,
    );
    trace::continue_from(&span, &assignment.traceparent);
    span
}

/// The failure of an attempt that was asked to stop.
pub fn stopped(reason: FailureReason) -> TaskError {
    let message = match reason {
        FailureReason::Cancelled => "the task was cancelled",
        FailureReason::TimedOut => "the attempt ran past its timeout",
        FailureReason::Interrupted => "the worker shut down",
        _ => "the worker lost its lease",
    };
    TaskError::new(reason, message.into())
}
