//! Schedules.

use prost::Message;

use super::{
    Result,
    spec::{batch, spec_reply},
    value::{name, size, text, timestamp},
};
use crate::{engine::ScheduleView, limits, model::Schedule, proto};

pub fn schedule(schedule: proto::Schedule) -> Result<Schedule> {
    name("name", &schedule.name)?;
    text("cron", &schedule.cron)?;
    text("time_zone", &schedule.time_zone)?;
    size("tasks", schedule.encoded_len(), limits::PAYLOAD_BYTES, "bytes")?;
    Ok(Schedule {
        name: schedule.name.into(),
        cron: schedule.cron,
        time_zone: schedule.time_zone,
        steps: batch(schedule.tasks)?,
        paused: schedule.paused,
        allow_overlap: schedule.allow_overlap,
        skip_missed: schedule.skip_missed,
        from_file: None,
    })
}

pub fn schedule_reply(
    ScheduleView { schedule, next_times, last_fire }: ScheduleView,
) -> proto::Schedule {
    proto::Schedule {
        name: schedule.name.to_string(),
        cron: schedule.cron,
        time_zone: schedule.time_zone,
        tasks: schedule
            .steps
            .into_iter()
            .map(|step| spec_reply(&step.spec, Some(step.payload)))
            .collect(),
        paused: schedule.paused,
        allow_overlap: schedule.allow_overlap,
        skip_missed: schedule.skip_missed,
        next_times: next_times.into_iter().map(timestamp).collect(),
        last_fire_time: last_fire.map(timestamp),
    }
}
