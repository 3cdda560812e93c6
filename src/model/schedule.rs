//! Recurring work: when a schedule is due, and the tasks of one firing.

use std::collections::BTreeSet;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff::{Timestamp, ZonedDateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{Draft, GROUP, Name, Refusal, Seq, Spec, Time, graph::Waits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
}

/// How far a schedule has got. Kept apart from the schedule, which may be large.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Firings {
    /// Unset while paused.
    pub next: Option<Time>,
    /// The latest firing's due time and group.
    pub last: Option<(Time, Seq)>,
    pub last_success: Option<Time>,
}

/// A cron line in its time zone.
pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    /// The first due time after `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        let next = self.cron.find_next_occurrence(&self.zoned(time)?, false).ok()?;
        Some(next.timestamp().into())
    }

    /// The last due time that is not after `time`.
    pub fn latest(&self, time: Time) -> Option<Time> {
        let latest = self.cron.find_previous_occurrence(&self.zoned(time)?, true).ok()?;
        Some(latest.timestamp().into())
    }

    fn zoned(&self, time: Time) -> Option<ZonedDateTime> {
        Some(Timestamp::from_second(time.to_unix().0).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}

impl Schedule {
    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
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
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser.parse(&self.cron).map_err(|error| {
            Refusal::invalid("cron", format!("{:?} is not a cron line: {error}", self.cron))
        })?;
        let zone = match self.time_zone.as_str() {
            "" => TimeZone::UTC,
            name => {
                TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
                    Refusal::invalid(
                        "time_zone",
                        format!("{name:?} is not an IANA time zone, such as Europe/Berlin"),
                    )
                })?
            }
        };
        Ok(Calendar { cron, zone })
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
        let mut names = BTreeSet::new();
        if let Some(index) =
            (0..self.steps.len()).find(|&index| !names.insert(self.step_name(index)))
        {
            let problem = format!("step {:?} is named twice", self.step_name(index));
            return Err(Refusal::invalid(format!("tasks[{index}].id"), problem));
        }
        let mut waits = Waits::default();
        for (index, Draft { spec, .. }) in self.steps.iter().enumerate() {
            if let Some(missing) = spec.references().find(|step| !names.contains(*step)) {
                return Err(Refusal::TaskNotFound(missing.to_owned()));
            }
            let name = self.step_name(index);
            spec.depends_on.iter().for_each(|step| waits.add(&name, step));
            waits.add(&spec.parent_id, &name);
        }
        waits.check(|_| true)
    }

    /// A step with no id goes by its position.
    fn step_name(&self, index: usize) -> String {
        match &*self.steps[index].spec.id {
            "" => (index + 1).to_string(),
            name => name.to_owned(),
        }
    }

    /// The tasks of the firing for `due`: the group, in `queue`, and then its steps.
    pub fn firing(&self, due: Time, queue: &str) -> Vec<Draft> {
        let due = Timestamp::from_second(due.to_unix().0).unwrap_or(Timestamp::MAX).to_string();
        let firing = format!("_{}:{due}", self.name);
        let labels =
            [("schedule".to_owned(), self.name.to_string()), ("due".to_owned(), due.clone())];
        let group = Spec {
            id: firing.as_str().into(),
            kind: GROUP.into(),
            queue: queue.to_owned(),
            title: format!("{}, {due}", self.name),
            labels: labels.clone().into(),
            ..Spec::default()
        };
        let steps = self.steps.iter().enumerate().map(|(index, step)| {
            let (mut step, name) = (step.clone(), self.step_name(index));
            let spec = &mut step.spec;
            spec.id = format!("{firing}:{name}").into();
            spec.depends_on.iter_mut().for_each(|other| *other = format!("{firing}:{other}"));
            spec.parent_id = match spec.parent_id.as_str() {
                "" => firing.clone(),
                other => format!("{firing}:{other}"),
            };
            spec.labels.extend(labels.clone());
            spec.labels.insert("step".to_owned(), name);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    /// How often `cron` is due on one day in New York.
    fn times_due(cron: &str, day: &str) -> usize {
        let schedule = Schedule {
            cron: cron.into(),
            time_zone: "America/New_York".into(),
            ..Schedule::default()
        };
        let calendar = schedule.calendar().unwrap();
        let start: ZonedDateTime = format!("{day}T00:00[America/New_York]").parse().unwrap();
        let end = Time(start.tomorrow().unwrap().timestamp().as_microsecond());
        let first = calendar.after(Time(start.timestamp().as_microsecond() - 1));
        let times: Vec<_> = std::iter::successors(first, |time| calendar.after(*time))
            .take_while(|time| *time < end)
            .collect();
        for time in &times {
            assert_eq!(calendar.latest(Time(time.0 + 1_500_000)), Some(*time));
        }
        times.len()
    }

    #[test]
    fn a_fixed_time_fires_once_across_daylight_saving() {
        assert_eq!(times_due("30 2 * * *", "2027-03-14"), 1);
        assert_eq!(times_due("30 1 * * *", "2027-11-07"), 1);
        assert_eq!(times_due("30 1,13 * * *", "2027-11-07"), 2);
        assert_eq!(times_due("0 * * * *", "2027-11-07"), 25);
    }

    #[test]
    fn fuzzed_cron_lines_are_refused_or_always_move_on() {
        fuzz_text!(["*/5 1-3,7 L JAN-MAR MON#2", "30 0 2 15W * ?", "@daily"], |cron| {
            let schedule = Schedule {
                cron: cron.into(),
                time_zone: "Europe/Berlin".into(),
                ..Schedule::default()
            };
            let now = Time::from_unix(1_800_000_000, 0);
            if let Ok(calendar) = schedule.calendar() {
                assert!(calendar.after(now).is_none_or(|next| next > now));
            }
        });
    }
}
