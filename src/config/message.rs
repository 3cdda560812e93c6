//! Reads a table as one of the API's messages, so that the file and the API have the same fields.

use prost::Name;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{
    Value as Json,
    value::{RawValue, to_raw_value},
};
use toml::de::DeValue;

use super::value::{Result, Value, one_of};
use crate::proto::{DESCRIPTORS, JSON, json};

/// Fields that the table's name or the service fills in.
const NOT_IN_THE_FILE: [&str; 7] = [
    "name",
    "next_times",
    "last_fire_time",
    "status",
    "status_message",
    "last_task_id",
    "last_outcome",
];
/// The durations for which zero has a meaning.
const MAY_BE_INSTANT: [&str; 5] = ["delay", "ttl", "initial_backoff", "max_backoff", "keep_alive"];

pub(super) fn read<M: Name + Default>(value: &Value) -> Result<M> {
    read_beside(value, &[])
}

/// Reads a message from a table that may also hold the keys `others`.
pub(super) fn read_beside<M: Name + Default>(value: &Value, others: &[&str]) -> Result<M> {
    let descriptor = DESCRIPTORS.get_message_by_name(&M::full_name());
    let json = message(value, &descriptor.expect("the message is declared in proto/"), others)?;
    json::from_slice(json.to_string().as_bytes()).map_err(|error| value.error(json::cause(&error)))
}

fn message(value: &Value, descriptor: &MessageDescriptor, others: &[&str]) -> Result<Json> {
    let fields: Vec<_> =
        descriptor.fields().filter(|field| !NOT_IN_THE_FILE.contains(&field.name())).collect();
    let keys = fields.iter().map(FieldDescriptor::name).chain(others.iter().copied());
    let table = value.table(&keys.collect::<Vec<_>>())?;
    match descriptor.name() {
        "Rate" => table.required("limit", |_| Ok(()))?,
        "TaskSpec" => drop(table.required("kind", Value::filled)?),
        "Schedule" => drop(table.required("cron", Value::filled)?),
        "Unique" => drop(table.required("key", Value::filled)?),
        "Payload" => {
            if let Some(json) = table.get("json") {
                let is_alone = table.get("text").is_none() && table.get("data").is_none();
                value.ensure(is_alone, "takes only one of text, data and json")?;
                let text = exact_json(&json)?;
                return Ok(serde_json::json!({"text": text.get(), "content_type": JSON}));
            }
        }
        _ => {}
    }
    let mut object = serde_json::Map::new();
    for field in &fields {
        let Some(value) = table.get(field.name()) else { continue };
        let json = if field.is_map() {
            value.map(|_, text| text.string())?.into_iter().collect()
        } else if field.is_list() {
            value.list(|item| single(item, field))?.into()
        } else {
            single(&value, field)?
        };
        object.insert(field.name().into(), json);
    }
    Ok(object.into())
}

fn single(value: &Value, field: &FieldDescriptor) -> Result<Json> {
    Ok(match field.kind() {
        Kind::Bool => value.boolean()?.into(),
        Kind::Int32 => value.integer(i32::MIN..=i32::MAX)?.into(),
        // The API refuses a zero in these, or reads it as "unset".
        Kind::Uint32 => value.integer(1..=u32::MAX)?.into(),
        Kind::Uint64 => value.integer(0..=i64::MAX)?.into(),
        Kind::Enum(choices) => {
            let short = |name: &str| name.rsplit('_').next().unwrap_or(name).to_lowercase();
            let names: Vec<_> = choices.values().skip(1).map(|one| short(one.name())).collect();
            let given = value.string()?;
            let chosen = choices.values().skip(1).find(|one| short(one.name()) == given);
            chosen.ok_or_else(|| value.error(format!("expected {}", one_of(&names))))?.name().into()
        }
        Kind::Message(inner) => match inner.full_name() {
            "google.protobuf.Duration" => {
                let duration = if MAY_BE_INSTANT.contains(&field.name()) {
                    value.duration()?
                } else {
                    value.positive_duration()?
                };
                format!("{}.{:09}s", duration.as_secs(), duration.subsec_nanos()).into()
            }
            "google.protobuf.Timestamp" => match value.toml() {
                DeValue::Datetime(time) => time.to_string().into(),
                _ => value.string()?.into(),
            },
            _ => message(value, &inner, &[])?,
        },
        _ => value.string()?.into(),
    })
}

/// A value as JSON text. The API's `json` field holds numbers as doubles, which would round them.
fn exact_json(value: &Value) -> Result<Box<RawValue>> {
    let json = match value.toml() {
        DeValue::String(_) => to_raw_value(&value.string()?),
        DeValue::Boolean(flag) => to_raw_value(flag),
        DeValue::Integer(digits) => {
            let number = i128::from_str_radix(digits.as_str(), digits.radix());
            to_raw_value(&number.map_err(|_| value.error("is too large; write the JSON in text"))?)
        }
        DeValue::Float(digits) => {
            let number = RawValue::from_string(digits.as_str().trim_start_matches('+').into());
            return number.map_err(|_| value.error("must be a finite number"));
        }
        DeValue::Datetime(time) => to_raw_value(&time.to_string()),
        DeValue::Array(_) => to_raw_value(&value.list(exact_json)?),
        DeValue::Table(_) => to_raw_value(&value.map(|_, entry| exact_json(entry))?),
    };
    json.map_err(|error| value.error(error))
}
