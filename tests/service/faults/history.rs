//! All that callers and workers did and were told, and how the service's own record ended up.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    ops::Range,
};

use prost_types::Timestamp;

use super::*;

#[derive(Default)]
pub struct History {
    pub tasks: HashMap<String, Told>,
    pub watches: Vec<Watched>,
    /// Errors that no fault explains.
    pub surprises: Vec<String>,
    /// What the token that is held to one queue was shown of the others.
    pub leaks: Vec<String>,
    pub faults: BTreeMap<String, u64>,
    pub acknowledged: u64,
    /// How often the leader was seen to have changed.
    pub takeovers: u64,
    leader: Option<SocketAddr>,
    /// For each failover, the time whose commits it lost.
    pub lost_times: Vec<Range<SystemTime>>,
}

/// A run goes on until it has had at least this many of each.
pub struct Goal {
    pub faults: u64,
    pub tasks: u64,
    pub takeovers: u64,
    pub failovers: usize,
}

/// What was said of one task.
#[derive(Default)]
pub struct Told {
    /// As it was sent, once a submit was answered.
    pub acknowledged: Option<Box<TaskSpec>>,
    pub sightings: Vec<Sighting>,
    /// The highest revision that the WatchMany of all tasks has sent.
    pub fed: u64,
    pub assignments: Vec<Given>,
    /// The attempts whose success was reported and settled.
    pub settled: Vec<u32>,
    pub was_retried: bool,
    /// When its first submit was sent, when anyone first heard of it, and when of its end.
    pub sent: Option<SystemTime>,
    pub first_heard: Option<SystemTime>,
    pub seen_final: Option<SystemTime>,
}

/// A task as one reply or stream showed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub revision: u64,
    pub state: State,
    pub created: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub cancelled: Option<Timestamp>,
    pub attempt: u32,
}

impl From<&Task> for Sighting {
    fn from(task: &Task) -> Self {
        Sighting {
            revision: task.revision,
            state: task.state(),
            created: task.create_time,
            ended: task.end_time,
            cancelled: task.cancel_time,
            attempt: task.attempts.last().map_or(0, |attempt| attempt.number),
        }
    }
}

/// An assignment, as its worker received it.
#[derive(Debug)]
pub struct Given {
    pub attempt: u32,
    pub worker: Arc<str>,
    pub at: SystemTime,
    /// How many attempts the worker was then running, with this one.
    pub held: usize,
}

/// One watcher's view of one task, across all the streams that it took.
#[derive(Debug)]
pub struct Watched {
    pub id: String,
    pub sightings: Vec<Sighting>,
}

/// What the service says once the faults are over and the work is done.
pub struct Record {
    pub tasks: HashMap<String, Task>,
    /// As each node counts them.
    pub queues: Vec<Queue>,
    /// Each result file's task and content.
    pub files: Vec<(String, Result<Vec<u8>, Status>)>,
}

impl History {
    pub fn task(&mut self, id: &str) -> &mut Told {
        let new = || Told { first_heard: Some(SystemTime::now()), ..Told::default() };
        self.tasks.entry(id.to_owned()).or_insert_with(new)
    }

    pub fn acknowledge(&mut self, spec: &TaskSpec, sent: SystemTime) {
        let told = self.task(&spec.id);
        told.sent.get_or_insert(sent);
        let earlier = told.acknowledged.replace(Box::new(spec.clone()));
        self.acknowledged += u64::from(earlier.is_none());
    }

    pub fn saw(&mut self, task: &Task) -> &mut Told {
        let told = self.task(&task.id);
        told.sightings.push(task.into());
        if task.state().is_final() {
            told.seen_final.get_or_insert_with(SystemTime::now);
        }
        told
    }

    pub fn note_leader(&mut self, leader: SocketAddr) {
        self.takeovers += u64::from(self.leader.replace(leader).is_some_and(|last| last != leader));
    }

    pub fn has_reached(&self, goal: &Goal) -> bool {
        self.faults.values().sum::<u64>() >= goal.faults
            && self.acknowledged >= goal.tasks
            && self.takeovers >= goal.takeovers
            && self.lost_times.len() >= goal.failovers
    }

    /// Whether the run has failed already, and so might never reach its end.
    pub fn has_violations(&self) -> bool {
        !self.surprises.is_empty()
    }

    pub fn summary(&self, record: &Record) -> String {
        let attempts = || record.tasks.values().flat_map(attempt_failures);
        format!(
            "{} tasks acknowledged, {} stored; {} attempts, {} of them lost; {} sightings; \
             {} watches; {} files; {} spawns; {} expired; {} takeovers; {} faults: {:?}",
            self.acknowledged,
            record.tasks.len(),
            attempts().count(),
            attempts().filter(|reason| *reason == Some(FailureReason::WorkerLost)).count(),
            self.tasks.values().map(|told| told.sightings.len()).sum::<usize>(),
            self.watches.len(),
            record.files.len(),
            record.tasks.values().map(|task| task.spawns).sum::<u32>(),
            record.tasks.values().filter(|task| has_expired(task)).count(),
            self.takeovers,
            self.faults.values().sum::<u64>(),
            self.faults,
        )
    }
}

pub fn has_expired(task: &Task) -> bool {
    task.state() == State::Failed && failure(task).reason() == FailureReason::Expired
}
