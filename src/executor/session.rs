//! One Work stream, kept open across restarts of the server.
//!
//! An attempt is in `attempts` from its assignment until the server settles its outcome. That set is
//! what a new stream resumes, and what a shutdown waits for.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    runtime::Handle,
    sync::{
        mpsc::{self, Sender, UnboundedReceiver},
        watch,
    },
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, Streaming};

use super::{
    attempt::{Attempt, Link},
    monitor::{self, Group, Pool},
    readiness::Readiness,
};
use crate::{
    Client, client,
    proto::{FailureReason, Hello, Report, WorkRequest, WorkResponse, report::Outcome},
};

/// The most that a request holds, unless it has only one report.
const BATCH_BYTES: usize = 1 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// However short the lease, connecting may take this long.
const LEAST_TIME_TO_CONNECT: Duration = Duration::from_secs(2);
/// How long each of the last steps of a shutdown may take.
const LAST_WORDS: Duration = Duration::from_secs(1);

type Attempts = Mutex<HashMap<String, Arc<Attempt>>>;
/// By kind, and then by outcome.
type Outcomes = HashMap<String, HashMap<&'static str, u64>>;

/// What a session is to run.
#[derive(Clone)]
pub struct Wanted {
    pub group: Arc<Group>,
    /// A reload has removed its kind, so it only finishes what it has begun.
    pub is_retired: bool,
}

/// The part of a session that a reload changes, and that the probes read.
pub struct Shared {
    pub wanted: watch::Sender<Wanted>,
    pub attempts: Attempts,
    pub is_connected: AtomicBool,
    /// This machine has what its kinds need.
    pub can_run: AtomicBool,
    /// Counted only for a worker that serves metrics.
    pub outcomes: Option<Mutex<Outcomes>>,
}

impl Shared {
    fn count(&self, kind: &str, outcome: &'static str) {
        if let Some(outcomes) = &self.outcomes {
            *outcomes.lock().entry(kind.into()).or_default().entry(outcome).or_default() += 1;
        }
    }
}

/// The worker's side of one stream.
pub struct Session {
    /// Less what its group says.
    hello: Hello,
    shared: Arc<Shared>,
    current: Wanted,
    reloads: watch::Receiver<Wanted>,
    /// Changes when the worker's certificates do.
    clients: watch::Receiver<Client>,
    link: Arc<Link>,
    outbox: UnboundedReceiver<Arc<Attempt>>,
    /// Taken from the outbox, and too large for the last request.
    left_over: Option<Report>,
    readiness: Readiness,
    pool: Pool,
    lease: Duration,
    shutdown: CancellationToken,
}

impl Session {
    /// A session that will introduce itself with `hello`, and assumes `lease` until it is told.
    pub fn new(
        mut clients: watch::Receiver<Client>,
        shared: Arc<Shared>,
        hello: Hello,
        lease: Duration,
        shutdown: CancellationToken,
    ) -> Self {
        let (sender, outbox) = mpsc::unbounded_channel();
        let mut reloads = shared.wanted.subscribe();
        let current = reloads.borrow_and_update().clone();
        let client = clients.borrow_and_update().clone();
        Session {
            hello,
            link: Arc::new(Link {
                client: client.into(),
                outbox: sender,
                timers: Handle::current(),
                slots: current.group.slots.into(),
                shutdown: shutdown.clone(),
            }),
            outbox,
            left_over: None,
            readiness: readiness(&current.group),
            pool: Pool::new(current.group.clone()),
            shared,
            current,
            reloads,
            clients,
            lease,
            shutdown,
        }
    }

    /// Works until shut down, and calls `answered` with the server's answer to each Hello.
    /// After a refusal there is nobody to report to, so it stops its attempts and returns.
    pub async fn run(
        mut self,
        shutdown_grace: Duration,
        stop_grace: Duration,
        answered: impl Fn(Result<(), Status>),
    ) {
        let (shared, shutdown) = (self.shared.clone(), self.shutdown.clone());
        let out_of_time = async {
            shutdown.cancelled().await;
            sleep(shutdown_grace).await;
            // Again and again, since an assignment may still be on its way.
            let deadline = Instant::now() + stop_grace + LAST_WORDS;
            while Instant::now() < deadline + LAST_WORDS {
                interrupt(&shared.attempts, deadline).await;
                sleep(FIRST_PAUSE).await;
            }
        };
        let refusal = tokio::select! {
            result = self.stay_connected(&answered) => result.err(),
            () = out_of_time => None,
        };
        if let Some(status) = refusal {
            answered(Err(status));
            interrupt(&shared.attempts, Instant::now() + stop_grace + LAST_WORDS).await;
        }
    }

