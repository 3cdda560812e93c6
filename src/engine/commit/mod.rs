//! The loop that makes every change.
//!
//! Requests are decided as they come, into the open batch, while the batch before it is being written
//! and while rows are loaded for those that lack some. When that write ends, the open batch is sealed and
//! written in its turn. There is no timer for gathering: alone, a request commits at once.

mod admission;
mod jobs;
mod loads;
mod takeover;
mod writing;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

pub use admission::{Mode, Submission, Submitted};
use futures::FutureExt;
pub use jobs::{Job, reply};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use self::{
    admission::Admission,
    jobs::{Jobs, Owed, Reply},
    loads::Loads,
    writing::{HEARTBEAT, SURE_FOR, Sealed, Writing},
};
use super::{Engine, Result, clock};
use crate::{
    limits,
    model::{
        Batch, Core, Deadline, Refusal, Time,
        decide::{Halt, attempts, cascade, queues, schedules, upkeep, workers},
    },
    store::{Commit, CommitHeader, Damaged, Leadership, Purpose, metadata::Edits},
};

/// How often leases are looked at, and how many of those times make one sweep.
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 10;
/// Freeing more tasks than this takes longer than letting others run first.
const MANY: usize = 100;

pub enum Request {
    Submit(Submission),
    Job(Job),
    Inspect(Reply),
    Resign,
}

pub struct CommitLoop {
    engine: Engine,
    inbox: mpsc::UnboundedReceiver<Request>,
    core: Core,
    jobs: Jobs,
    admission: Admission,
    owed: Owed,
    loads: Loads,
    writing: Writing,
    /// What the latest commit said of this leader.
    leadership: Leadership,
    is_resigning: bool,
    /// Since when, on the wall clock, the service has been able to fire schedules.
    resumed: Option<Time>,
    /// Something that the last batch had no room for is waiting for the next.
    has_more: bool,
    /// Schedules are due, but lack rows.
    is_firing_stalled: bool,
    /// Leases have run out, and their attempts lack rows.
    is_dismissing: bool,
    /// The next batch sweeps, as each does for as long as that finds much.
    is_sweeping: bool,
    /// SQLite's file is to be shrunk before the next commit.
    wants_space: bool,
    /// The last durable batch and its number, until its memory is freed.
    spent: Option<(u64, Arc<Batch>)>,
    last_tick: Instant,
    ticks: u64,
}

impl CommitLoop {
    pub async fn take_over(
        engine: Engine,
        inbox: mpsc::UnboundedReceiver<Request>,
        last: CommitHeader,
        token: u64,
        is_alone: bool,
    ) -> Result<CommitLoop> {
        let has_gone_back = engine.node.clock.continue_from(last.now);
        let (mut core, (writer, sent), damaged) =
            takeover::take_over(&engine.node, last, token).await?;
        queues::ensure_default(&mut core);
        if has_gone_back {
            schedules::follow_step_back(&mut core);
        }
        engine.timers.begin(&core);
        engine.hub.publish(&[], core.now.wall);
        let mut commits = CommitLoop {
            inbox,
            core,
            jobs: Jobs::default(),
            admission: Admission::default(),
            owed: Owed::default(),
            loads: Loads::new(engine.node.store.db(Purpose::Load)),
            writing: Writing::new(writer, sent),
            leadership: Leadership::default(),
            is_resigning: false,
            resumed: None,
            has_more: true,
            is_firing_stalled: false,
            is_dismissing: false,
            is_sweeping: false,
            wants_space: false,
            spent: None,
            last_tick: Instant::now(),
            ticks: 0,
            engine,
        };
        commits.note_durable();
        commits.set_aside(damaged);
        if is_alone {
            commits.jobs.push(Job::new(|core| Ok(workers::dismiss_embedded(core)?)));
        }
        Ok(commits)
    }

    pub async fn run(mut self) {
        // A panic ends the term, as a failed commit does, and not the process.
        let cause = match AssertUnwindSafe(self.serve()).catch_unwind().await {
            Ok(Ok(())) => Refusal::ShuttingDown,
            Ok(Err(refusal)) => refusal,
            Err(_) => Refusal::DatabaseUnavailable("a commit panicked".into()),
        };
        // Even after a resignation, since what is left unanswered may have been stored.
        *self.engine.cause.lock() = Some(cause);
        self.engine.ended.cancel();
        self.engine.streams.clear();
    }

