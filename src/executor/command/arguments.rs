//! A command line with placeholders, which a payload can fill but never add to.

use crate::{
    executor::{
        TaskError,
        template::{Fields, Template, bad_field},
    },
    proto::Payload,
};

/// A program and its arguments.
pub struct CommandLine {
    /// As the configuration names it.
    pub program: String,
    arguments: Vec<Template>,
}

impl CommandLine {
    /// Refuses a stray brace, and a placeholder in the program's name.
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let mut words = words.iter().enumerate().map(|(index, word)| {
            Template::parse(word).map_err(|error| format!("command[{index}]: {error}"))
        });
        let program = words.next().transpose()?.filter(|program| !program.head.is_empty());
        let Some(program) = program.filter(|program| program.rest.is_empty()) else {
            return Err("command[0]: it must name a program, with no placeholder".into());
        };
        Ok(CommandLine { program: program.head, arguments: words.collect::<Result<_, _>>()? })
    }

    /// The arguments for one payload.
    pub fn fill(&self, payload: &Payload) -> Result<Vec<String>, TaskError> {
        let fields = Fields::new(payload);
        let mut options_ended = false;
        let fill = |template: &Template| {
            let argument = template.render(|field| match fields.get(field)? {
                value if value.contains('\0') => Err(bad_field(field, "holds a NUL")),
                value => Ok(value),
            })?;
            match template.rest.first() {
                None => options_ended |= argument == "--",
                Some(_) if options_ended || !template.head.is_empty() => {}
                Some((field, _)) if argument.starts_with('-') => {
                    let problem = "would begin an argument with \"-\", which reads as an option; \
                                   to allow that, put \"--\" before it in the command";
                    return Err(bad_field(field, problem));
                }
                Some(_) => {}
            }
            Ok(argument)
        };
        self.arguments.iter().map(fill).collect()
    }

    /// The first argument, unless a payload fills it.
    pub fn first_argument(&self) -> Option<&str> {
        self.arguments.first().filter(|it| it.rest.is_empty()).map(|it| it.head.as_str())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::executor::payload;
    use crate::testing::{fuzz_text, seeded};

    fn fill(words: &[&str], a: &str, b: &str) -> Option<Vec<String>> {
        let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
        let payload = payload::encode(&serde_json::json!({ "a": a, "b": b })).unwrap();
        CommandLine::parse(&words).unwrap().fill(&payload).ok()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_value_is_an_option_only_after_two_dashes(a in "[-a {}'\"$]{0,3}", b in "[-a ]{0,3}") {
            let joined = format!("{a}{b}");
            let expected = (!joined.starts_with('-')).then(|| vec![joined.clone()]);
            prop_assert_eq!(fill(&["p", "{a}{b}"], &a, &b), expected);
            prop_assert_eq!(
                fill(&["p", "--x={a}", "--", "{a}{b}"], &a, &b),
                Some(vec![format!("--x={a}"), "--".into(), joined])
            );
        }
    }

    #[test]
    fn only_the_configuration_can_end_the_options() {
        assert_eq!(fill(&["p", "-{a}", "{b}"], "-", "-rf"), None);
    }

    #[test]
    fn fuzzed_payloads_add_no_argument_and_no_option() {
        fuzz_text!([r#"{"a": "x", "b": -1.10}"#, r#"{"a": "", "b": "\u002d\u0000"}"#], |json| {
            let line = CommandLine::parse(&["p".into(), "{a}{b}".into()]).unwrap();
            if let Ok(arguments) = line.fill(&Payload::text(json, "")) {
                assert!(
                    matches!(&arguments[..], [one] if !one.starts_with('-') && !one.contains('\0'))
                );
            }
        });
    }
}
