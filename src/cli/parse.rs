//! Reads the values of flags.

use std::{
    convert::Infallible,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::{
    config::{address, parse_duration, text::without_line_ending},
    proto::{Rate, State, wire_duration},
};

/// Text without the line ending that a CRLF script or a secret's file left on it.
pub fn line(text: &str) -> Result<String, Infallible> {
    Ok(without_line_ending(text).into())
}

/// A path without such a line ending.
pub fn path(text: &str) -> Result<PathBuf, &'static str> {
    let path = without_line_ending(text);
    if path.is_empty() { Err("expected a path") } else { Ok(path.into()) }
}

pub fn advertise(text: &str) -> Result<String, &'static str> {
    address::advertised(text.trim())
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a duration such as 500ms, 15s, 2h or 30d")
}

pub fn span(text: &str) -> Result<prost_types::Duration, &'static str> {
    duration(text).map(wire_duration)
}

/// A time with an offset, a local date or time, or a duration followed by `ago`.
pub fn time(text: &str) -> Result<prost_types::Timestamp, &'static str> {
    let text = text.trim();
    let local = || {
        let time = text.parse::<DateTime>().ok()?;
        Some(time.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    let time = match text.strip_suffix("ago") {
        Some(age) => Timestamp::now().checked_sub(duration(age)?).ok(),
        None => text.parse().ok().or_else(local),
    };
    time.and_then(|time| SystemTime::try_from(time).ok()).map(Into::into).ok_or(
        "expected a time such as 2030-01-31T09:00:00Z, a local \"2030-01-31 09:00\", or \"2h ago\"",
    )
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = without_line_ending(text).split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub const STATES: [&str; 6] = ["waiting", "queued", "running", "succeeded", "failed", "cancelled"];

/// One of [`STATES`].
pub fn state(name: String) -> State {
    State::from_str_name(&format!("STATE_{}", name.to_uppercase())).unwrap_or_default()
}

/// `10/s`, `100/15m`, or a bare number for so many a second.
pub fn rate(text: &str) -> Result<Rate, &'static str> {
    const EXPECTED: &str = "expected a rate such as 10/s or 100/15m";
    let text = text.trim();
    let (limit, per) = text.split_once('/').unwrap_or((text, "s"));
    let per = span(per).or_else(|_| span(&format!("1{per}"))).map_err(|_| EXPECTED)?;
    Ok(Rate { limit: limit.parse().map_err(|_| EXPECTED)?, per: Some(per), burst: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    #[test]
    fn fuzzed_times_and_rates_are_refused_or_well_formed() {
        fuzz_text!(
            ["2030-01-31T09:00:00.5+02:00", "1969-12-31 09:00", "1d 2h ago", "100/15m"],
            |text| {
                assert!(
                    time(text).ok().is_none_or(|time| (0..1_000_000_000).contains(&time.nanos))
                );
                assert!(
                    rate(text).ok().is_none_or(|rate| rate.per.is_some_and(|per| per.seconds >= 0))
                );
            }
        );
    }
}
