//! Workers' comings and goings, their reports, and the attempts that they are given.

use super::{Commit, Session};
use crate::{
    engine::{Order, Report, Result, writer::Errand},
    model::{
        AttemptId, Claim, Failure, FailureReason, Outcome, Refusal, Seq, Stand, Time, WorkerId,
    },
    store::LogChunk,
};

impl Commit {
    pub async fn run_errands(&mut self, errands: Vec<Errand>) -> Result<()> {
        let reports = errands.iter().flat_map(|errand| match errand {
            Errand::Reports(_, reports) => &reports[..],
            Errand::Job(_) => &[],
        });
        self.load(reports.filter_map(Report::task).collect::<Vec<_>>()).await?;
        for errand in errands {
            match errand {
                Errand::Reports(worker, reports) => {
                    reports.into_iter().for_each(|report| self.report(worker, report))
                }
                Errand::Job(job) => {
                    self.settle().await?;
                    job(self).await?;
                }
            }
        }
        self.settle().await
    }

    /// Takes a worker in, and squares what it holds with what it is on record as holding.
    pub async fn hello(
        &mut self,
        id: WorkerId,
        mut session: Session,
        resume: Vec<String>,
        reports: Vec<Report>,
    ) -> Result<()> {
        session.worker.seen = self.now;
        session.held = resume.iter().filter_map(|attempt| attempt.parse().ok()).collect();
        self.board.ledger.workers.put(id, session.worker.clone());
        if let Some(old) = self.local.sessions.0.insert(id, session) {
            old.end_as_replaced();
        }
        let reported: Vec<_> = reports
            .iter()
            .filter(|report| report.outcome.is_some())
            .map(|report| report.attempt_id.clone())
            .collect();
        let involved = self.board.attempts_of(id).chain(reports.iter().filter_map(Report::task));
        self.load(involved.collect::<Vec<_>>()).await?;
        reports.into_iter().for_each(|report| self.report(id, report));

        let mut to_stop: foldhash::HashSet<String> = resume.into_iter().collect();
        reported.iter().for_each(|attempt| _ = to_stop.remove(attempt));
        let mut to_send_again = Vec::new();
        for seq in self.board.attempts_of(id).collect::<Vec<_>>() {
            let Stand::Running { attempt: number, stop, .. } = self.open[&seq].task.stand() else {
                continue;
            };
            let attempt = AttemptId { task: seq, number }.to_string();
            match (to_stop.remove(&attempt), stop) {
                (true, None) => {}
                (true, Some(reason)) => self.session(id).orders.push(Order::Stop(attempt, reason)),
                (false, None) => to_send_again.push(seq),
                (false, Some(reason)) => self
                    .end_attempt(seq, Failure::new(reason, "stopped before it reached its worker")),
            }
        }
        let lost =
            to_stop.into_iter().map(|attempt| Order::Stop(attempt, FailureReason::WorkerLost));
        self.session(id).orders.extend(lost);
        to_send_again.sort_unstable();
        self.load_with_payloads(to_send_again.clone()).await?;
        to_send_again.into_iter().for_each(|seq| self.assign(id, seq, self.now));
        Ok(())
    }

    fn session(&mut self, worker: WorkerId) -> &mut Session {
        self.local.sessions.0.get_mut(&worker).expect("only connected workers are given orders")
    }

    /// Notes that a worker's stream wants no more attempts or, if it `has_left`, has ended.
    pub fn wind_down(&mut self, id: WorkerId, stream: u64, has_left: bool) {
        let Some(session) =
            self.local.sessions.0.get_mut(&id).filter(|known| known.worker.session == Some(stream))
        else {
            return;
        };
        (session.worker.draining, session.has_left) = (true, has_left);
        // Its attempts wait for it until its lease runs out. With none, there is nothing to wait for.
        if has_left && self.board.running_on(id) == 0 {
            self.board.ledger.workers.remove(&id);
        } else if let Some(worker) = self.board.ledger.workers.edit(&id) {
            worker.draining = true;
            worker.session.take_if(|_| has_left);
            if session.link.was_heard() {
                worker.seen = self.now;
            }
        }
    }

    /// Refuses unless the attempt is running, on a worker that came with this token.
    pub async fn check_holder(&mut self, attempt: AttemptId, token: &str) -> Result<()> {
        self.load([attempt.task]).await?;
        let holder = self.task(attempt.task).and_then(|task| task.holder(attempt.number));
        let worker = holder.and_then(|holder| self.board.ledger.workers.get(&holder));
        worker.filter(|worker| &*worker.token == token).map(drop).ok_or(Refusal::AttemptEnded)
    }

    /// Records a report, unless its attempt is no longer this worker's.
    fn report(&mut self, worker: WorkerId, report: Report) {
        let Report { attempt_id, attempt, progress, checkpoint, log, outcome } = report;
        if let Some(session) = self.local.sessions.0.get_mut(&worker).filter(|_| outcome.is_some())
        {
            attempt.inspect(|attempt| _ = session.held.remove(attempt));
            session.orders.push(Order::Settled(attempt_id));
        }
        let is_held = |attempt: &AttemptId| {
            self.task(attempt.task).and_then(|task| task.holder(attempt.number)) == Some(worker)
        };
        let Some(attempt) = attempt.filter(is_held) else { return };

        let now = self.now;
        if let Some(Outcome::Snooze { delay, hold_similar: true }) = outcome {
            self.board.hold_similar(&self.open[&attempt.task].task, now + delay);
        }
        let offset = self.change(attempt.task, |task| {
            progress.into_iter().for_each(|progress| task.set_progress(progress));
            checkpoint.into_iter().for_each(|checkpoint| task.set_checkpoint(checkpoint));
            let offset = (!log.is_empty()).then(|| task.extend_log(log.len()));
            outcome.into_iter().for_each(|outcome| task.finish(outcome, rand::random(), now));
            offset
        });
        self.logs.extend(offset.map(|offset| LogChunk { attempt, offset, text: log }));
    }

    pub(super) fn end_attempt(&mut self, seq: Seq, failure: Failure) {
        let now = self.now;
        self.change(seq, |task| task.finish(Outcome::Failure(failure), rand::random(), now));
    }

    /// Starts what this node's workers can take.
    pub async fn dispatch(&mut self) -> Result<()> {
        self.settle().await?;
        let mut seats = self.local.sessions.seats(&self.board.ledger);
        let claims = self.board.dispatch(&mut seats, self.now);
        self.load_with_payloads(claims.iter().map(|claim| claim.task).collect()).await?;
        for Claim { task, worker, start } in claims {
            let name = self.session(worker).worker.name.clone();
            self.change_on_board(task, true, |task| task.start(worker, name, start));
            self.assign(worker, task, start);
        }
        Ok(())
    }

    fn assign(&mut self, worker: WorkerId, seq: Seq, start: Time) {
        let at = (start > self.now).then(|| self.engine.clock.instant(start));
        let open = &self.open[&seq];
        let order = Order::assign(&open.task, open.payload.clone().unwrap_or_default(), at);
        let attempt = AttemptId { task: seq, number: open.task.attempt_number() };
        let session = self.session(worker);
        session.held.insert(attempt);
        session.orders.push(order);
    }
}
