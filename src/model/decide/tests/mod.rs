//! The rules, with no database, clock or network.

mod garbage;
mod graphs;
mod scheduling;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Decision, Halt, Origin,
    attempts::{self, Ending, Report},
    cascade,
    control::{Control, Verb},
    queues,
    submit::{self, Stopped},
    upkeep,
    workers::{self, Hello},
};
use crate::model::*;

const WORKER: WorkerId = WorkerId(1);
const START: Time = Time(1_800_000_000_000_000);

/// A leader that forgets nothing, so whatever it lacks does not exist.
struct Service {
    core: Core,
    seqs: BTreeMap<String, Seq>,
}

fn job(id: &str) -> Spec {
    Spec { id: id.into(), kind: "job".into(), ..Spec::default() }
}

impl Service {
    /// With one worker of `job`.
    fn new(slots: u32) -> Service {
        let mut core = Core::new(Default::default(), 1, Arc::default(), |_, _| Payload::default());
        core.now = Now { wall: START, steady: START };
        queues::ensure_default(&mut core);
        let worker = Arc::new(Worker { kinds: ["job".into()].into(), slots, ..Worker::default() });
        let (resume, reports) = Default::default();
        let mut hello = Hello {
            id: WORKER,
            stream: StreamId(1),
            worker,
            is_draining: false,
            resume,
            reports,
            defaults: Vec::new(),
            kind_slots: BTreeMap::new(),
        };
        workers::greet(&mut core, &mut hello, &Origin::default()).unwrap();
        Service { core, seqs: BTreeMap::new() }
    }

    fn decide<T>(
        &mut self,
        mut decision: impl FnMut(&mut Core) -> Decision<T>,
    ) -> Result<T, Refusal> {
        loop {
            match decision(&mut self.core) {
                Ok(done) => return Ok(done),
                Err(Halt::Refused(refusal)) => return Err(refusal),
                Err(Halt::Later) => drop(self.core.seal()),
                Err(Halt::Missing) => {
                    let wants = self.core.cache.take_wants();
                    assert!(wants.relatives.is_empty() && !wants.is_empty(), "{wants:?}");
                    self.core.cache.fill(&wants, Loaded::default());
                }
            }
        }
    }

    /// Ends a commit, and gives the ids of the tasks that it starts.
    fn commit(&mut self) -> Vec<String> {
        while cascade::run(&mut self.core) {}
        attempts::dispatch(&mut self.core);
        let started = self.core.seal().instructions.into_iter().filter_map(|(_, it)| match it {
            Instruction::Assign(assignment) => Some(assignment.definition.spec.id.to_string()),
            _ => None,
        });
        self.core.now = self.core.now + Duration::from_micros(1);
        started.collect()
    }

    fn try_submit(&mut self, specs: impl IntoIterator<Item = Spec>) -> Result<(), Refusal> {
        let mut drafts = specs.into_iter().map(|spec| Draft { spec, ..Draft::default() }).collect();
        let accepted = self.decide(|core| {
            match submit::all(core, &mut drafts, &Origin::default(), Some(&|_| false)) {
                Ok(accepted) => Ok(accepted),
                Err(Stopped::Halted(halt)) => Err(halt),
                Err(Stopped::Full(full)) => Err(full.refusal.into()),
            }
        })?;
        self.seqs.extend(accepted.into_iter().map(|it| (it.id.to_string(), it.seq)));
        Ok(())
    }

    fn submit(&mut self, specs: impl IntoIterator<Item = Spec>) -> Vec<String> {
        self.try_submit(specs).unwrap();
        self.commit()
    }

    fn task(&self, id: &str) -> &Task {
        self.core.cache.get(self.seqs[id]).expect(id)
    }

    fn states<const N: usize>(&self, ids: [&str; N]) -> [State; N] {
        ids.map(|id| self.task(id).state())
    }

    fn end(&mut self, id: &str, outcome: Outcome) -> Vec<String> {
        let Summary::Running { attempt, .. } = self.task(id).summary() else {
            panic!("{id} does not run")
        };
        let (attempt_id, progress, checkpoint, log) = Default::default();
        let ending = Some(Ending::Outcome(outcome));
        let report =
            [Report { attempt_id, attempt: Some(attempt), progress, checkpoint, log, ending }];
        self.decide(|core| Ok(attempts::prepare(core, &report)?)).unwrap();
        report
            .into_iter()
            .for_each(|it| attempts::record(&mut self.core, WORKER, it, &Origin::default()));
        self.commit()
    }

    fn succeed(&mut self, id: &str) -> Vec<String> {
        self.end(id, Outcome::Success(Payload::default()))
    }

    fn fail_for_good(&mut self, id: &str) -> Vec<String> {
        self.end(id, Outcome::Failure(Failure::permanent("no")))
    }

    fn control(&mut self, verb: Verb, id: &str, scope: Scope) -> Result<Vec<String>, Refusal> {
        let mut control =
            Control::new(verb, Filter::default(), Origin { scope, ..Origin::default() }, false);
        self.decide(|core| control.named(core, id))?;
        Ok(self.commit())
    }

    fn set_queue(&mut self, name: &str, settings: QueueSettings) {
        let fields = settings.differences(&QueueSettings::default());
        queues::update(&mut self.core, &name.into(), (&settings, &fields), true, &Scope::default())
            .unwrap();
    }

    fn wait(&mut self, time: Duration) -> Vec<String> {
        self.core.now = self.core.now + time;
        upkeep::wake(&mut self.core, &Vec::from_iter(self.seqs.values().copied())).unwrap();
        self.commit()
    }
}
