//! A worker's stream: its reports on their way to the commit loop, and its instructions on their way back.

mod outbox;
mod pacer;
mod streams;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_stream::try_stream;
use futures::{Stream, StreamExt, stream::BoxStream};
pub(super) use streams::Streams;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use self::{
    outbox::{Outbox, Timed},
    pacer::Pacer,
    streams::Connection,
};
use super::{
    Engine, Result,
    commit::{Job, Request},
};
use crate::budget;
use crate::model::{
    Core, Instruction, Kinds, Refusal, Scope, State, Time, Worker, WorkerId,
    decide::{
        Decision, Origin,
        attempts::{self, Report},
        workers::{self, Hello},
    },
};

#[derive(Default)]
pub struct Message {
    pub reports: Vec<Report>,
    pub drain: bool,
}

/// Serves a worker's stream. The first instructions come at once, and then at least every `heartbeat`.
/// `by` is asked for each message, since a stream outlasts reloads.
pub async fn serve<B: Fn() -> Origin + Send + 'static>(
    engine: &Engine,
    mut hello: Hello,
    messages: BoxStream<'static, Result<Message>>,
    by: B,
    heartbeat: Duration,
) -> Result<impl Stream<Item = Result<Vec<Instruction>>> + use<B>> {
    let (connection, instructions) = engine.streams.open(hello.id, hello.stream);
    let (own, link, (greeted, greeting)) = (engine.clone(), connection.clone(), oneshot::channel());
    let origin = by();
    let greet = move |core: &mut Core| Ok(workers::greet(core, &mut hello, &origin)?);
    send(engine, &connection, Job::answering(greet, |replaced, _| replaced, greeted));
    // Spawned, so that a caller who leaves during the hello is still recorded as disconnected.
    tokio::spawn(async move {
        let end = listen(&own, &link, messages, by).await;
        let (Connection { worker, stream, .. }, (left, leaving)) = (&*link, oneshot::channel());
        let (worker, stream) = (*worker, *stream);
        let leave = move |core: &mut Core| {
            workers::disconnect(core, worker, stream);
            Ok(())
        };
        send(&own, &link, Job::answering(leave, |(), _| (), left));
        // Its last reports are answered before the stream ends.
        let left = leaving.await.map_err(|_| own.cause());
        own.streams.close(stream, end.and(left.map(drop)));
    });
    if let Some(replaced) = greeting.await.map_err(|_| engine.cause())?? {
        engine.streams.close(replaced, Err(Refusal::Replaced));
    }
    Ok(speak(engine.clone(), connection, instructions, heartbeat))
}

fn send(engine: &Engine, connection: &Connection, job: Job) {
    let _ = engine.requests.send(Request::Job(job.in_order_of(connection.worker)));
}

/// Passes a worker's messages to the commit loop until they end.
async fn listen(
    engine: &Engine,
    connection: &Connection,
    mut messages: BoxStream<'static, Result<Message>>,
    by: impl Fn() -> Origin,
) -> Result<()> {
    let (worker, stream) = (connection.worker, connection.stream);
    let (mut pacer, mut is_draining) = (Pacer::default(), false);
    // Bytes of the answers to outcomes that it has sent while not reading its replies.
    let mut owed = 0;
    let mut ended = std::pin::pin!(engine.ended.cancelled());
    loop {
        let release = pacer.next_release();
        let (mut reports, end) = tokio::select! {
            message = messages.next() => match message {
                Some(Ok(message)) => {
                    connection.heard.store(true, Relaxed);
                    if message.drain && !std::mem::replace(&mut is_draining, true) {
                        send(engine, connection, Job::simple(move |core| workers::drain(core, worker, stream)));
                    }
                    (pacer.pass(message.reports), None)
                }
                end => (pacer.release(None), Some(end.transpose().map(drop))),
            },
            () = sleep_until(release.unwrap_or_else(Instant::now)), if release.is_some() => {
                (pacer.release(Some(Instant::now())), None)
            }
            () = &mut ended => return Err(engine.cause()),
        };
        let endings = reports.iter().filter(|report| report.ending.is_some());
        owed += endings.map(|report| 64 + report.attempt_id.len()).sum::<usize>();
        if !connection.is_backed_up() {
            owed = 0;
        } else if owed > budget::COMMANDS.size {
            return Err(Refusal::invalid("reports", "keep coming, though no reply is read"));
        }
        if !reports.is_empty() {
            let share = budget::COMMANDS.take(reports.iter().map(pacer::weight).sum()).await;
            let by = by();
            let record = move |core: &mut Core| -> Decision<()> {
                attempts::prepare(core, &reports)?;
                reports.drain(..).for_each(|report| attempts::record(core, worker, report, &by));
                Ok(())
            };
            send(engine, connection, Job::new(record).holding(share));
        }
        if let Some(end) = end {
            return end;
        }
    }
}

