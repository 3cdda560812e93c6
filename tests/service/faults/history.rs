//! All that callers and workers did and were told, and how the service's own record ended up.

use std::collections::{BTreeMap, HashMap};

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
    acknowledged: u64,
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
        self.tasks.entry(id.to_owned()).or_default()
    }

    pub fn acknowledge(&mut self, spec: &TaskSpec) {
        let earlier = self.task(&spec.id).acknowledged.replace(Box::new(spec.clone()));
        self.acknowledged += u64::from(earlier.is_none());
    }

    pub fn saw(&mut self, task: &Task) -> &mut Told {
        let told = self.task(&task.id);
        told.sightings.push(task.into());
        told
    }

    pub fn has_reached(&self, faults: u64, tasks: u64) -> bool {
        self.faults.values().sum::<u64>() >= faults && self.acknowledged >= tasks
    }

    /// Whether the run has failed already, and so might never reach its end.
    pub fn has_violations(&self) -> bool {
        !self.surprises.is_empty()
    }

    pub fn summary(&self, record: &Record) -> String {
        let attempts = || record.tasks.values().flat_map(attempt_failures);
        format!(
            "{} tasks acknowledged, {} stored; {} attempts, {} of them lost; {} sightings; \
             {} watches; {} files; {} faults: {:?}",
            self.acknowledged,
            record.tasks.len(),
            attempts().count(),
            attempts().filter(|reason| *reason == Some(FailureReason::WorkerLost)).count(),
            self.tasks.values().map(|told| told.sightings.len()).sum::<usize>(),
            self.watches.len(),
            record.files.len(),
            self.faults.values().sum::<u64>(),
            self.faults,
        )
    }
}
