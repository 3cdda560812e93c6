//! Names the group of a failure: its reason and cause, less the numbers and ids that set it apart.

use super::Failure;

/// How many of a message's first characters decide its group.
pub const DECISIVE_CHARS: usize = 600;
const NAME_CHARS: usize = 200;
const MASK: char = '#';

impl Failure {
    /// Such as `error: order # timed out after #`.
    pub fn group(&self) -> String {
        let cause = masked(&self.cause());
        let mut name = self.reason.name().to_owned();
        if !cause.is_empty() {
            name.push_str(": ");
            name.extend(cause.chars().take(NAME_CHARS));
        }
        name
    }

    /// The part of the message that decides the group. As a message, it has the same group.
    pub fn cause(&self) -> String {
        let end = self.message.char_indices().nth(DECISIVE_CHARS).map(|(end, _)| end);
        cause(&self.message[..end.unwrap_or(self.message.len())])
    }
}

/// The first line and, if that only leads to the rest, the next that is no stack frame.
fn cause(message: &str) -> String {
    let mut lines = message.trim().lines();
    let first = lines.next().unwrap_or_default().trim_end();
    let is_statement = |line: &&str| line.starts_with(|first: char| !first.is_whitespace());
    match first.ends_with(':').then(|| lines.find(is_statement)).flatten() {
        Some(next) => format!("{first} {next}"),
        None => first.to_owned(),
    }
}

fn masked(text: &str) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let (mut masked, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let word = || rest.find(|c| !is_in_word(c)).unwrap_or(rest.len());
        let length = mail_address(rest).unwrap_or_else(word);
        let piece;
        (piece, rest) = rest.split_at(length.max(first.len_utf8()));
        if is_id(piece) || (length > 0 && piece.contains('@')) {
            // The parts of 1,200.5, of an address or of a time make one.
            match masked.strip_suffix(['.', ',', ':', '+']).filter(|it| it.ends_with(MASK)) {
                Some(_) => drop(masked.pop()),
                None => masked.push(MASK),
            }
        } else if first.is_whitespace() {
            masked.extend((!masked.ends_with(' ')).then_some(' '));
        } else if first.is_control() {
            // As the tables show NUL.
            masked.push(char::REPLACEMENT_CHARACTER);
        } else {
            masked.push_str(piece);
        }
    }
    masked.trim_end().to_owned()
}

/// The length of the address that a text starts with, if any.
fn mail_address(text: &str) -> Option<usize> {
    let is_in_part = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
    let after_user = text.trim_start_matches(is_in_part);
    let host = after_user.strip_prefix('@').filter(|_| after_user.len() < text.len())?;
    let name = host.split(|c| !is_in_part(c)).next()?.trim_end_matches('.');
    name.contains('.').then(|| text.len() - host.len() + name.len())
}

/// Whether a word has a digit, or is a random id that happens to have none.
fn is_id(word: &str) -> bool {
    let count = |text: &str, wanted: fn(&u8) -> bool| text.bytes().filter(wanted).count();
    let is_random = |(_, tail): (&str, &str)| {
        tail.len() >= 10
            && count(tail, u8::is_ascii_uppercase) >= 3
            && count(tail, u8::is_ascii_lowercase) >= 2
    };
    count(word, u8::is_ascii_digit) > 0
        || (word.len() >= 8 && count(word, u8::is_ascii_hexdigit) == word.len())
        || word.rsplit_once('_').is_some_and(is_random)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::FailureReason, testing::seeded};

    fn group(message: &str) -> String {
        Failure::new(FailureReason::Error, message).group()
    }

    #[test]
    fn numbers_and_ids_are_masked_and_words_are_kept() {
        for (message, name) in [
            ("", "error"),
            ("order 12 took 1,200.5 ms\nmore", "error: order # took # ms"),
            ("no user 550e8400-abcd-41d4-a716-446655440000.", "error: no user #."),
            ("10.0.0.7:5432 refused at 2030-01-31T09:00:00.5+02:00", "error: # refused at #"),
            ("cus_NffrFeUfNVbHib and deadbeef are gone", "error: # and # are gone"),
            (
                "HTTPSConnectionPool:  ERR_CERT_INVALID",
                "error: HTTPSConnectionPool: ERR_CERT_INVALID",
            ),
            ("<ann.lee@example.com>, b@c.de. @types/x", "error: <#>, #. @types/x"),
            ("KeyError: 'month'", "error: KeyError: 'month'"),
            ("用户42不存在", "error: 用户#不存在"),
            (
                "\nTraceback:\n  File \"a\", line 3\nOSError: full",
                "error: Traceback: OSError: full",
            ),
        ] {
            assert_eq!(group(message), name);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_message_has_the_group_of_its_start_as_stored(message in "(?s).{0,700}") {
            let stored: String = message.replace('\0', "\u{fffd}").chars().take(DECISIVE_CHARS).collect();
            prop_assert_eq!(group(&message), group(&stored));
            let cause = Failure::new(FailureReason::Error, &message).cause();
            prop_assert_eq!(group(&message), group(&cause));
        }
    }

    #[test]
    fn fuzzed_messages_give_a_short_name_on_one_line() {
        let messages =
            ["Traceback:\n  at a\nOSError: 1,200.5 ms", "<a.b@c.de> cus_NffrFeUfNVbHib 用户42\0"];
        crate::testing::fuzz_text!(messages, |message| {
            let name = group(message);
            assert!(name.chars().count() <= "error: ".len() + NAME_CHARS);
            assert!(!name.contains(char::is_control), "{name:?}");
        });
    }
}
