//! Keeps the numbers in `payload.json` that a double cannot hold.
//!
//! Protobuf reads every JSON number as a double, which would round a decimal such as
//! `1234567890.123456789`. A payload that has one becomes `text` instead, as it was written.

use std::collections::BTreeMap;

use prost::Name;
use prost_reflect::{DynamicMessage, ReflectMessage, Value};
use serde_json::value::RawValue;

use crate::proto::{JSON, Payload, ROUNDED};

/// Mends the payloads in `message`, which was read from `json`.
pub(crate) fn keep_digits(message: &mut DynamicMessage, json: &[u8]) {
    let descriptor = message.descriptor();
    if descriptor.package_name() != Payload::PACKAGE || !numbers(json).any(is_rounded) {
        return;
    }
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    if descriptor.name() == Payload::NAME {
        let is_allowed = |number: &str| number.parse().is_ok_and(|it: f64| it.abs() < ROUNDED);
        if let Some(written) = members.get("json").filter(|_| numbers(json).all(is_allowed)) {
            message.set_field_by_name("text", Value::String(written.get().into()));
            message.set_field_by_name("content_type", Value::String(JSON.into()));
        }
        return;
    }
    for (name, written) in members {
        let field =
            descriptor.get_field_by_json_name(&name).or(descriptor.get_field_by_name(&name));
        let Some(field) = field.filter(|field| message.has_field(field)) else { continue };
        match message.get_field_mut(&field) {
            Value::Message(inner) => keep_digits(inner, written.get().as_bytes()),
            Value::List(items) => {
                let written: Vec<&RawValue> =
                    serde_json::from_str(written.get()).unwrap_or_default();
                for (item, written) in items.iter_mut().zip(written) {
                    if let Value::Message(inner) = item {
                        keep_digits(inner, written.get().as_bytes());
                    }
                }
            }
            _ => {}
        }
    }
}

/// The numbers in valid JSON, as they are written.
fn numbers(json: &[u8]) -> impl Iterator<Item = &str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let words = json.split(move |&byte| {
        in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        in_string || !matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')
    });
    // What else is left is the last letter of `true` or `false`.
    words.filter(|word| !matches!(word, [] | [b'e'])).filter_map(|word| str::from_utf8(word).ok())
}

/// Whether the number would have other digits after being a double.
fn is_rounded(number: &str) -> bool {
    fn digits(number: &str) -> String {
        let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    }
    let is_short = number.len() <= f64::DIGITS as usize && !number.contains(['e', 'E']);
    !is_short && number.parse().is_ok_and(|it: f64| digits(&format!("{it:e}")) != digits(number))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        proto::{json::from_slice, payload::Body},
        testing::fuzz_text,
    };

    #[test]
    fn fuzzed_json_keeps_its_digits_or_its_value() {
        let values =
            [r#"{"a": [1234567890.123456789, true], "1\"e5": -1e-3}"#, "[0.1, 2E+2, false]"];
        fuzz_text!(values, |text| {
            let Ok(value) = serde_json::from_str::<&RawValue>(text) else { return };
            let written: Vec<&str> = numbers(text.as_bytes()).collect();
            assert!(written.iter().all(|number| serde_json::from_str::<&RawValue>(number).is_ok()));
            let Ok(payload) = from_slice::<Payload>(format!(r#"{{"json": {text}}}"#).as_bytes())
            else {
                return;
            };
            let is_refused = |number: &&str| number.parse::<f64>().unwrap().abs() >= ROUNDED;
            match payload.body {
                Some(Body::Text(kept)) => assert_eq!(kept, value.get()),
                _ => {
                    assert!(written.iter().any(is_refused) || !written.into_iter().any(is_rounded))
                }
            }
        });
    }
}
