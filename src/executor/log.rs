//! The part of an attempt's log that has not been sent yet.

use crate::limits::LOG_END_BYTES;

/// A little more than the server keeps of each end, so that it would cut whatever is dropped here.
const END_BYTES: usize = LOG_END_BYTES + 1024;

/// Holds at most three times what the server keeps of one end, however slowly it is emptied.
#[derive(Default)]
pub struct PendingLog {
    text: String,
    sent: usize,
}

impl PendingLog {
    /// Appends `text`, dropping only what the server would cut from the middle anyway.
    pub fn push(&mut self, mut text: &str) {
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(END_BYTES));
            let head = self.text.ceil_char_boundary(END_BYTES.saturating_sub(self.sent));
            let length = self.text.len() + piece.len();
            if length > head + 2 * END_BYTES {
                let tail = self.text.floor_char_boundary(length - END_BYTES);
                self.text.drain(head..tail);
            }
            self.text.push_str(piece);
            text = rest;
        }
    }

    /// Removes at most `bytes` from the front.
    pub fn take(&mut self, bytes: usize) -> String {
        let length = self.text.floor_char_boundary(bytes);
        self.sent = self.sent.saturating_add(length);
        self.text.drain(..length).as_str().into()
    }

    /// Whether what is taken from now on may yet be cut from the middle.
    pub fn is_past_head(&self) -> bool {
        self.sent >= END_BYTES
    }

    /// Whether everything has been taken.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_both_ends_in_bounded_memory() {
        for take_every in [3, 40, usize::MAX] {
            let (mut log, mut written, mut sent) =
                (PendingLog::default(), Vec::new(), String::new());
            for round in 1..=100 {
                let text =
                    format!("{round}é€").repeat(if round == 50 { 1_500_000 } else { 20_000 });
                log.push(&text);
                written.extend(text.bytes());
                assert!(log.text.len() <= 3 * END_BYTES + 4);
                if round % take_every == 0 {
                    sent += &log.take(100_001);
                }
            }
            sent += &log.take(usize::MAX);
            let sent = sent.as_bytes();
            assert!(sent.len() > 2 * LOG_END_BYTES && sent.len() < written.len());
            assert!(written.starts_with(&sent[..LOG_END_BYTES]));
            assert!(written.ends_with(&sent[sent.len() - LOG_END_BYTES..]));
        }
    }
}
