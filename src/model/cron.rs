//! When a cron line is due.
//!
//! Five fields mean what they do in Vixie cron. Beyond that come a leading field of seconds, `5/15`
//! for `5-59/15`, and `?`, `L`, `W` and `#` in the day fields.

#[cfg(test)]
mod tests;

use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, FixedTimeRule, Year},
};
use jiff::{
    Timestamp, ZonedDateTime,
    tz::{self, TimeZone, TimeZoneDatabase},
};

use super::{Refusal, Time};

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// A cron line in its time zone.
pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    /// An empty `time_zone` means UTC.
    pub fn new(cron: &str, time_zone: &str) -> Result<Calendar, Refusal> {
        let cron = read(cron).map_err(|problem| Refusal::invalid("cron", problem))?;
        let zone = zone(time_zone, tz::db()).ok_or_else(|| {
            let problem = format!("{time_zone:?} is not an IANA time zone, such as Europe/Berlin");
            Refusal::invalid("time_zone", problem)
        })?;
        Ok(Calendar { cron, zone })
    }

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

/// The system's rules come first, since they are updated more often than this program. It may lack
/// some zones: Debian, for one, packages names such as `US/Eastern` apart.
fn zone(name: &str, system: &TimeZoneDatabase) -> Option<TimeZone> {
    if name.is_empty() {
        return Some(TimeZone::UTC);
    }
    let zone = system.get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
    zone.ok().filter(|zone| !zone.is_unknown())
}

/// Parses a line, or says what is wrong with it.
fn read(line: &str) -> Result<Cron, String> {
    let mut fields: Vec<&str> = line.split_whitespace().collect();
    // Quartz ends a line with the year, which nearly always is every year.
    if let [_, _, _, _, _, _, "*"] = fields[..] {
        fields.pop();
    }
    let cron = parse(&fields).map_err(|error| {
        likely_mistake(&fields).unwrap_or_else(|| format!("{line:?} is not a cron line: {error}"))
    })?;
    // Only Quartz needs the `?`, and it counts weekdays from 1 where cron counts from 0.
    if let [.., "?", _, weekdays] = fields[..] {
        let (in_quartz, in_cron) = (with_names(weekdays, 1), with_names(weekdays, 0));
        if in_cron != weekdays {
            return Err(format!(
                "{line:?} looks like a Quartz line, whose weekdays are numbered differently; in \
                 place of {weekdays} write {in_quartz} for Quartz's meaning, or {in_cron} for cron's"
            ));
        }
    }
    Ok(cron)
}

fn parse(fields: &[&str]) -> Result<Cron, CronError> {
    // Vixie cron looks only at a field's first character, so `*/2` is a wildcard too.
    let is_wildcard = |field: &str| field.starts_with(['*', '?', '/']);
    // A day must match both day fields if one is a wildcard, and otherwise either of them.
    let needs_both_days =
        matches!(fields, [.., days, _, weekdays] if is_wildcard(days) || is_wildcard(weekdays));
    // A fixed time is neither skipped nor repeated when the clocks change.
    let fixed_times = match fields {
        [minutes, hours, _, _, _] if !is_wildcard(minutes) && !is_wildcard(hours) => {
            FixedTimeRule::All
        }
        _ => FixedTimeRule::NoWildcard,
    };
    CronParser::builder()
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .dom_and_dow(needs_both_days)
        .fixed_time_rule(fixed_times)
        .build()
        .parse(&fields.join(" "))
}

/// Recognises a line that does not parse because more than its times was pasted.
fn likely_mistake(fields: &[&str]) -> Option<String> {
    let first = fields.first()?;
    if first.starts_with("CRON_TZ=") || first.starts_with("TZ=") {
        return Some(format!("starts with {first:?}; give the zone as the schedule's time zone"));
    }
    let length =
        [6, 5, 1].into_iter().find(|&n| n < fields.len() && parse(&fields[..n]).is_ok())?;
    let (times, extra) = (fields[..length].join(" "), fields[length]);
    let is_field = extra.starts_with(|first: char| first.is_ascii_digit() || "*?+".contains(first))
        || WEEKDAYS.iter().any(|day| extra.to_uppercase().starts_with(day));
    if !is_field {
        return Some(format!(
            "has a command, user or comment after its times, from {extra:?} on; give only \
             {times:?}, and what to run as the schedule's tasks"
        ));
    }
    // Quartz has the year as a seventh field, and Amazon EventBridge as a sixth.
    (length == 6 || times.contains('?')).then(|| {
        format!("ends with a year, {extra:?}, which is not supported; give only {times:?}")
    })
}

/// A weekday field with names for its numbers, where Sunday is number `sunday`.
fn with_names(weekdays: &str, sunday: usize) -> String {
    let mut named = String::new();
    // A number after `#` or `/` is a count, not a day.
    let mut is_count = false;
    for character in weekdays.chars() {
        match character.to_digit(10) {
            Some(day) if !is_count => named.push_str(WEEKDAYS[(day as usize + 7 - sunday) % 7]),
            _ => named.push(character),
        }
        is_count = matches!(character, '#' | '/') || (is_count && character != ',');
    }
    named
}
