//! Schedules.

use prost::Message;

use super::{
    Result,
    spec::{batch, spec_reply},
    value::{name, size, text, timestamp},
};
use crate::{
    engine::schedules::ScheduleView,
    limits,
    model::{Draft, Schedule},
    proto,
};

const NEXT_TIMES: usize = 5;

pub fn schedule(schedule: proto::Schedule) -> Result<Schedule> {
    name("name", &schedule.name)?;
    text("cron", &schedule.cron)?;
    text("time_zone", &schedule.time_zone)?;
    size("tasks", schedule.encoded_len(), limits::PAYLOAD_BYTES, "bytes")?;
    // A caller's defaults are never stored, so they would place a step only until the next restart.
    let steps =
        batch("tasks", schedule.tasks)?.into_iter().map(|it| Draft { defaults: None, ..it });
    Ok(Schedule {
        name: schedule.name.into(),
        cron: schedule.cron,
        time_zone: schedule.time_zone,
        steps: steps.collect(),
        paused: schedule.paused,
        allow_overlap: schedule.allow_overlap,
        skip_missed: schedule.skip_missed,
        ..Schedule::default()
    })
}

pub fn schedule_reply(ScheduleView { schedule, firings }: ScheduleView) -> proto::Schedule {
    let (status, status_message) = schedule.status(&firings);
    let calendar = schedule.calendar().ok();
    let next_times = std::iter::successors(firings.next, |time| calendar.as_ref()?.after(*time));
    let step = |step: &Draft| spec_reply(&step.spec, Some(step.payload.clone()));
    proto::Schedule {
        name: schedule.name.to_string(),
        cron: schedule.cron.clone(),
        time_zone: schedule.time_zone.clone(),
        tasks: schedule.steps.iter().map(step).collect(),
        paused: schedule.paused,
        allow_overlap: schedule.allow_overlap,
        skip_missed: schedule.skip_missed,
        next_times: next_times.take(NEXT_TIMES).map(timestamp).collect(),
        last_fire_time: firings.last.map(|(due, _)| timestamp(due)),
        status: status as i32,
        status_message: status_message.to_owned(),
        last_task_id: firings.last_id.to_string(),
        declared: schedule.from_file.is_some() && !schedule.is_undeclared,
        last_outcome: firings.last_outcome.map_or(0, |state| state as i32),
    }
}