    async fn stay_connected(
        &mut self,
        answered: &impl Fn(Result<(), Status>),
    ) -> Result<(), Status> {
        let mut pause = FIRST_PAUSE;
        let mut was_accepted = false;
        // A stream that broke may have lost an assignment, which would wait out its lease if the
        // worker left now. So even a drained session tries once more.
        let mut has_broken = false;
        loop {
            self.reload();
            if self.is_drained() && !has_broken {
                self.shared.is_connected.store(false, Relaxed);
                self.pool.release();
                // A later reload may bring a retired kind back.
                match self.shutdown.run_until_cancelled(self.reloads.changed()).await {
                    Some(_) => continue,
                    None => return Ok(()),
                }
            }
            let result = match self.connect().await {
                Ok((requests, responses)) => {
                    self.shared.is_connected.store(true, Relaxed);
                    answered(Ok(()));
                    if pause > FIRST_PAUSE {
                        tracing::info!(worker = self.hello.name, "connected to the server");
                    }
                    (pause, was_accepted) = (FIRST_PAUSE, true);
                    let result = self.exchange(requests, responses).await;
                    has_broken = result.is_err();
                    result
                }
                Err(status) => {
                    has_broken = false;
                    Err(status)
                }
            };
            let Err(status) = result else { continue };
            self.shared.is_connected.store(false, Relaxed);
            if is_refusal(&status, was_accepted) {
                return Err(status);
            }
            if self.is_drained() {
                continue;
            }
            if pause == FIRST_PAUSE {
                let (worker, error) = (&self.hello.name, client::Error::from(status));
                tracing::warn!(worker, %error, "out of touch with the server; trying again");
            }
            let longest = LONGEST_PAUSE.min(self.lease / 10);
            sleep(pause.min(longest).mul_f64(rand::random_range(0.5..=1.0))).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn is_draining(&self) -> bool {
        self.current.is_retired || self.shutdown.is_cancelled()
    }

    fn is_drained(&self) -> bool {
        self.is_draining() && self.shared.attempts.lock().is_empty()
    }

    /// Takes in the latest reload. Returns true if the server must be told, which takes a new stream.
    /// That resumes the running attempts, so they count against the new slots.
    fn reload(&mut self) -> bool {
        let new = self.reloads.borrow_and_update().clone();
        let old = std::mem::replace(&mut self.current, new.clone());
        let was_ready = self.readiness.is_ready();
        if !Arc::ptr_eq(&old.group, &new.group) {
            self.readiness = readiness(&new.group);
            self.link.slots.store(new.group.slots, Relaxed);
            self.pool.set_group(new.group.clone());
        }
        old.is_retired != new.is_retired
            || was_ready != self.readiness.is_ready()
            || old.group.hello() != new.group.hello()
    }

    /// Whether this machine can run its kinds, which the probes are told too.
    fn can_run(&self) -> bool {
        self.shared.can_run.store(self.readiness.is_ready(), Relaxed);
        self.readiness.is_ready()
    }

    /// Opens a stream and takes the answer to its Hello.
    async fn connect(&mut self) -> Result<(Sender<WorkRequest>, Streaming<WorkResponse>), Status> {
        let resume = self.shared.attempts.lock().keys().cloned().collect();
        let Hello { worker_id, name, queues, .. } = self.hello.clone();
        let first = WorkRequest {
            hello: Some(Hello { worker_id, name, queues, resume, ..self.current.group.hello() }),
            reports: Vec::new(),
            drain: !self.can_run() || self.is_draining(),
        };
        let (requests, receiver) = mpsc::channel(1);
        requests.try_send(first).expect("a new channel has room");
        if self.clients.has_changed().is_ok_and(|has_changed| has_changed) {
            *self.link.client.lock() = self.clients.borrow_and_update().clone();
        }
        let mut workers = self.link.client.lock().workers();
        let open = async {
            let mut responses = workers.work(ReceiverStream::new(receiver)).await?.into_inner();
            let answer = responses.message().await?.ok_or_else(ended)?;
            Ok::<_, Status>((answer, responses))
        };
        let patience = self.longest_silence().max(LEAST_TIME_TO_CONNECT);
        let (answer, responses) = timeout(patience, open).await.map_err(|_| self.hang_up())??;
        self.shared.attempts.lock().values().for_each(Attempt::report_again);
        self.receive(answer);
        Ok((requests, responses))
    }

    /// Reports and listens until the stream breaks, a drain has nothing left to wait for, a reload
    /// needs a new Hello, or the kind can run again, since a drain cannot be undone.
    async fn exchange(
        &mut self,
        requests: Sender<WorkRequest>,
        mut responses: Streaming<WorkResponse>,
    ) -> Result<(), Status> {
        let shutdown = self.shutdown.clone();
        let mut shutdown = pin!(shutdown.cancelled());
        let mut silence = pin!(sleep(self.longest_silence()));
        let mut heartbeat = tokio::time::interval(self.lease / 5);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        heartbeat.reset();
        // Set while a request waits for room on the stream. Its reports are gathered only once it
        // has some, so a busy stream gets larger batches with no timer.
        let mut due = self.left_over.is_some();
        let mut first = None;
        let mut drain = self.current.is_retired;
        let result = loop {
            if drain && !due && self.is_drained() {
                break Ok(());
            }
            tokio::select! {
                biased;
                Ok(permit) = requests.reserve(), if due => {
                    permit.send(self.gather(first.take(), drain));
                    due = self.left_over.is_some();
                }
                () = &mut shutdown, if !drain => (drain, due) = (true, true),
                Ok(()) = self.reloads.changed() => {
                    if self.reload() {
                        break Ok(());
                    }
                }
                _ = heartbeat.tick() => {
                    if !self.shared.attempts.lock().is_empty() {
                        self.pool.nudge();
                    }
                    due = true;
                }
                response = responses.message() => match response {
                    Ok(Some(response)) => {
                        self.receive(response);
                        silence.as_mut().reset(Instant::now() + self.longest_silence());
                    }
                    Ok(None) => break Err(ended()),
                    Err(status) => break Err(status),
                },
                () = &mut silence => break Err(self.hang_up()),
                () = self.readiness.regained(), if !drain && !self.readiness.is_ready() => {
                    break Ok(());
                }
                attempt = self.outbox.recv(), if !due => (first, due) = (attempt, true),
            }
        };
        if let Some(attempt) = first {
            let _ = self.link.outbox.send(attempt);
        }
        result?;
        drop(requests);
        // Assignments may have crossed the drain on the wire. If so they run, on a new stream.
        let rest = async {
            while let Some(response) = responses.message().await? {
                self.receive(response);
            }
            Ok(())
        };
        timeout(LAST_WORDS, rest).await.unwrap_or(Ok(()))
    }

    /// The server speaks every fifth of a lease, and half leaves time to reach another node.
    fn longest_silence(&self) -> Duration {
        self.lease / 2
    }

    /// Gives up on a silent connection, since a new stream on it would be as silent.
    fn hang_up(&self) -> Status {
        let mut client = self.link.client.lock();
        if let Some(fresh) = client.on_new_connection() {
            *client = fresh;
        }
        Status::unavailable("the server is silent")
    }

    fn gather(&mut self, mut first: Option<Arc<Attempt>>, drain: bool) -> WorkRequest {
        let mut reports = Vec::with_capacity(self.outbox.len() + 1);
        reports.extend(self.left_over.take());
        let mut bytes = reports.first().map_or(0, Report::encoded_len);
        while let Some(attempt) = first.take().or_else(|| self.outbox.try_recv().ok()) {
            let report = attempt.take_report();
            if let Some(Outcome::Decline(why)) = &report.outcome {
                self.readiness.lose(why);
            }
            bytes += report.encoded_len();
            if bytes > BATCH_BYTES && !reports.is_empty() {
                self.left_over = Some(report);
                break;
            }
            reports.push(report);
        }
        WorkRequest { hello: None, reports, drain: !self.can_run() || drain }
    }

    fn receive(&mut self, response: WorkResponse) {
        if let Some(lease) = response.lease.and_then(|lease| Duration::try_from(lease).ok()) {
            self.lease = lease.max(FIRST_PAUSE);
        }
        let mut attempts = self.shared.attempts.lock();
        for id in response.settled {
            let Some(attempt) = attempts.remove(&id) else { continue };
            if let Some(outcome) = attempt.outcome_name() {
                self.shared.count(&attempt.assignment.kind, outcome);
            } else {
                // One that is settled while it runs is no longer ours, but has a slot to give back.
                attempt.stop(FailureReason::WorkerLost);
                attempts.insert(id, attempt);
            }
        }
        let mut batch = Vec::with_capacity(response.assignments.len());
        for mut assignment in response.assignments {
            attempts.entry(assignment.attempt_id.clone()).or_insert_with(|| {
                let input = assignment.payload.take().unwrap_or_default();
                let attempt = Attempt::new(assignment, self.link.clone());
                batch.push((attempt.clone(), input));
                attempt
            });
        }
        for stop in response.stops {
            if let Some(attempt) = attempts.get(&stop.attempt_id) {
                attempt.stop(stop.reason());
            }
        }
        if !batch.is_empty() {
            self.pool.start(batch);
        }
    }
}

fn readiness(group: &Group) -> Readiness {
    // Only commands have a check, and they share no stream.
    let check = group.monitors.values().find_map(|monitor| monitor.check.clone());
    Readiness::new(group.name.clone(), check)
}

/// Stops every attempt, and gives each an outcome by `deadline` even if its thread never returns.
async fn interrupt(attempts: &Attempts, deadline: Instant) {
    loop {
        let running: Vec<_> =
            attempts.lock().values().filter(|attempt| !attempt.is_finished()).cloned().collect();
        if running.is_empty() {
            return;
        }
        for attempt in running {
            attempt.stop(FailureReason::Interrupted);
            if Instant::now() >= deadline {
                attempt.finish(Err(monitor::stopped(FailureReason::Interrupted)));
            }
        }
        sleep(FIRST_PAUSE).await;
    }
}

/// Whether the same Hello would always get the same answer.
fn is_refusal(status: &Status, was_accepted: bool) -> bool {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument => true,
        // At first the address is wrong. Later it is a proxy's 404 while the server is replaced.
        Code::Unimplemented | Code::NotFound => !was_accepted,
        _ => false,
    }
}

fn ended() -> Status {
    Status::unavailable("the server ended the stream")
}
