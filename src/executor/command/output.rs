//! Splits one of a command's output streams into log text and progress lines.

use crate::{limits, proto::Progress};

const MARKER: &str = "::progress ";
/// How much of a progress line is read: the marker, two counts and the longest message.
const LINE_BYTES: usize = limits::PROGRESS_BYTES + 128;

/// What a piece of output held.
#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    /// Everything but progress lines, with U+FFFD for bytes that are not UTF-8.
    pub text: String,
    /// The last progress line.
    pub progress: Option<Progress>,
}

/// Reads a stream in pieces of any size, holding back at most the start of one line.
#[derive(Default)]
pub struct Parser {
    line: Line,
    /// The start of a line that may yet prove to be progress.
    undecided: Vec<u8>,
    /// Log text. Between pieces, only the first bytes of a character.
    text: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Line {
    #[default]
    Undecided,
    Text,
    /// The rest of a progress line that is too long.
    Skipped,
}

impl Parser {
    /// Reads the next piece. An empty one is the end of the stream.
    pub fn feed(&mut self, piece: &[u8]) -> Parsed {
        let mut progress = None;
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = part.ends_with(b"\n");
            match self.line {
                Line::Text => self.text.extend_from_slice(part),
                Line::Skipped => {}
                Line::Undecided => {
                    self.undecided.extend_from_slice(part);
                    let marked = self.undecided.iter().zip(MARKER.bytes()).all(|(a, b)| *a == b);
                    if ends_line || !marked || self.undecided.len() >= LINE_BYTES {
                        progress = self.decide().or(progress);
                    }
                }
            }
            if ends_line {
                self.line = Line::Undecided;
            }
        }
        if piece.is_empty() {
            progress = self.decide();
        }
        let held = if piece.is_empty() { 0 } else { unfinished_character(&self.text) };
        let whole = self.text.len() - held;
        let text = String::from_utf8_lossy(&self.text[..whole]).into_owned();
        self.text.drain(..whole);
        Parsed { text, progress }
    }

    fn decide(&mut self) -> Option<Progress> {
        let progress = parse_line(&self.undecided[..self.undecided.len().min(LINE_BYTES)]);
        if progress.is_some() {
            self.line = Line::Skipped;
            self.undecided.clear();
        } else {
            self.line = Line::Text;
            self.text.append(&mut self.undecided);
        }
        progress
    }
}

/// How many bytes at the end are the start of a character.
fn unfinished_character(bytes: &[u8]) -> usize {
    let is_unfinished = |length: &usize| {
        let error = str::from_utf8(&bytes[bytes.len() - length..]).err();
        error.is_some_and(|error| error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_unfinished).unwrap_or(0)
}

/// Reads `::progress DONE[/TOTAL] [message]`.
fn parse_line(line: &[u8]) -> Option<Progress> {
    let line = String::from_utf8_lossy(line.strip_prefix(MARKER.as_bytes())?);
    let line = line.trim_ascii();
    let (counts, message) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let (done, total) = counts.split_once('/').unwrap_or((counts, "0"));
    let message = message.trim_ascii_start().into();
    Some(Progress { done: count(done)?, total: count(total)?, message })
}

fn count(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{fuzz, seeded};

    fn parse(bytes: &[u8], piece_bytes: usize) -> Parsed {
        let (mut parser, mut all) = (Parser::default(), Parsed::default());
        for piece in bytes.chunks(piece_bytes).chain([&[][..]]) {
            let parsed = parser.feed(piece);
            assert!(parser.undecided.len() < LINE_BYTES && parser.text.len() < 4);
            all.text += &parsed.text;
            all.progress = parsed.progress.or(all.progress);
        }
        all
    }

    fn output() -> impl Strategy<Value = Vec<u8>> {
        let words = ["::progress ", "::pro", "\n", "\r\n", "12", "/", " ", "€", "😀", "\0"];
        let word = prop_oneof![
            20 => prop::sample::select(words.to_vec()).prop_map(Vec::from),
            3 => prop::collection::vec(any::<u8>(), 0..4),
            1 => Just(vec![b'x'; LINE_BYTES]),
        ];
        prop::collection::vec(word, 0..24).prop_map(|words| words.concat())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn where_the_pipe_splits_output_changes_nothing(bytes in output(), size in 1..40usize) {
            prop_assert_eq!(parse(&bytes, size), parse(&bytes, usize::MAX));
        }

        #[test]
        fn output_without_progress_is_logged_whole(bytes in output(), size in 1..40usize) {
            let parsed = parse(&bytes, size);
            if parsed.progress.is_none() {
                prop_assert_eq!(parsed.text, String::from_utf8_lossy(&bytes));
            }
        }

        #[test]
        fn a_progress_line_is_read_and_not_logged(
            (done, total) in any::<(u64, u64)>(),
            message in "([a-z€/]{1,5}( [a-z]{1,5})?)?",
            end in "(\r?\n)?",
            size in 1..40usize,
        ) {
            let bytes = format!("before\n::progress {done}/{total} {message}{end}");
            let progress = Some(Progress { done, total, message });
            let expected = Parsed { text: "before\n".into(), progress };
            prop_assert_eq!(parse(bytes.as_bytes(), size), expected);
        }
    }

    #[test]
    fn a_line_that_only_resembles_progress_is_logged() {
        for line in
            ["::progress", "::progress -1", "::progress 1/", "::progress 5%", " ::progress 1"]
        {
            assert_eq!(parse(line.as_bytes(), 3), Parsed { text: line.into(), progress: None });
        }
    }

    #[test]
    fn fuzzed_output_reads_the_same_however_it_is_split() {
        fuzz(&["a\n::progress 3/8 rows €\r\nb".as_bytes(), b"::progress 12"], |bytes| {
            assert_eq!(parse(bytes, 1 + bytes.len() % 7), parse(bytes, usize::MAX));
        });
    }
}
