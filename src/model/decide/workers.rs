//! Workers connecting and disconnecting, and their leases.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;

use super::{
    Origin,
    attempts::{self, Report},
};
use crate::model::{
    AttemptId, Core, DEFAULT_QUEUE, Declared, Failure, FailureReason, Instruction, KindSettings,
    Missing, Name, Seq, StreamId, Summary, Task, Worker, WorkerId, sessions::Session,
};

/// The start of a worker's stream.
pub struct Hello {
    pub id: WorkerId,
    pub stream: StreamId,
    pub worker: Arc<Worker>,
    pub is_draining: bool,
    /// The defaults that it declares for each kind.
    pub defaults: Vec<(Name, Declared)>,
    pub kind_slots: BTreeMap<Name, u32>,
    /// The attempts that it says it holds.
    pub resume: Vec<String>,
    pub reports: Vec<Report>,
}

/// Registers a worker, and reconciles the attempts that it says it holds with those on record. Returns
/// the stream that this one replaces.
pub fn greet(core: &mut Core, hello: &mut Hello, by: &Origin) -> Result<Option<StreamId>, Missing> {
    let Hello { id, stream, .. } = *hello;
    let mut running: Vec<Seq> = core.sessions.running_on(id).collect();
    running.sort_unstable();
    let held: HashSet<_> = hello.resume.iter().filter_map(|attempt| attempt.parse().ok()).collect();
    let held_tasks: HashSet<Seq> = held.iter().map(|it: &AttemptId| it.key.task).collect();
    let mut required = attempts::prepare(core, &hello.reports);
    for &seq in &running {
        // One that never reached it must be sent again, and so must one whose id it has wrong.
        let is_held = |task: &Arc<Task>| matches!(task.summary(), Summary::Running { attempt, .. } if held.contains(&attempt));
        let needs_payload =
            !held_tasks.contains(&seq) || core.cache.get(seq).is_some_and(|it| !is_held(it));
        let found = if needs_payload {
            core.cache.payload(seq).map(drop)
        } else {
            core.cache.require(seq).map(drop)
        };
        required = found.and(required);
    }
    required?;

    if core.metadata.workers.get(&id) != Some(&hello.worker) {
        core.metadata.workers.put(id, hello.worker.clone());
    }
    hello.defaults.drain(..).for_each(|(kind, declared)| declare(core, kind, declared));
    let mut session = Session::new(hello.worker.clone(), Some(stream));
    session.is_draining = hello.is_draining;
    session.kind_slots = std::mem::take(&mut hello.kind_slots);
    for attempt in held {
        session.hold(attempt, core.cache.get(attempt.key.task).map(|task| &task.spec().kind));
    }
    let old = core.sessions.insert(id, session);

    let mut to_stop: HashSet<String> = hello.resume.drain(..).collect();
    for report in hello.reports.drain(..) {
        if report.ending.is_some() {
            to_stop.remove(&report.attempt_id);
        }
        attempts::record(core, id, report, by);
    }
    for seq in running {
        let summary = core.cache.get(seq).map(|task| task.summary());
        let Some(Summary::Running { attempt, stop, .. }) = summary else { continue };
        let attempt = attempt.to_string();
        match (to_stop.remove(&attempt), stop) {
            (true, None) => {}
            (true, Some(why)) => {
                core.batch.instructions.push((stream, Instruction::Stop(attempt, why)))
            }
            (false, None) => attempts::assign(core, id, seq, None),
            (false, Some(why)) => {
                attempts::fail(core, seq, Failure::new(why, "stopped before it reached its worker"))
            }
        }
    }
    let lost = to_stop.into_iter().map(|it| Instruction::Stop(it, FailureReason::WorkerLost));
    core.batch.instructions.extend(lost.map(|stop| (stream, stop)));
    Ok(old.and_then(|old| old.stream))
}

