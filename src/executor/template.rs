//! Text with `{field}` placeholders, filled from a JSON payload.

use std::{borrow::Cow, cell::OnceCell, collections::HashMap};

use serde_json::value::RawValue;

use super::{TaskError, payload};
use crate::proto::Payload;

/// Parsed text, in which `{{` and `}}` were literal braces.
#[derive(Debug, PartialEq)]
pub struct Template {
    /// The text before the first placeholder.
    pub head: String,
    /// Each placeholder's field, with the text that follows it.
    pub rest: Vec<(String, String)>,
}

impl Template {
    /// The error gives a position and quotes nothing, since the text may hold a secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut template = Template { head: String::new(), rest: Vec::new() };
        let mut unread = text;
        while let Some(first) = unread.chars().next() {
            let literal = template.rest.last_mut().map_or(&mut template.head, |(_, text)| text);
            if !matches!(first, '{' | '}') {
                literal.push(first);
                unread = &unread[first.len_utf8()..];
            } else if unread[1..].starts_with(first) {
                literal.push(first);
                unread = &unread[2..];
            } else if let Some((field, after)) = placeholder(unread) {
                template.rest.push((field.into(), String::new()));
                unread = after;
            } else {
                let position = text[..text.len() - unread.len()].chars().count() + 1;
                return Err(format!(
                    "the {first} at character {position} is not part of a placeholder such as \
                     {{month}}; write {first}{first} for a literal brace"
                ));
            }
        }
        Ok(template)
    }

    /// Fills each placeholder with what `value` gives for its field.
    pub fn render<V: AsRef<str>, E>(
        &self,
        mut value: impl FnMut(&str) -> Result<V, E>,
    ) -> Result<String, E> {
        let mut text = self.head.clone();
        for (field, literal) in &self.rest {
            text += value(field)?.as_ref();
            text += literal;
        }
        Ok(text)
    }
}

fn placeholder(text: &str) -> Option<(&str, &str)> {
    let (field, after) = text.strip_prefix('{')?.split_once('}')?;
    let is_name = field.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    (is_name && !field.is_empty()).then_some((field, after))
}

/// A payload's fields. It need be JSON only if one is asked for.
pub struct Fields<'a> {
    payload: &'a Payload,
    object: OnceCell<Option<HashMap<String, &'a RawValue>>>,
}

impl<'a> Fields<'a> {
    /// Reads nothing yet.
    pub fn new(payload: &'a Payload) -> Self {
        Fields { payload, object: OnceCell::new() }
    }

    /// A string's text, or any other value as it was written, so that numbers keep their digits.
    pub fn get(&self, field: &str) -> Result<Cow<'a, str>, TaskError> {
        let object = self.object.get_or_init(|| payload::decode(self.payload, "payload").ok());
        let object = object.as_ref().ok_or_else(|| {
            TaskError::permanent(format!(
                "the payload must be a JSON object with the field {field:?}"
            ))
        })?;
        match object.get(field).map(|value| value.get()) {
            None | Some("null") => Err(bad_field(field, "is missing")),
            Some(json) if json.starts_with('"') => serde_json::from_str(json)
                .map(Cow::Owned)
                .map_err(|_| bad_field(field, "is not valid Unicode")),
            Some(json) => Ok(Cow::Borrowed(json)),
        }
    }
}

/// Fails the task for good over one field of its payload.
pub fn bad_field(field: &str, problem: &str) -> TaskError {
    TaskError::permanent(format!("the payload's field {field:?} {problem}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{fuzz_text, seeded};

    fn escape(literal: &str) -> String {
        literal.replace('{', "{{").replace('}', "}}")
    }

    fn source(template: &Template) -> String {
        let rest = template.rest.iter().map(|(field, text)| format!("{{{field}}}{}", escape(text)));
        escape(&template.head) + &rest.collect::<String>()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_is_read_back(
            head in "[{}a é]{0,6}",
            rest in prop::collection::vec(("[a-zé_.-]{1,4}", "[{}a é]{0,6}"), 0..4),
        ) {
            let template = Template { head, rest };
            prop_assert_eq!(Template::parse(&source(&template)), Ok(template));
        }

        #[test]
        fn any_text_is_refused_or_read_without_loss(text in "[{}a$ é\\x00]{0,12}") {
            if let Ok(template) = Template::parse(&text) {
                prop_assert_eq!(source(&template), text);
            }
        }

        #[test]
        fn a_value_is_never_read_as_a_template(value in any::<String>()) {
            let payload = payload::encode(&serde_json::json!({ "a": value })).unwrap();
            let fields = Fields::new(&payload);
            let text = Template::parse("<{a}>").unwrap().render(|field| fields.get(field));
            prop_assert_eq!(text.unwrap(), format!("<{value}>"));
        }
    }

    #[test]
    fn a_stray_brace_is_refused_by_its_position() {
        for (text, position) in [("é{", 2), ("}", 1), ("{}", 1), ("awk {print $1}", 5), ("{a}}", 4)]
        {
            let error = Template::parse(text).unwrap_err();
            assert!(error.contains(&format!("character {position} ")), "{text}: {error}");
        }
    }

    #[test]
    fn numbers_keep_their_digits() {
        let payload = Payload::text("\u{feff}{\"a\": 9007199254740993, \"b\": 1.10}\r\n", "");
        let fields = Fields::new(&payload);
        let text = Template::parse("{a} {b}").unwrap().render(|field| fields.get(field));
        assert_eq!(text.unwrap(), "9007199254740993 1.10");
    }

    #[test]
    fn fuzzed_text_is_refused_or_read_without_loss() {
        fuzz_text!(["--month={month} {{é}}", "{a.b}{c-d}}"], |text| {
            if let Ok(template) = Template::parse(text) {
                assert_eq!(source(&template), text);
            }
        });
    }
}
