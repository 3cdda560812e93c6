//! Reads a table as one of the API's messages, so that the file and the API have the same fields.

use prost::Name;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value as Json;
use toml::de::DeValue;

use super::value::{Result, Value, one_of};
use crate::proto::{DESCRIPTORS, json};

/// Fields that the table's name or the service fills in.
const NOT_IN_THE_FILE: [&str; 3] = ["name", "next_times", "last_fire_time"];
/// The durations for which zero has a meaning.
const MAY_BE_INSTANT: [&str; 4] = ["delay", "initial_backoff", "max_backoff", "keep_alive"];

pub(super) fn read<M: Name + Default>(value: &Value) -> Result<M> {
    let descriptor = DESCRIPTORS.get_message_by_name(&M::full_name());
    let json = message(value, &descriptor.expect("the message is declared in proto/"))?;
    json::from_slice(json.to_string().as_bytes()).map_err(|error| value.error(json::cause(&error)))
}

fn message(value: &Value, descriptor: &MessageDescriptor) -> Result<Json> {
    let fields: Vec<_> =
        descriptor.fields().filter(|field| !NOT_IN_THE_FILE.contains(&field.name())).collect();
    let table = value.table(&fields.iter().map(FieldDescriptor::name).collect::<Vec<_>>())?;
    match descriptor.name() {
        "Rate" => table.required("limit", |_| Ok(()))?,
        "TaskSpec" => drop(table.required("kind", Value::filled)?),
        "Schedule" => drop(table.required("cron", Value::filled)?),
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
            "google.protobuf.Timestamp" | "google.protobuf.Value" => free_form(value)?,
            _ => message(value, &inner)?,
        },
        _ => value.string()?.into(),
    })
}

fn free_form(value: &Value) -> Result<Json> {
    Ok(match value.toml() {
        DeValue::String(_) => value.string()?.into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Integer(_) => value.integer(i64::MIN..=i64::MAX)?.into(),
        DeValue::Float(digits) => {
            let number = digits.as_str().parse().ok().and_then(serde_json::Number::from_f64);
            number.ok_or_else(|| value.error("must be a finite number"))?.into()
        }
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(_) => value.list(free_form)?.into(),
        DeValue::Table(_) => value.map(|_, entry| free_form(entry))?.into_iter().collect(),
    })
}
