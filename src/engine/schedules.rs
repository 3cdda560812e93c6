//! The calls on schedules.

use std::sync::Arc;

use super::{Engine, Result};
use crate::model::{
    Core, Firings, Name, Schedule, Time,
    decide::{Origin, schedules},
};

pub struct ScheduleView {
    pub schedule: Arc<Schedule>,
    pub firings: Firings,
}

fn view(core: &Core, schedule: Arc<Schedule>) -> ScheduleView {
    let firings = core.metadata.firings.get(&schedule.name).cloned().unwrap_or_default();
    ScheduleView { schedule, firings }
}

pub async fn put(engine: &Engine, schedule: Schedule, by: Origin) -> Result<ScheduleView> {
    let put = move |core: &mut Core| {
        schedules::put(core, schedule.clone(), &by)?;
        Ok(core.metadata.schedules[&schedule.name].clone())
    };
    engine.decide_and_show(put, |schedule, core| view(core, schedule)).await
}

pub async fn get(engine: &Engine, name: String, by: Origin) -> Result<ScheduleView> {
    engine.inspect(move |core| schedules::find(core, &name, &by).map(|it| view(core, it))).await?
}

/// Up to `limit` of the schedules that a caller may see and whose names come after `after`.
pub async fn list(
    engine: &Engine,
    after: String,
    limit: usize,
    by: Origin,
) -> Result<Vec<ScheduleView>> {
    let views = move |core: &Core| {
        let later = core.metadata.schedules.values().filter(|it| *it.name > *after);
        let visible = later.filter(|it| it.is_within(&by.scope, by.kinds.over(&core.metadata)));
        visible.take(limit).map(|schedule| view(core, schedule.clone())).collect()
    };
    engine.inspect(views).await
}

/// Fires a schedule now, as of `due`, and gives the firing's id.
pub async fn trigger(engine: &Engine, name: String, due: Option<Time>, by: Origin) -> Result<Name> {
    let (second, _) = due.unwrap_or(engine.now().wall).to_unix();
    let fire = move |core: &mut Core| {
        let schedule = schedules::find(core, &name, &by)?;
        let by = Origin { kinds: by.kinds.clone(), ..Origin::default() };
        schedules::fire(core, &schedule, Time::from_unix(second, 0), "", &by)
    };
    engine.decide(fire).await
}

pub async fn delete(engine: &Engine, name: String, by: Origin) -> Result<()> {
    engine.decide(move |core| Ok(schedules::delete(core, &name, &by)?)).await
}
