//! The calls on schedules.

use super::{Engine, Result};
use crate::model::{Ledger, Name, Refusal, Schedule, Scope, Time};

pub struct ScheduleView {
    pub schedule: Schedule,
    pub next_times: Vec<Time>,
    pub last_fire: Option<Time>,
}

fn view(ledger: &Ledger, name: &str) -> Result<ScheduleView> {
    let schedule =
        ledger.schedules.get(name).ok_or_else(|| Refusal::ScheduleNotFound(name.to_owned()))?;
    let (firings, calendar) =
        (ledger.firings.get(name).cloned().unwrap_or_default(), schedule.calendar().ok());
    Ok(ScheduleView {
        schedule: Schedule { from_file: None, ..schedule.clone() },
        next_times: std::iter::successors(firings.next, |time| calendar.as_ref()?.after(*time))
            .take(5)
            .collect(),
        last_fire: firings.last.map(|(time, _)| time),
    })
}

impl Engine {
    /// A schedule exists for a caller only if all its steps would.
    pub(super) fn sees_schedule(&self, schedule: &Schedule, scope: &Scope) -> bool {
        schedule.steps.iter().all(|step| {
            scope.has_queue(self.settings.queue_for(&step.spec).unwrap_or(&step.spec.queue))
        })
    }

    pub async fn put_schedule(&self, schedule: Schedule, scope: Scope) -> Result<ScheduleView> {
        let view = self.write_and_show(
            move |commit| {
                Box::pin(async move {
                    let name = schedule.name.clone();
                    if commit.board.ledger.schedules.contains_key(&name)
                        && commit.find_schedule(&name, &scope).is_err()
                    {
                        return Err(Refusal::NotAllowed(format!(
                            "this token may not use the name {name:?}"
                        )));
                    }
                    commit
                        .put_schedule(schedule, &scope)
                        .map_err(|refusal| refusal.within("schedule"))?;
                    Ok(name)
                })
            },
            |name, committed| view(&committed.board.ledger, &name),
        );
        view.await?
    }

    /// Applies a configuration file's schedule, as far as it is new or was edited since it was last applied.
    pub async fn apply_schedule(&self, file: Schedule) -> Result<()> {
        self.write(move |commit| {
            Box::pin(async move {
                let live = commit.board.ledger.schedules.get(&file.name);
                let mut schedule = live.unwrap_or(&file).clone();
                match live.and_then(|live| live.from_file.as_deref()) {
                    Some(applied) if *applied == file => return Ok(()),
                    Some(applied) => schedule.take_edits(applied, &file),
                    None => schedule = file.clone(),
                }
                schedule.from_file = Some(Box::new(file));
                commit.put_schedule(schedule, &Scope::default())
            })
        })
        .await
    }

    /// Deletes the schedules that came from a configuration file and are not among these.
    pub async fn drop_schedules_but(&self, kept: Vec<String>) -> Result<()> {
        self.write(move |commit| {
            Box::pin(async move {
                let from_file = commit
                    .board
                    .ledger
                    .schedules
                    .values()
                    .filter(|schedule| schedule.from_file.is_some());
                let gone = from_file
                    .map(|schedule| schedule.name.to_string())
                    .filter(|name| !kept.contains(name));
                for name in gone.collect::<Vec<_>>() {
                    tracing::info!(
                        schedule = name,
                        "deleted, since the configuration no longer has it"
                    );
                    commit.delete_schedule(&name);
                }
                Ok(())
            })
        })
        .await
    }

    pub async fn schedule(&self, name: &str, scope: &Scope) -> Result<ScheduleView> {
        let view = view(&self.fresh_board().await?.ledger, name)?;
        if self.sees_schedule(&view.schedule, scope) {
            Ok(view)
        } else {
            Err(Refusal::ScheduleNotFound(name.to_owned()))
        }
    }

    /// Up to `limit` of the schedules that a caller may see and whose names come after `after`.
    pub async fn schedules(
        &self,
        after: &str,
        limit: usize,
        scope: &Scope,
    ) -> Result<Vec<ScheduleView>> {
        let board = self.fresh_board().await?;
        let visible = board
            .ledger
            .schedules
            .values()
            .filter(|known| &*known.name > after && self.sees_schedule(known, scope));
        visible.take(limit).map(|schedule| view(&board.ledger, &schedule.name)).collect()
    }

    /// Fires a schedule now, as of `due`, and gives the firing's id.
    pub async fn trigger(&self, name: String, due: Option<Time>, scope: Scope) -> Result<Name> {
        self.write(move |commit| {
            Box::pin(async move {
                let name = commit.find_schedule(&name, &scope)?;
                let (second, _) = due.unwrap_or(commit.now).to_unix();
                commit.fire(&name, Time::from_unix(second, 0)).await
            })
        })
        .await
    }

    pub async fn delete_schedule(&self, name: String, scope: Scope) -> Result<()> {
        self.write(move |commit| {
            Box::pin(async move {
                let name = commit.find_schedule(&name, &scope)?;
                commit.delete_schedule(&name);
                Ok(())
            })
        })
        .await
    }
}
