//! Specs, each of which arrives as protobuf JSON with its payload apart.

use napi_derive::napi;
use taskyard_sdk::{Result, TaskSpec, parse_spec, with_json};
use uuid::Uuid;

use crate::thrown;

/// Remembers the last spec, since reading one is slow and most tasks differ only in their payloads.
#[derive(Default)]
pub(crate) struct Specs {
    last: Option<(String, TaskSpec)>,
}

impl Specs {
    pub fn read(&mut self, spec: String, payload: String) -> Result<TaskSpec> {
        let parsed = match self.last.take().filter(|(text, _)| *text == spec) {
            Some((_, parsed)) => parsed,
            None => parse_spec(&spec)?,
        };
        Ok(with_json(&self.last.insert((spec, parsed)).1, payload))
    }

    pub fn read_all(&mut self, specs: Vec<(String, String)>) -> Result<Vec<TaskSpec>> {
        specs.into_iter().map(|(spec, payload)| self.read(spec, payload)).collect()
    }
}

/// The task's id, and its row for the inbox table.
#[napi]
pub fn inbox_row(spec: String, payload: String) -> napi::Result<(String, String)> {
    Specs::default().read(spec, payload).and_then(taskyard_sdk::inbox_row).map_err(thrown)
}

/// Time-ordered, because random ids scatter the database's writes.
#[napi]
pub fn new_id() -> String {
    Uuid::now_v7().to_string()
}

/// Reads a duration as the configuration file does.
#[napi]
pub fn parse_seconds(text: String) -> Option<f64> {
    taskyard::config::parse_duration(&text).map(|duration| duration.as_secs_f64())
}
