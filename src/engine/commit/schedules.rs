//! Stores schedules, and fires them. A firing and its schedule's next time share a commit, so each
//! due time fires once however many nodes look.

use std::time::Duration;

use super::{Commit, Refused, unless_fatal};
use crate::{
    engine::{Result, Submitter},
    model::{Name, Refusal, Schedule, Scope, Spec, Time},
};

/// A firing later than this, and due before the service came back, fell in downtime.
const PUNCTUAL: Duration = Duration::from_millis(100);

impl Commit {
    /// Creates or replaces a schedule. Unset, `paused` keeps its value.
    pub fn put_schedule(&mut self, mut schedule: Schedule, scope: &Scope) -> Result<()> {
        schedule.check(self.now)?;
        for (index, step) in schedule.steps.iter().enumerate() {
            self.place(&step.spec, scope)
                .map_err(|refusal| refusal.within(format!("tasks[{index}]")))?;
            if !step.spec.on_finish.is_empty() {
                self.place(
                    &Spec { kind: step.spec.on_finish.as_str().into(), ..Spec::default() },
                    scope,
                )?;
            }
        }
        let ledger = &mut self.board.ledger;
        let old = ledger.schedules.get(&schedule.name);
        schedule.paused = schedule.paused.or(old.and_then(|old| old.paused));
        schedule.from_file = schedule.from_file.take().or_else(|| old?.from_file.clone());
        let timing = |schedule: &Schedule| {
            (schedule.cron.clone(), schedule.time_zone.clone(), schedule.is_paused())
        };
        if old.map(timing) != Some(timing(&schedule)) {
            let next = schedule.calendar()?.after(self.now).filter(|_| !schedule.is_paused());
            ledger.firings.open(schedule.name.clone()).next = next;
        }
        ledger.schedules.put(schedule.name.clone(), schedule);
        Ok(())
    }

    pub fn delete_schedule(&mut self, name: &str) {
        self.board.ledger.schedules.remove(name);
        self.board.ledger.firings.remove(name);
    }

    pub async fn fire_due(&mut self) -> Result<()> {
        let due = self
            .board
            .ledger
            .firings
            .iter()
            .filter_map(|(name, firings)| Some((name.clone(), firings.next?)));
        for (name, next) in due.filter(|(_, next)| *next <= self.now).collect::<Vec<_>>() {
            if let Err(refusal) = unless_fatal(self.fire_on_time(&name, next).await)? {
                tracing::error!(schedule = &*name, "a firing was refused: {refusal}");
            }
        }
        Ok(())
    }

    async fn fire_on_time(&mut self, name: &Name, next: Time) -> Result<()> {
        // Cleared first, so that a schedule that can no longer be read is not tried without end.
        let last = self.board.ledger.firings.edit(name).and_then(|firings| {
            firings.next = None;
            firings.last
        });
        let schedule = &self.board.ledger.schedules[name];
        let (calendar, allow_overlap, skip_missed) =
            (schedule.calendar()?, schedule.allow_overlap, schedule.skip_missed);
        let is_missed = |due: Time| due < self.resumed() && self.now.since(due) > PUNCTUAL;
        let due = if is_missed(next) {
            calendar.latest(self.now).unwrap_or(next).max(next)
        } else {
            next
        };
        let is_skipped = skip_missed && is_missed(due);
        self.board.ledger.firings.open(name.clone()).next = calendar.after(due);

        let previous = last.map(|(_, group)| group).filter(|_| !allow_overlap);
        self.load(previous).await?;
        if previous.and_then(|group| self.task(group)).is_some_and(|group| !group.is_final()) {
            tracing::warn!(
                schedule = &**name,
                "a firing was skipped, since the one before is unfinished"
            );
        } else if !is_skipped {
            self.fire(name, due).await?;
        }
        Ok(())
    }

    /// Submits a schedule's firing for `due`, unless it exists, and gives its id.
    pub async fn fire(&mut self, name: &Name, due: Time) -> Result<Name> {
        let schedule = &self.board.ledger.schedules[name];
        let mut drafts =
            schedule.firing(due, self.engine.settings.queue_for(&schedule.steps[0].spec)?);
        let id = drafts[0].spec.id.clone();
        self.look_up(drafts.iter()).await?;
        if self.named(&id).is_some() {
            return Ok(id);
        }
        // A step that has outlived its group would pass for a duplicate, and so not run.
        if let Some(step) = drafts.iter().find_map(|draft| self.named(&draft.spec.id)) {
            let problem =
                format!("task {:?} is left of an earlier firing; delete it first", step.id());
            return Err(Refusal::TaskInUse(problem));
        }
        let group = match self.submit_batch(&mut drafts, &Submitter::default(), None).await {
            Ok(accepted) => accepted[0].seq,
            Err(Refused::Other(refusal)) => return Err(refusal),
            Err(Refused::Full(blocked)) => return Err(blocked.refusal),
        };
        // A backfill leaves the record of the latest firing alone.
        let last = &mut self.board.ledger.firings.open(name.clone()).last;
        if last.is_none_or(|(time, _)| time <= due || time > self.now) {
            *last = Some((due, group));
        }
        Ok(id)
    }

    /// The name under which a schedule that the caller may see is kept.
    pub fn find_schedule(&self, name: &str, scope: &Scope) -> Result<Name> {
        let schedule = self
            .board
            .ledger
            .schedules
            .get(name)
            .filter(|known| self.engine.sees_schedule(known, scope));
        schedule
            .map(|known| known.name.clone())
            .ok_or_else(|| Refusal::ScheduleNotFound(name.to_owned()))
    }
}