    async fn serve(&mut self) -> Result<()> {
        while !(self.leadership.has_resigned && self.writing.is_idle()) {
            let (mut durable, wake) = (None, self.next_wake());
            let has_rows = tokio::select! {
                biased;
                done = self.writing.done() => {
                    durable = done?.inspect(|_| self.note_durable());
                    false
                }
                (wants, found) = self.loads.next() => {
                    let damaged = self.loads.take_in(&mut self.core, &wants, found?);
                    self.jobs.after_load();
                    self.set_aside(damaged);
                    true
                }
                Some(request) = self.inbox.recv() => {
                    self.take(request);
                    false
                }
                () = until(wake) => false,
            };
            // It goes out first, so that nothing of the next batch can overtake it.
            if let Some(sealed) = durable {
                let took = self.writing.sent.elapsed();
                self.engine.has_committed.cancel();
                self.engine.node.counters.committed(&sealed.batch.changes, sealed.now, took);
                self.publish(sealed, true);
            }
            while let Ok(request) = self.inbox.try_recv() {
                self.take(request);
            }
            self.decide(has_rows);
            if self.writing.is_idle() && !self.leadership.has_resigned {
                self.seal();
            }
            self.loads.start(&mut self.core, || self.jobs.is_deep());
            if let Some((number, spent)) = self.spent.take() {
                // Freeing memory waits until the answers and the next write are on their way.
                if spent.changes.len() > MANY {
                    tokio::task::yield_now().await;
                }
                drop(spent);
                self.core.evict(self.loads.horizon(number));
            }
        }
        Ok(())
    }

    fn take(&mut self, request: Request) {
        match request {
            Request::Submit(submission) => self.admission.push(submission),
            Request::Job(job) => self.jobs.push(job),
            // With nothing decided since, it can go out with the batch that is being written.
            Request::Inspect(reply) => match &mut self.writing.sealed {
                Some(sealed)
                    if self.core.batch_size() == 0
                        && self.owed.replies.is_empty()
                        && self.writing.sent.elapsed() < SURE_FOR =>
                {
                    sealed.answers.push(reply(&self.core))
                }
                _ => self.owed.replies.push(reply),
            },
            Request::Resign => {
                *self.engine.cause.lock() = Some(Refusal::ShuttingDown);
                self.engine.ended.cancel();
                self.inbox.close();
                self.is_resigning = true;
            }
        }
    }

    fn set_aside(&mut self, damaged: Damaged) {
        for (seq, damage) in damaged {
            self.jobs.push_front(Job::new(move |core| Ok(upkeep::set_aside(core, seq, &damage)?)));
        }
    }

