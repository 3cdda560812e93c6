//! Names, text, times and durations.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use prost_types::Timestamp;

use super::Result;
use crate::{
    limits,
    model::{Refusal, Time},
};

/// The years 1 to 9999, which is what a `Timestamp` may hold.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// A kind, or the name of a queue or schedule.
pub fn name(field: &str, value: &str) -> Result<()> {
    identifier(field, value, limits::NAME_CHARS)
}

pub fn required_id(id: &str) -> Result<&str> {
    if id.is_empty() { Err(Refusal::invalid("id", "is required")) } else { Ok(id) }
}

pub fn identifier(field: &str, value: &str, most: usize) -> Result<()> {
    let problem = if value.is_empty() {
        "is required".to_owned()
    } else if let Some(odd) =
        value.chars().find(|c| !c.is_ascii_alphanumeric() && !"._:-".contains(*c))
    {
        format!("may hold only A-Z a-z 0-9 . _ : - but has {odd:?}")
    } else if value.len() > most {
        format!("has {} characters, and the limit is {most}", value.len())
    } else if !value.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        "must start with a letter or digit".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::invalid(field, problem))
}

/// A key, title, label or content type.
pub fn text(field: &str, value: &str) -> Result<()> {
    size(field, value.len(), limits::TEXT_BYTES, "bytes")?;
    match value.chars().find(|c| c.is_control()) {
        Some(control) => {
            Err(Refusal::invalid(field, format!("has the control character {control:?}")))
        }
        None => Ok(()),
    }
}

pub fn file_name(field: &str, value: &str) -> Result<()> {
    text(field, value)?;
    if value.split('/').any(|part| matches!(part, "" | "." | "..")) || value.contains('\\') {
        return Err(Refusal::invalid(
            field,
            "must be a relative path, with no \\ and no part that is empty, . or ..",
        ));
    }
    Ok(())
}

pub fn size(field: &str, size: usize, most: usize, unit: &str) -> Result<()> {
    if size <= most {
        return Ok(());
    }
    let round = match (most >> 20, most >> 10) {
        _ if !most.is_multiple_of(1024) => String::new(),
        (0, kibibytes) => format!(" ({kibibytes} KiB)"),
        (mebibytes, _) => format!(" ({mebibytes} MiB)"),
    };
    Err(Refusal::invalid(field, format!("has {size} {unit}, and the limit is {most}{round}")))
}

pub fn duration(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    let checked = |value: prost_types::Duration| {
        let nanos = u32::try_from(value.nanos).ok().filter(|nanos| *nanos < 1_000_000_000)?;
        Some(Duration::new(value.seconds.try_into().ok()?, nanos))
            .filter(|duration| *duration <= limits::DURATION)
    };
    value
        .map(|value| {
            checked(value).ok_or_else(|| Refusal::invalid(field, "must be from 0 to 10 years"))
        })
        .transpose()
}

/// Reads a `grpc-timeout` header, which tonic keeps to itself.
pub fn grpc_timeout(header: &str) -> Option<Duration> {
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(60 * 60),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit.checked_mul(amount.parse().ok()?)?.min(limits::DURATION))
}

pub fn time(field: &str, value: Option<Timestamp>) -> Result<Option<Time>> {
    let checked = |Timestamp { seconds, nanos }| match SECONDS.contains(&seconds)
        && (0..1_000_000_000).contains(&nanos)
    {
        true => Ok(Time::from_unix(seconds, nanos as u32)),
        false => Err(Refusal::invalid(field, "must be a time in the years 1 to 9999")),
    };
    value.map(checked).transpose()
}

pub fn timestamp(time: Time) -> Timestamp {
    let (seconds, nanos) = time.to_unix();
    Timestamp { seconds: seconds.min(*SECONDS.end()), nanos: nanos as i32 }
}

/// Text as one part of a URL.
pub fn path_segment(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}