/// Sends instructions in replies that fit, each when it is due.
fn speak(
    engine: Engine,
    connection: Arc<Connection>,
    mut inbox: mpsc::UnboundedReceiver<Result<Option<Vec<Timed>>>>,
    heartbeat: Duration,
) -> impl Stream<Item = Result<Vec<Instruction>>> {
    try_stream! {
        let (mut outbox, mut next_heartbeat) = (Outbox::default(), Instant::now());
        loop {
            if !outbox.has_ready() {
                let arrived = tokio::select! {
                    biased;
                    arrived = inbox.recv() => arrived.unwrap_or_else(|| Err(engine.cause())),
                    () = sleep_until(outbox.next_due().map_or(next_heartbeat, |due| due.min(next_heartbeat))) => Ok(Some(Vec::new())),
                };
                let Some(instructions) = arrived? else { return };
                outbox.add(instructions);
            }
            let (instructions, weight) = outbox.take();
            if connection.note_sent(weight) {
                let own = connection.clone();
                let resume = move |core: &mut Core| workers::set_backed_up(core, own.worker, own.stream, own.is_backed_up());
                send(&engine, &connection, Job::simple(resume));
            }
            if !instructions.is_empty() || next_heartbeat <= Instant::now() {
                next_heartbeat = Instant::now() + heartbeat;
                yield instructions;
            }
        }
    }
}

/// A worker as one caller may see it.
pub struct WorkerView {
    pub id: WorkerId,
    pub worker: Worker,
    pub running: usize,
    pub seen: Time,
    pub is_draining: bool,
    pub is_connected: bool,
}

/// The workers that serve any of a caller's queues, less all that they do for other queues.
pub async fn list(engine: &Engine, scope: Scope, kinds: Arc<Kinds>) -> Result<Vec<WorkerView>> {
    let views = move |core: &mut Core| {
        if scope.queues.is_some() {
            let running: Vec<_> = core.sessions.all_running().collect();
            core.cache.require_all(running)?;
        }
        let sessions = core.sessions.iter().filter(|(_, session)| !session.has_lapsed);
        let views = sessions.filter_map(|(id, session)| {
            let worker = within(Worker::clone(&session.worker), &scope, &kinds, core)?;
            let is_seen = |seq: &_| {
                core.cache
                    .get(*seq)
                    .is_some_and(|it| it.state() == State::Running && scope.sees(it))
            };
            let running =
                core.sessions.running_on(id).filter(|seq| scope.queues.is_none() || is_seen(seq));
            Some(WorkerView {
                id,
                worker,
                running: running.count(),
                seen: core.now.wall - session.silence,
                is_draining: session.is_draining,
                is_connected: session.stream.is_some(),
            })
        });
        Ok(views.collect())
    };
    engine.decide(views).await
}

fn within(mut worker: Worker, scope: &Scope, kinds: &Kinds, core: &Core) -> Option<Worker> {
    let Some(visible) = scope.queues.as_deref() else { return Some(worker) };
    if worker.queues.as_ref().is_some_and(|queues| queues.is_subset(visible)) {
        return Some(worker);
    }
    worker.queues.iter_mut().for_each(|queues| queues.retain(|queue| visible.contains(queue)));
    let queues: Vec<_> = visible.iter().filter(|queue| worker.takes_from(queue)).collect();
    worker.kinds.retain(|kind| {
        let has_tasks =
            |queue: &str| core.metadata.counts.contains_key(&(queue.into(), kind.clone()));
        queues.iter().any(|queue| kinds.queue_of(kind) == Some(queue) || has_tasks(queue))
    });
    (!worker.kinds.is_empty()).then_some(worker)
}
