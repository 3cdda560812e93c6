//! Splits a command's output into log text and progress lines.

use super::terminal::Terminal;
use crate::{limits, proto::Progress};

const MARKER: &str = "::progress ";
/// How much of a progress line is read: the marker, two counts and the longest message.
const LINE_BYTES: usize = limits::PROGRESS_BYTES + 128;

/// What a piece of output held.
#[derive(Debug, Default, PartialEq)]
pub struct Parsed {
    /// Everything but progress lines, as a terminal shows it, with U+FFFD for bytes that are not UTF-8.
    pub text: String,
    /// The last progress line.
    pub progress: Option<Progress>,
}

/// Reads output in pieces of any size.
#[derive(Default)]
pub struct Parser {
    /// The first bytes of a character.
    undecoded: Vec<u8>,
    /// Text that may yet prove to be progress.
    undecided: String,
    /// Set until the end of a line that was progress.
    is_skipping: bool,
    terminal: Terminal,
}

impl Parser {
    /// Reads the next piece. An empty one is the end of the output.
    pub fn feed(&mut self, piece: &[u8]) -> Parsed {
        let is_end = piece.is_empty();
        self.undecoded.extend_from_slice(piece);
        let held = if is_end { 0 } else { unfinished_character(&self.undecoded) };
        let whole = self.undecoded.len() - held;
        let mut text = std::mem::take(&mut self.undecided);
        text += &String::from_utf8_lossy(&self.undecoded[..whole]);
        self.undecoded.drain(..whole);

        let (progress, undecided) = self.split(&text, is_end);
        self.undecided = undecided.into();
        if is_end {
            self.terminal.flush();
        }
        Parsed { text: self.terminal.take(), progress }
    }

    /// Whether it holds the start of a line that is not being redrawn.
    pub fn has_unfinished_line(&self) -> bool {
        self.terminal.has_unfinished_line()
    }

    /// Stops waiting for the end of that line.
    pub fn take_unfinished_line(&mut self) -> Parsed {
        self.terminal.flush();
        Parsed { text: self.terminal.take(), progress: None }
    }

    /// Draws all of `text` but its progress. Gives the last progress, and the text that is undecided.
    fn split<'a>(&mut self, mut text: &'a str, is_end: bool) -> (Option<Progress>, &'a str) {
        let mut progress = None;
        loop {
            if self.is_skipping {
                let Some((_, rest)) = text.split_once('\n') else { return (progress, "") };
                (text, self.is_skipping) = (rest, false);
            }
            let marker = text.find(MARKER);
            let held = if is_end { 0 } else { unfinished_marker(text) };
            let (before, rest) = text.split_at(marker.unwrap_or(text.len() - held));
            self.terminal.write(before);
            let start = &rest[..rest.floor_char_boundary(LINE_BYTES)];
            let line = match start.split_once('\n') {
                Some((line, _)) => line,
                None if marker.is_some() && (is_end || rest.len() >= LINE_BYTES) => start,
                None => return (progress, rest),
            };
            match parse_line(line).filter(|_| !self.is_quoting()) {
                Some(found) => (progress, self.is_skipping) = (Some(found), true),
                None => self.terminal.write(MARKER),
            }
            text = &rest[MARKER.len()..];
        }
    }

    /// Both streams share one pipe, so progress may follow a bar or an unfinished line of the other.
    /// After a space or a quotation mark it is only being mentioned, as by `set -x`.
    fn is_quoting(&self) -> bool {
        self.terminal.last_character().is_some_and(|last| " \t'\"`".contains(last))
    }
}

/// How many bytes at the end are the start of the marker.
fn unfinished_marker(text: &str) -> usize {
    (1..MARKER.len()).rfind(|length| text.ends_with(&MARKER[..*length])).unwrap_or(0)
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
fn parse_line(line: &str) -> Option<Progress> {
    let mut terminal = Terminal::default();
    terminal.write(line.strip_prefix(MARKER)?.split('\r').next()?);
    terminal.flush();
    let line = terminal.take();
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
            assert!(parser.undecided.len() < LINE_BYTES && parser.undecoded.len() < 4);
            all.text += &parsed.text;
            all.progress = parsed.progress.or(all.progress);
        }
        all
    }

    fn output() -> impl Strategy<Value = Vec<u8>> {
        let words = [
            "::progress ",
            "::pro",
            "\n",
            "\r\n",
            "12",
            "/",
            " ",
            "€",
            "😀",
            "\0",
            "\r",
            "\x08",
            "\x1b[",
            "A",
            "K",
            "m",
        ];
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
        fn plain_output_is_logged_whole(mut bytes in output(), size in 1..40usize) {
            bytes.retain(|byte| !b"\x1b\r\x08\x07".contains(byte));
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
        for line in [
            "::progress",
            "::progress -1",
            "::progress 1/",
            "::progress 5%",
            " ::progress 1",
            "+ echo '::progress 1'",
        ] {
            assert_eq!(parse(line.as_bytes(), 3), Parsed { text: line.into(), progress: None });
        }
    }

    #[test]
    fn progress_is_read_beside_a_bar_or_an_unfinished_line() {
        for (output, text) in [
            ("\r 10% ::progress 2 rows\n\r100% \n", "100%\n"),
            ("a long bar 10%\r::progress 2 rows\na long bar 100%\n", "a long bar 100%\n"),
            ("\x1b[32m::progress 2 \x1b[1mrows\x1b[0m\n", ""),
            ("copying...::progress 2 rows\n done\n", "copying... done\n"),
        ] {
            let progress = Some(Progress { done: 2, total: 0, message: "rows".into() });
            assert_eq!(parse(output.as_bytes(), 3), Parsed { text: text.into(), progress });
        }
    }

    #[test]
    fn fuzzed_output_reads_the_same_however_it_is_split() {
        fuzz(
            &["a\n::progress 3/8 rows €\r\nb".as_bytes(), b"\r\x1b[2A\x1b[K::progress 12"],
            |bytes| {
                assert_eq!(parse(bytes, 1 + bytes.len() % 7), parse(bytes, usize::MAX));
            },
        );
    }
}
