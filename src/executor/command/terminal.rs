//! Turns output that was written for a terminal into the text that the terminal would be left showing.
//!
//! A log can only be appended to, so the rows that may still be redrawn are held back.

use vte::{Params, Perform};

/// The characters that are not simply text: escape, carriage return, backspace and bell.
const CONTROLS: [char; 4] = ['\x1b', '\r', '\x08', '\x07'];
/// The most that is held back of a line with no end.
const ROW_BYTES: usize = 64 << 10;
/// How far an escape sequence can move the cursor.
const HEIGHT: usize = 100;
const WIDTH: usize = 500;

/// Takes output in pieces of any size.
#[derive(Default)]
pub struct Terminal {
    /// Set from a line's first control character to its end, so that plain lines cost only a copy,
    /// and a sequence that is never closed hides only the rest of its line.
    parser: Option<Box<vte::Parser>>,
    screen: Screen,
}

impl Terminal {
    /// Draws `output`.
    pub fn write(&mut self, output: &str) {
        for part in output.split_inclusive('\n') {
            let text = part.strip_suffix('\n').unwrap_or(part);
            let is_plain = self.parser.is_none()
                && self.screen.is_appending()
                && !CONTROLS.iter().any(|control| text.contains(*control));
            if is_plain {
                self.screen.append(text);
            } else {
                self.parser.get_or_insert_default().advance(&mut self.screen, text.as_bytes());
            }
            if part.ends_with('\n') {
                self.parser = None;
                self.screen.line_feed();
            } else if self.screen.row.text.len() > ROW_BYTES {
                self.flush();
            }
        }
    }

    /// The character before the cursor, unless that is in a row that is being redrawn.
    pub fn last_character(&self) -> Option<char> {
        self.screen.row.text.chars().next_back().filter(|_| !self.screen.row.is_redrawn)
    }

    /// Whether it holds the start of an ordinary line, such as `Connecting...`.
    pub fn has_unfinished_line(&self) -> bool {
        self.last_character().is_some() && self.screen.above.is_empty()
    }

    /// Gives up redrawing what is held back.
    pub fn flush(&mut self) {
        self.screen.flush();
    }

    /// The text that has become final since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.screen.log)
    }
}

#[derive(Default)]
struct Screen {
    log: String,
    /// The log ends within a line, which `row` continues.
    is_mid_line: bool,
    above: Vec<Row>,
    /// The cursor's row.
    row: Row,
    /// Nearest last.
    below: Vec<Row>,
    /// In bytes from the start of `row`.
    cursor: usize,
}

#[derive(Default)]
struct Row {
    text: String,
    is_redrawn: bool,
}

impl Row {
    /// Less the spaces with which a bar rubs out its last frame.
    fn visible(&self) -> &str {
        if self.is_redrawn { self.text.trim_end_matches(' ') } else { &self.text }
    }
}

impl Screen {
    fn is_appending(&self) -> bool {
        !self.row.is_redrawn
    }

    fn append(&mut self, text: &str) {
        self.row.text += text;
        self.cursor = self.row.text.len();
    }

    fn line_feed(&mut self) {
        if self.below.is_empty() {
            self.flush();
            self.log.push('\n');
            self.is_mid_line = false;
        } else {
            self.down();
            self.cursor = 0;
        }
    }

    fn flush(&mut self) {
        while !self.below.is_empty() {
            self.down();
        }
        for row in self.above.drain(..).filter(|row| !row.visible().is_empty()) {
            self.log.extend([row.visible(), "\n"]);
        }
        self.log += self.row.visible();
        self.is_mid_line |= !self.row.visible().is_empty();
        self.row.text.clear();
        (self.row.is_redrawn, self.cursor) = (false, 0);
    }

    /// A row that is in the log already is drawn afresh.
    fn up(&mut self) {
        if self.below.len() < HEIGHT {
            let row = self.above.pop().unwrap_or_default();
            let left = self.enter(row);
            self.below.push(left);
        }
    }

    fn down(&mut self) {
        if let Some(row) = self.below.pop() {
            let left = self.enter(row);
            self.above.push(left);
        }
    }

