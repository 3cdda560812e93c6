//! Starts attempts, and records what workers report of them.

use super::{Origin, cascade, spawn::spawn};
use crate::model::{
    Assignment, AttemptId, Core, Draft, Event, Failure, Instruction, LogChunk, Missing, Outcome,
    Payload, Progress, Refusal, Seq, State, Summary, Time, WorkerId, scheduler::Start,
};

/// The most that one commit starts, in tasks and in payload.
const STARTS_PER_COMMIT: usize = 10_000;
const BYTES_PER_COMMIT: usize = 16 << 20;

pub struct Report {
    /// Exactly as the worker sent it, to be echoed in the answer.
    pub attempt_id: String,
    /// That id, parsed. Unset if it is malformed.
    pub attempt: Option<AttemptId>,
    pub progress: Option<Progress>,
    pub checkpoint: Option<Payload>,
    pub log: String,
    pub ending: Option<Ending>,
}

pub enum Ending {
    Outcome(Outcome),
    /// With the children, or why they are refused.
    Spawn(Result<Vec<Draft>, Refusal>),
}

/// Requires every task that recording these reports will touch.
pub fn prepare(core: &mut Core, reports: &[Report]) -> Result<(), Missing> {
    let mut outcome = Ok(());
    for (attempt, report) in reports.iter().filter_map(|it| Some((it.attempt?, it))) {
        let required = core.cache.require(attempt.key.task).and_then(|_| {
            let task = core.cache.get(attempt.key.task).filter(|it| it.has_dependents()).cloned();
            let ending = task.filter(|_| report.ending.is_some());
            ending.map_or(Ok(()), |task| cascade::prepare(core, &task))
        });
        outcome = required.and(outcome);
    }
    outcome
}

/// Records a [prepared](prepare) report, unless its attempt is no longer this worker's.
pub fn record(core: &mut Core, worker: WorkerId, report: Report, by: &Origin) {
    let Report { attempt_id, attempt, progress, checkpoint, log, ending } = report;
    if let Some(session) = core.sessions.get_mut(worker).filter(|_| ending.is_some()) {
        attempt.inspect(|attempt| session.release(attempt));
        core.batch
            .instructions
            .extend(session.stream.map(|it| (it, Instruction::Settled(attempt_id))));
        core.sessions.freed.insert(worker);
    }
    let holder = |attempt: &AttemptId| core.cache.get(attempt.key.task)?.holder(*attempt);
    let Some(attempt) = attempt.filter(|attempt| holder(attempt) == Some(worker)) else { return };
    let seq = attempt.key.task;

    if progress.is_some() || checkpoint.is_some() || !log.is_empty() {
        let offset = core.change(seq, |task| {
            progress.into_iter().for_each(|progress| task.set_progress(progress));
            checkpoint.into_iter().for_each(|checkpoint| task.set_checkpoint(checkpoint));
            (!log.is_empty()).then(|| task.extend_log(log.len()))
        });
        core.batch.logs.extend(offset.map(|offset| LogChunk {
            attempt: attempt.key,
            offset,
            text: log,
        }));
    }
    let outcome = match ending {
        Some(Ending::Outcome(outcome)) => Some(outcome),
        Some(Ending::Spawn(children)) => spawn(core, seq, children, by).err(),
        None => None,
    };
    match outcome {
        Some(Outcome::Snooze { delay, hold_similar: true }) => {
            let (task, until) = (core.task(seq), core.now.steady + delay);
            let names = (task.queue().clone(), task.spec().kind.clone(), task.spec().key.clone());
            let held = core.metadata.holds.open(names);
            *held = until.max(*held);
        }
        Some(Outcome::Decline(_)) => {
            core.batch.events.push((Event::Declined, core.task(seq).definition.clone()))
        }
        _ => {}
    }
    outcome.into_iter().for_each(|outcome| finish(core, seq, outcome));
}

fn finish(core: &mut Core, seq: Seq, outcome: Outcome) {
    let circumstances = core.circumstances(seq);
    core.change(seq, |task| task.finish(outcome, circumstances));
}

pub(super) fn fail(core: &mut Core, seq: Seq, failure: Failure) {
    if core.cache.get(seq).is_some() {
        finish(core, seq, Outcome::Failure(failure));
    }
}

/// Starts all that limits and workers allow. Returns true if more could start in the next commit.
pub fn dispatch(core: &mut Core) -> bool {
    core.settle();
    let now = core.now.steady;
    let mut round = core.scheduler.begin(&mut core.sessions, now);
    let (mut count, mut bytes) = (0, 0);
    while let Some(start) = core.scheduler.next(&mut round, &core.metadata, &mut core.sessions, now)
    {
        if core.cache.payload(start.entry.seq).is_ok() {
            begin(core, &start);
        } else {
            core.scheduler.postpone(&start, &mut round);
        }
        read_ahead(core, &start);
        (count, bytes) = (count + 1, bytes + start.entry.bytes());
        if count >= STARTS_PER_COMMIT || bytes >= BYTES_PER_COMMIT {
            round.has_more = true;
            break;
        }
    }
    let has_more = round.has_more;
    core.scheduler.end(round, &mut core.sessions);
    has_more
}

/// Asks for the tasks that will start after this one, so that they are cached by then.
fn read_ahead(core: &mut Core, start: &Start) {
    let slots = core.sessions.get(start.worker).map_or(0, |session| session.worker.slots as usize);
    let mut bytes = 0;
    for entry in core.scheduler.read_ahead(&start.queue, (2 * slots).clamp(64, 4_096)) {
        bytes += entry.bytes();
        if bytes <= BYTES_PER_COMMIT {
            core.cache.read_ahead(entry.seq);
        }
    }
}

fn begin(core: &mut Core, start: &Start) {
    let (seq, at) = (start.entry.seq, core.now + start.at.since(core.now.steady));
    let task = core.cache.get(seq).filter(|task| task.state() == State::Queued);
    let Some(task) = task else {
        // Its row was changed behind the service's back.
        let names = (&start.queue, &start.kind, &start.key);
        return core.shift(seq, names, (Some(Summary::Queued(start.entry)), None));
    };
    if task.has_expired(at) {
        return core.change(seq, |task| task.advance(at));
    }
    let name = core.sessions.get(start.worker).map(|it| it.worker.name.clone()).unwrap_or_default();
    let token = core.token;
    core.scheduler.charge(start, &mut core.metadata);
    core.change(seq, |task| task.start((start.worker, name), token, at));
    assign(core, start.worker, seq, (at != core.now).then_some(start.at));
}

/// Sends a worker the running attempt of a task whose payload has been required.
pub(super) fn assign(core: &mut Core, worker: WorkerId, seq: Seq, at: Option<Time>) {
    let slot = core.cache.slot(seq);
    let (Some(task), Some(session)) = (&slot.task, core.sessions.get_mut(worker)) else { return };
    let (Summary::Running { attempt, .. }, Some(stream)) = (task.summary(), session.stream) else {
        return;
    };
    session.hold(attempt, Some(&task.spec().kind));
    let assignment = Assignment {
        attempt,
        definition: task.definition.clone(),
        payload: slot.payload.clone().unwrap_or_default(),
        checkpoint: task.checkpoint().cloned(),
        has_children: task.round().map_or(task.children().is_some(), |round| round.size > 0),
        spawns: task.spawns(),
        round: task.round(),
        at,
    };
    core.batch.instructions.push((stream, Instruction::Assign(assignment)));
}
