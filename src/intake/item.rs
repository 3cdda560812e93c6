//! From the bytes of one item to a task.

use serde_json::value::RawValue;

use crate::{
    convert, limits,
    model::{Draft, Refusal},
    proto::{JSON, Payload, TaskSpec, json},
};

/// A larger item is never fetched.
pub const BYTES: usize = limits::TASK_JSON_BYTES;

/// Reads a `TaskSpec` in JSON or, given a kind, its payload. `None` stands for an item over [`BYTES`].
pub fn draft(item: Option<&[u8]>, kind: Option<&str>) -> Result<Draft, Refusal> {
    let too_large = || Refusal::invalid("item", format!("is over {} MiB long", BYTES >> 20));
    let item = item.ok_or_else(too_large)?;
    let unmarked = json::without_mark(item);
    let spec = match kind {
        Some(kind) => TaskSpec::new(kind).payload(match serde_json::from_slice(unmarked) {
            Ok::<&RawValue, _>(_) => Payload::from_bytes(unmarked, JSON),
            Err(_) => Payload::from_bytes(item, ""),
        }),
        None => json::from_slice(unmarked).map_err(|error| {
            Refusal::invalid("item", format!("is not a TaskSpec in JSON: {error}"))
        })?,
    };
    convert::draft(spec).map(Draft::identified)
}

/// What is kept beside an item that was set aside.
pub fn reason(refusal: &Refusal) -> String {
    // PostgreSQL refuses a NUL in text.
    limits::cut(refusal.to_string().replace('\0', " "), 1 << 10)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{fuzz, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_are_a_payload_as_they_are(item: Vec<u8>) {
            prop_assert_eq!(draft(Some(&item), Some("job")).unwrap().payload.bytes, item);
        }

        #[test]
        fn a_spec_keeps_its_text_however_it_was_saved(text: String, mark in "\u{feff}?", end in "(\r?\n)*") {
            let spec = serde_json::json!({"kind": "job", "payload": {"text": text}});
            let item = format!("{mark}{spec}{end}");
            prop_assert_eq!(draft(Some(item.as_bytes()), None).unwrap().payload.bytes, text);
        }

        #[test]
        fn a_damaged_spec_is_a_task_or_has_a_reason_that_can_be_stored(at in 0..60usize, noise: Vec<u8>) {
            let mut item = br#"{"kind": "job", "delay": "1.5s", "payload": {"json": [1, {"a": null}]}}"#.to_vec();
            item.splice(at..=at, noise);
            if let Err(refusal) = draft(Some(&item), None) {
                let reason = reason(&refusal);
                prop_assert!(!reason.is_empty() && reason.len() <= 1 << 10 && !reason.contains('\0'));
            }
        }
    }

    #[test]
    fn fuzzed_items_are_tasks_or_have_a_reason_that_can_be_stored() {
        let whole = br#"{"kind": "job", "id": "a", "delay": "1.5s", "timeout": "2s", "labels": {"a": "b"},
            "retry": {"maxAttempts": 2}, "dependsOn": ["b"], "payload": {"json": [1e3, {"a": null}]}}"#;
        let timed = br#"{"kind": "job", "runTime": "2030-01-31T09:00:00.5+01:00", "payload": {"data": "AP8="}}"#;
        fuzz(&[whole, timed], |item| {
            assert!(draft(Some(item), Some("job")).is_ok());
            if let Err(refusal) = draft(Some(item), None) {
                let reason = reason(&refusal);
                assert!(!reason.is_empty() && reason.len() <= 1 << 10 && !reason.contains('\0'));
            }
        });
    }
}