    /// Adds what has arrived to the open batch.
    fn decide(&mut self, has_rows: bool) {
        let (last, core) = (self.core.now, &mut self.core);
        core.now = clock::after(last, self.engine.now());
        if core.now.wall < last.wall {
            schedules::follow_step_back(core);
        }
        if core.now.wall < last.wall || core.now.wall.since(last.wall) > SURE_FOR {
            self.resumed = None;
        }
        self.jobs.run(core, &mut self.owed);
        if has_rows {
            self.admission.after_load(core, &mut self.owed);
            self.is_dismissing =
                self.is_dismissing && workers::age_leases(core, Duration::ZERO).is_err();
        }
        self.admission.admit_fresh(core, &mut self.owed);
        if self.admission.next_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            self.admission.turn_away();
        }
        if self.last_tick.elapsed() >= TICK {
            self.tick();
        }
    }

    fn tick(&mut self) {
        // Time in which this node was itself frozen counts against no worker.
        let elapsed =
            std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().min(2 * TICK);
        for (worker, stream) in self.engine.streams.take_heard() {
            workers::hear(&mut self.core, worker, stream);
        }
        self.is_dismissing = workers::age_leases(&mut self.core, elapsed).is_err();
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_SWEEP) {
            (self.is_sweeping, self.has_more) = (true, true);
            self.core.new_tags.flush();
            self.admission.turn_away();
            self.wants_space = !self.engine.node.store.is_shared();
        }
    }

    /// Does what goes last into a batch, and begins to write it.
    fn seal(&mut self) {
        if std::mem::take(&mut self.wants_space) {
            return self.writing.reclaim_space();
        }
        let (core, node) = (&mut self.core, &self.engine.node);
        let is_serving = *node.is_serving.borrow();
        let resumed = is_serving.then(|| *self.resumed.get_or_insert(core.now.wall));
        let fired = resumed.map_or(Ok(()), |resumed| schedules::fire_due(core, resumed));
        self.is_sweeping = self.is_sweeping && upkeep::sweep(core);
        let has_cascades = cascade::run(core);
        self.admission.admit_waiting(core, &mut self.owed);
        let has_starts = !self.is_resigning && attempts::dispatch(core);
        self.is_firing_stalled = fired == Err(Halt::Missing);
        self.has_more = fired == Err(Halt::Later)
            || self.is_sweeping
            || has_cascades
            || has_starts
            || self.admission.can_move(core);

        let (number, mut batch) = (core.cache.batch(), core.seal());
        let Owed { replies, shares } = std::mem::take(&mut self.owed);
        let instructions = std::mem::take(&mut batch.instructions);
        let (batch, now) = (Arc::new(batch), core.now);
        let answers = replies.into_iter().map(|reply| reply(core)).collect();
        let sealed =
            Sealed { number, batch: batch.clone(), now, instructions, answers, _shares: shares };
        self.jobs.after_seal();
        self.admission.after_seal();

        let address = if is_serving { node.address.clone() } else { String::new() };
        let leadership = Leadership { address, has_resigned: self.is_resigning };
        let mut edits = Edits::take(&mut core.metadata);
        self.engine.history.store(node, now.wall, self.is_resigning, &mut edits);
        let is_news = std::mem::replace(&mut self.leadership, leadership.clone()) != leadership;
        let is_needed = match node.store.is_shared() {
            true => is_news || self.writing.sent.elapsed() >= HEARTBEAT,
            // After a failed commit, it tries one now and then to see whether the database is back.
            false => !self.engine.has_committed.is_cancelled() && self.ticks >= TICKS_PER_SWEEP,
        };
        if is_needed || !batch.is_empty() || !edits.is_empty() {
            self.writing.commit(Commit { batch, edits, now, head: core.head, leadership }, sealed);
        } else {
            self.publish(sealed, false);
        }
    }

    fn note_durable(&mut self) {
        let is_shared = self.engine.node.store.is_shared();
        *self.engine.sure_until.lock() =
            self.writing.sent + if is_shared { SURE_FOR } else { limits::DURATION };
    }

    /// Sends a durable batch's replies and instructions, and tells watchers of its changes.
    fn publish(&mut self, sealed: Sealed, was_written: bool) {
        let Sealed { number, batch, now, instructions, answers, .. } = sealed;
        for (worker, stream) in self.engine.streams.send(instructions, &self.engine.node.clock) {
            workers::set_backed_up(&mut self.core, worker, stream, true);
        }
        if was_written {
            self.engine.hub.publish(&batch.changes, now.wall);
            self.engine.timers.note(&batch.changes, now);
        }
        self.engine.node.counters.happened(&batch.events);
        answers.into_iter().for_each(|answer| answer());
        if was_written || self.spent.is_none() {
            self.spent = Some((number, batch));
        }
    }

    /// When there is next something to do, if nothing arrives.
    fn next_wake(&self) -> Option<Instant> {
        let is_idle = self.writing.is_idle();
        if self.jobs.has_ready() || self.admission.has_fresh() || (is_idle && self.has_more) {
            return None;
        }
        let firing = schedules::next_due(&self.core)
            .filter(|_| self.resumed.is_some() && !self.is_firing_stalled);
        let firing = firing.map(|time| self.core.now.on_steady(Deadline::Wall(time)));
        let times = firing.into_iter().chain(upkeep::next_alarm(&self.core)).filter(|_| is_idle);
        let instants = times.map(|time| self.engine.node.clock.instant(time));
        Some(
            instants
                .chain(self.admission.next_deadline())
                .fold(self.last_tick + TICK, Instant::min),
        )
    }
}

/// Without a time it only lets other tasks run, where a timer would take a millisecond.
async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => tokio::task::yield_now().await,
    }
}
