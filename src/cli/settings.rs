//! What the settings of queues and of keys have in common.

use anyhow::{Context, Result, ensure};
use prost_types::FieldMask;

use super::view::{self, or_blank};
use crate::proto::Rate;

/// A setting's name in the API, and its value in words, which is blank when it is unset.
pub type Setting = (&'static str, String);

pub fn value(value: Option<impl ToString>) -> String {
    or_blank(value, |value| value.to_string())
}

pub fn rate(rate: Option<Rate>) -> String {
    or_blank(rate, |rate| {
        let per = rate.per.map_or_else(|| "1s".into(), |per| view::duration(Some(per)));
        let burst =
            or_blank((rate.burst > 1).then_some(rate.burst), |burst| format!(" (burst {burst})"));
        format!("{}/{per}{burst}", rate.limit)
    })
}

pub fn with_burst(rate: Option<Rate>, burst: Option<u32>) -> Option<Rate> {
    rate.map(|rate| Rate { burst: burst.unwrap_or_default(), ..rate })
}

/// Those that are set, on one line.
pub fn summary(settings: &[Setting]) -> String {
    let set = settings.iter().filter(|(_, value)| !value.is_empty());
    set.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

/// Names the settings that are set, and those that `--unset` removes.
pub fn mask(settings: &[Setting], unset: &[String]) -> Result<FieldMask> {
    let mut paths: Vec<_> = unset.iter().map(|name| name.replace('-', "_")).collect();
    for path in &paths {
        let setting = settings.iter().find(|(name, _)| name == path);
        let (_, value) = setting.with_context(|| format!("--unset: no setting is named {path}"))?;
        ensure!(value.is_empty(), "{path} is both set and unset");
    }
    let set = settings.iter().filter(|(_, value)| !value.is_empty());
    paths.extend(set.map(|(name, _)| (*name).into()));
    Ok(FieldMask { paths })
}
