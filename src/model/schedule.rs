//! Recurring work: a schedule, how far it has got, and the tasks of one firing.

use jiff::Timestamp;

use super::{
    Defaults, Draft, GROUP, Name, Refusal, Scope, Seq, Spec, State, Time, When, cron::Calendar,
    steps,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub name: Name,
    pub cron: String,
    /// Empty means UTC.
    pub time_zone: String,
    /// Their ids are step names, and may be empty.
    pub steps: Vec<Draft>,
    pub paused: Option<bool>,
    pub allow_overlap: bool,
    pub skip_missed: bool,
    /// What the configuration file said when it was last applied, if the schedule came from there.
    pub from_file: Option<Box<Schedule>>,
    /// It came from a file, and the last file that was applied lacks it.
    pub is_undeclared: bool,
}

/// How far a schedule has got. Kept apart from the schedule, which may be large.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Firings {
    /// Unset while it does not fire.
    pub next: Option<Time>,
    /// The latest firing's due time and group.
    pub last: Option<(Time, Seq)>,
    pub last_id: Name,
    /// The latest time that has come due, which after a step of the clock may be ahead.
    pub latest_due: Time,
    pub last_success: Option<Time>,
    pub last_outcome: Option<State>,
    /// Why the last due time did not fire, or empty.
    pub problem: String,
}

/// Numbered as in the API.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScheduleStatus {
    Active = 1,
    Paused,
    Blocked,
    Undeclared,
}

impl Schedule {
    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    pub fn fires(&self) -> bool {
        !self.is_paused() && !self.is_undeclared
    }

    /// Its status and, if it is blocked or undeclared, a message that says why.
    pub fn status<'a>(&self, firings: &'a Firings) -> (ScheduleStatus, &'a str) {
        if self.is_undeclared {
            let message = "the last configuration file lacks it; declare it again, or delete it";
            (ScheduleStatus::Undeclared, message)
        } else if self.is_paused() {
            (ScheduleStatus::Paused, "")
        } else if firings.problem.is_empty() {
            (ScheduleStatus::Active, "")
        } else {
            (ScheduleStatus::Blocked, &firings.problem)
        }
    }

    /// A schedule exists for a caller only if all its steps would.
    pub fn is_within(&self, scope: &Scope, kinds: Defaults) -> bool {
        let queue = |step| queue_of(step, kinds);
        scope.queues.is_none() || self.steps.iter().map(queue).all(|queue| scope.has_queue(queue))
    }

    pub fn uses_queue(&self, queue: &str, kinds: Defaults) -> bool {
        self.steps.iter().any(|step| queue_of(step, kinds) == queue)
    }

    /// Takes over the values in which `file` differs from the `applied` one.
    pub fn take_edits(&mut self, applied: &Schedule, file: &Schedule) {
        fn take<T: PartialEq + Clone>(live: &mut T, applied: &T, file: &T) {
            if applied != file {
                live.clone_from(file);
            }
        }
        take(&mut self.cron, &applied.cron, &file.cron);
        take(&mut self.time_zone, &applied.time_zone, &file.time_zone);
        take(&mut self.steps, &applied.steps, &file.steps);
        take(&mut self.allow_overlap, &applied.allow_overlap, &file.allow_overlap);
        take(&mut self.skip_missed, &applied.skip_missed, &file.skip_missed);
        if applied.paused != file.paused {
            self.paused = Some(file.is_paused());
        }
    }

    pub fn calendar(&self) -> Result<Calendar, Refusal> {
        Calendar::new(&self.cron, &self.time_zone)
    }

    /// Refuses a schedule that could never fire.
    pub fn check(&self, now: Time) -> Result<(), Refusal> {
        if self.calendar()?.after(now).is_none() {
            return Err(Refusal::invalid(
                "cron",
                format!("{:?} names a time that never comes", self.cron),
            ));
        }
        if self.steps.is_empty() {
            return Err(Refusal::invalid("tasks", "needs at least one task"));
        }
        let has_expire_time = |step: &Draft| matches!(step.spec.expiry, Some(When::At { .. }));
        if let Some(index) = self.steps.iter().position(has_expire_time) {
            let problem = "would be the same for every firing; use `ttl`";
            return Err(Refusal::invalid(format!("tasks[{index}].expire_time"), problem));
        }
        steps::check(&self.steps, "tasks")
    }

    /// The tasks of the firing for `due`: the group, and then its steps. `suffix` ends the group's id.
    pub fn firing(&self, due: Time, suffix: &str, kinds: Defaults) -> Vec<Draft> {
        let due = Timestamp::from_second(due.to_unix().0).unwrap_or(Timestamp::MAX).to_string();
        let id = format!("_{}:{due}{suffix}", self.name);
        let labels =
            [("schedule".to_owned(), self.name.to_string()), ("due".to_owned(), due.clone())];
        let group = Spec {
            id: id.as_str().into(),
            kind: GROUP.into(),
            queue: self.steps.first().map_or("", |step| queue_of(step, kinds)).to_owned(),
            title: format!("{}, {due}", self.name),
            labels: labels.clone().into(),
            ..Spec::default()
        };
        let steps = steps::under(&id, &id, self.steps.iter().cloned()).map(|mut step| {
            step.spec.labels.extend(labels.clone());
            step
        });
        std::iter::once(Draft { spec: group, ..Draft::default() }).chain(steps).collect()
    }

    /// The schedule that a task is a firing of. No caller can choose an id that starts with `_`.
    pub fn fired_as(spec: &Spec) -> Option<&str> {
        let is_firing = spec.id.starts_with('_') && spec.parent_id.is_empty();
        is_firing.then(|| spec.labels.get("schedule").map(String::as_str)).flatten()
    }
}

fn queue_of<'a>(step: &'a Draft, kinds: Defaults<'a>) -> &'a str {
    kinds.queue_for(&step.spec).unwrap_or(&step.spec.queue)
}