    /// Moves to the same column of `row`, and gives the row that it left.
    fn enter(&mut self, row: Row) -> Row {
        let column = self.column();
        let left = std::mem::replace(&mut self.row, row);
        self.move_to(column);
        left
    }

    fn column(&self) -> usize {
        self.row.text[..self.cursor].chars().count()
    }

    fn move_to(&mut self, column: usize) {
        let text = &mut self.row.text;
        self.row.is_redrawn = true;
        self.cursor = text.char_indices().nth(column).map(|(at, _)| at).unwrap_or_else(|| {
            text.push_str(&" ".repeat(column.min(WIDTH).saturating_sub(text.chars().count())));
            text.len()
        });
    }

    fn erase(&mut self, mode: u16) {
        let column = self.column();
        match mode {
            0 => return self.row.text.truncate(self.cursor),
            1 => self.row.text.replace_range(..self.cursor, &" ".repeat(column)),
            _ => self.row.text.clear(),
        }
        self.move_to(column);
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if self.row.is_redrawn && std::mem::take(&mut self.is_mid_line) {
            self.log.push('\n');
        }
        match self.row.text[self.cursor..].chars().next() {
            None => self.row.text.push(character),
            Some(covered) => self.row.text.replace_range(
                self.cursor..self.cursor + covered.len_utf8(),
                character.encode_utf8(&mut [0; 4]),
            ),
        }
        self.cursor += character.len_utf8();
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.move_to(0),
            b'\x08' => {
                self.row.is_redrawn = true;
                self.cursor = self.row.text.floor_char_boundary(self.cursor.saturating_sub(1));
            }
            b'\x07' => {}
            _ => self.print(byte.into()),
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        if !intermediates.is_empty() {
            return;
        }
        let first = params.iter().next().map_or(0, |param| param[0]);
        let count = usize::from(first.max(1));
        match action {
            'A' | 'F' => (0..count.min(HEIGHT)).for_each(|_| self.up()),
            'B' | 'E' => (0..count.min(HEIGHT)).for_each(|_| self.down()),
            'C' => self.move_to(self.column() + count),
            'D' => self.move_to(self.column().saturating_sub(count)),
            'G' => self.move_to(count - 1),
            'K' => self.erase(first),
            'J' if first == 0 => {
                self.erase(0);
                self.below.clear();
            }
            _ => {}
        }
        if matches!(action, 'E' | 'F') {
            self.move_to(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(output: &str) -> String {
        let mut terminal = Terminal::default();
        terminal.write(output);
        terminal.flush();
        terminal.take()
    }

    #[test]
    fn the_log_is_what_a_terminal_is_left_showing() {
        for (output, expected) in [
            ("a\tb  \n\nc\r\nd", "a\tb  \n\nc\nd"),
            ("\x1b[01;31m\x1b[Kerror\x1b[m\x1b[K: x\x07\n", "error: x\n"),
            ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b[?25h\n", "link\n"),
            ("\r  0%|  |\r 50%|█ |\r100%|██|\n", "100%|██|\n"),
            ("\rbar 10%\r       \rnote\n\rbar 20%\n", "note\nbar 20%\n"),
            ("a long frame\r\x1b[Kshort\x1b[2K\x1b[1Gdone\n", "done\n"),
            ("wait |\x08/\x08-\x08ok\n", "wait ok\n"),
            ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n\x1b[2Aa 3\nb 3\nend\n", "a 1\nb 1\na 3\nb 3\nend\n"),
            ("\x1b]0;never closed\nnext\n", "\nnext\n"),
        ] {
            assert_eq!(shown(output), expected, "{output:?}");
        }
    }

    #[test]
    fn a_line_that_is_redrawn_after_it_was_logged_is_logged_again() {
        let mut terminal = Terminal::default();
        for output in ["wait", "ing", "\rdone\n", "a", "b\r\n"] {
            terminal.write(output);
            if terminal.has_unfinished_line() {
                terminal.flush();
            }
        }
        assert_eq!(terminal.take(), "waiting\ndone\nab\n");
    }
}