/// Stores a kind's defaults, unless they would replace those of a queue that its token may not use.
fn declare(core: &mut Core, kind: Name, declared: Declared) {
    let old = core.metadata.kinds.get(&kind);
    let is_foreign = |old: &Declared| match &old.settings.queue {
        Some(queue) => !declared.covers(queue),
        None => old.covers(DEFAULT_QUEUE) && !declared.covers(DEFAULT_QUEUE),
    };
    if old == Some(&declared) || old.is_some_and(is_foreign) {
        return;
    }
    if declared.settings == KindSettings::default() {
        core.metadata.kinds.remove(&kind);
        return;
    }
    let queue = declared.settings.queue.clone().filter(|_| core.kinds.queue_of(&kind).is_none());
    if let Some(queue) = queue.filter(|queue| !core.metadata.queues.contains_key(queue)) {
        core.metadata.queues.open(queue);
    }
    core.metadata.kinds.put(kind, declared);
}

fn session(core: &mut Core, id: WorkerId, stream: StreamId) -> Option<&mut Session> {
    core.sessions.get_mut(id).filter(|session| session.stream == Some(stream))
}

/// Notes that a stream wants no more attempts.
pub fn drain(core: &mut Core, id: WorkerId, stream: StreamId) {
    session(core, id, stream).into_iter().for_each(|session| session.is_draining = true);
}

/// Notes whether a stream has too many unsent instructions to be given more.
pub fn set_backed_up(core: &mut Core, id: WorkerId, stream: StreamId, is_backed_up: bool) {
    session(core, id, stream).into_iter().for_each(|session| session.is_backed_up = is_backed_up);
    core.sessions.freed.insert(id);
}

/// Notes that a stream has ended. Its attempts wait for its worker until the lease runs out.
pub fn disconnect(core: &mut Core, id: WorkerId, stream: StreamId) {
    let Some(session) = session(core, id, stream) else { return };
    session.stream = None;
    if core.sessions.running_on(id).next().is_none() {
        core.sessions.remove(id);
        core.metadata.workers.remove(&id);
    }
}

/// Renews the lease of a worker that has sent a message. One that had run out comes back with no
/// attempts.
pub fn hear(core: &mut Core, id: WorkerId, stream: StreamId) {
    let Some(session) = session(core, id, stream) else { return };
    session.silence = Duration::ZERO;
    if std::mem::take(&mut session.has_lapsed) {
        let worker = session.worker.clone();
        core.metadata.workers.put(id, worker);
        core.sessions.freed.insert(id);
    }
}

/// Counts time in which the leader was listening against every lease, and ends those that run out.
pub fn age_leases(core: &mut Core, elapsed: Duration) -> Result<(), Missing> {
    let mut lapsed = Vec::new();
    for (id, session) in core.sessions.iter_mut().filter(|(_, session)| !session.has_lapsed) {
        if session.silence >= session.worker.lease {
            lapsed.push(id);
        }
        session.silence += elapsed;
    }
    dismiss(core, lapsed, "its worker's lease ran out")
}

/// Ends the attempts of the workers inside a server that is known to have died.
pub fn dismiss_embedded(core: &mut Core) -> Result<(), Missing> {
    let dead = core.sessions.iter().filter(|(_, it)| it.worker.embedded && it.stream.is_none());
    dismiss(core, dead.map(|(id, _)| id).collect(), "its server stopped without warning")
}

fn dismiss(core: &mut Core, workers: Vec<WorkerId>, why: &str) -> Result<(), Missing> {
    let all: Vec<Seq> = workers.iter().flat_map(|id| core.sessions.running_on(*id)).collect();
    core.cache.require_all(all)?;
    for id in workers {
        let running: Vec<Seq> = core.sessions.running_on(id).collect();
        if let Some(worker) = core.metadata.workers.get(&id).filter(|_| !running.is_empty()) {
            let (worker, attempts) = (&*worker.name, running.len());
            tracing::warn!(worker, attempts, "attempts are lost: {why}");
        }
        for seq in running {
            attempts::fail(core, seq, Failure::new(FailureReason::WorkerLost, why));
        }
        core.metadata.workers.remove(&id);
        match core.sessions.get_mut(id).filter(|session| session.stream.is_some()) {
            Some(session) => session.has_lapsed = true,
            None => drop(core.sessions.remove(id)),
        }
    }
    Ok(())
}
