//! A stubborn worker for the kind `job`: it finishes attempts that it has lost, and reports them.
//!
//! A payload is how many milliseconds the work takes; or `flaky` to fail a first attempt for good,
//! `stumble` to fail it with a retry, or `spawn`.

use std::collections::HashMap;

use tokio::sync::RwLock;
use tokio_util::task::AbortOnDropHandle;

use super::{
    callers::{ADMIN, Callers, is_outage},
    history::Given,
    round::spec,
    *,
};

pub const SLOTS: usize = 300;
/// How often a task that spawns does so, and the children of each time.
pub const SPAWNS: u32 = 2;
pub const STEPS: [&str; 3] = ["a", "b", "c"];

/// Slow work takes this long when it is tried again, so that a lost attempt often reports meanwhile.
const SECOND_TRY: Duration = ms(1_500);

/// Killed when dropped.
pub struct StubbornWorker {
    /// It is frozen for as long as this is locked for writing.
    pub freezer: Arc<RwLock<()>>,
    _working: AbortOnDropHandle<()>,
}

struct Held {
    task: String,
    attempt: u32,
    due: Instant,
    outcome: report::Outcome,
    /// Its outcome has been reported, so it takes no slot.
    is_over: bool,
    /// On the present stream.
    is_sent: bool,
}

impl StubbornWorker {
    pub fn start(callers: &Arc<Callers>) -> Self {
        let freezer = Arc::<RwLock<()>>::default();
        let (callers, name) = (callers.clone(), unique().into());
        let run = Run { callers, name, freezer: freezer.clone(), held: HashMap::new() };
        StubbornWorker { freezer, _working: AbortOnDropHandle::new(tokio::spawn(run.work())) }
    }
}

struct Run {
    callers: Arc<Callers>,
    name: Arc<str>,
    freezer: Arc<RwLock<()>>,
    held: HashMap<String, Held>,
}

impl Run {
    async fn work(mut self) {
        loop {
            let Err(status) = self.serve().await;
            if !is_outage(&status) {
                self.callers.history().surprises.push(format!("Work: {status}"));
            }
            tokio::time::sleep(ms(50)).await;
        }
    }

    async fn serve(&mut self) -> Result<std::convert::Infallible, Status> {
        drop(self.freezer.read().await);
        let hello = Hello {
            resume: self.held.keys().cloned().collect(),
            ..msg! {"worker_id": *self.name, "name": *self.name, "kinds": ["job"], "slots": SLOTS}
        };
        let mut stream = ScriptedWorker::connect(&self.callers.api(ADMIN), hello).await?;
        stream.silence();
        self.held.values_mut().for_each(|held| held.is_sent = false);
        let mut beats = tokio::time::interval(ms(20));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            drop(self.freezer.read().await);
            self.take_orders(&mut stream);
            tokio::select! {
                biased;
                _ = beats.tick() => stream.send(self.reports()),
                received = stream.receive() => received?,
            }
        }
    }

    fn take_orders(&mut self, stream: &mut ScriptedWorker) {
        let mut history = self.callers.history();
        for held in stream.take_settled().iter().filter_map(|id| self.held.remove(id)) {
            if matches!(held.outcome, report::Outcome::Result(_)) {
                history.task(&held.task).settled.push(held.attempt);
            }
        }
        let running = self.held.values().filter(|held| !held.is_over).count();
        for (held, assignment) in (running + 1..).zip(stream.assignments.drain(..)) {
            history.task(&assignment.task_id).assignments.push(Given {
                attempt: assignment.attempt,
                worker: self.name.clone(),
                at: SystemTime::now(),
                held,
            });
            self.held.insert(assignment.attempt_id.clone(), begin(assignment));
        }
        for stop in stream.stops.drain(..).filter(|stop| stop.reason() == FailureReason::Cancelled)
        {
            if let Some(held) = self.held.get_mut(&stop.attempt_id).filter(|held| !held.is_over) {
                held.due = Instant::now();
                held.outcome = report::Outcome::Failure(Failure::default());
            }
        }
    }

    fn reports(&mut self) -> WorkRequest {
        let now = Instant::now();
        let due = self.held.iter_mut().filter(|(_, held)| !held.is_sent && held.due <= now);
        let reports = due.map(|(id, held)| {
            (held.is_over, held.is_sent) = (true, true);
            let (log, outcome) = ("done\n".into(), Some(held.outcome.clone()));
            Report { attempt_id: id.clone(), log, outcome, ..Report::default() }
        });
        WorkRequest { reports: reports.collect(), ..WorkRequest::default() }
    }
}

fn begin(Assignment { task_id: task, attempt, payload, spawns, .. }: Assignment) -> Held {
    let payload = payload.unwrap_or_default();
    let script = str::from_utf8(payload.as_bytes()).unwrap();
    let takes = match script.parse() {
        Ok(100..) if attempt > 1 => SECOND_TRY,
        takes => ms(takes.unwrap_or(0)),
    };
    let outcome = match (script, attempt) {
        ("flaky", 1) => report::Outcome::Failure(Failure { permanent: true, ..Failure::default() }),
        ("stumble", 1) => report::Outcome::Failure(Failure::default()),
        ("spawn", _) if spawns < SPAWNS => {
            let child = |step| spec(step, "echo", step).label("attempt", attempt.to_string());
            report::Outcome::Spawn(Spawn { children: STEPS.map(child).into() })
        }
        _ => report::Outcome::Result(Payload::text(format!("{task}/{attempt}"), "")),
    };
    Held { task, attempt, due: Instant::now() + takes, outcome, is_over: false, is_sent: false }
}
