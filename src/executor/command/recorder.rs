//! Turns what a running command prints and writes into its attempt's log, progress and checkpoint.

use std::time::Duration;

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::{Instant, timeout_at},
};

use super::{
    output::{Parsed, Parser},
    workspace::Workspace,
};
use crate::{executor::Context, proto::Payload};

const READ_BYTES: usize = 64 << 10;
/// How long the start of a line waits for its end before it is logged.
const LINE_WAIT: Duration = Duration::from_millis(500);
/// How much of the log's end a failure quotes. With the cause and status, it fits the limit on error text.
const QUOTED_BYTES: usize = 3 << 10;
const QUOTED_LINES: usize = 20;

/// Dropping it logs the last line and saves the last checkpoint, so that a command that had to be
/// killed leaves them too.
pub struct Recorder<'a> {
    context: &'a Context,
    workspace: &'a Workspace,
    parser: Parser,
    log_end: String,
    /// The line last seen, or why it could not be used.
    checkpoint: Result<Option<Vec<u8>>, String>,
}

impl<'a> Recorder<'a> {
    /// A recorder that has seen nothing.
    pub fn new(context: &'a Context, workspace: &'a Workspace) -> Self {
        let (parser, log_end) = Default::default();
        Recorder { context, workspace, parser, log_end, checkpoint: Ok(None) }
    }

    /// Reads the command's output to its end.
    pub async fn follow(&mut self, mut output: impl AsyncRead + Unpin) {
        let mut piece = Vec::with_capacity(READ_BYTES);
        let mut line_due = None;
        loop {
            piece.clear();
            let read = output.read_buf(&mut piece);
            let read = match line_due {
                Some(due) => timeout_at(due, read).await,
                None => Ok(read.await),
            };
            let parsed = match read {
                Ok(Ok(1..)) => self.parser.feed(&piece),
                Ok(_) => return,
                Err(_) => self.parser.take_unfinished_line(),
            };
            let still_due = line_due.filter(|_| parsed.text.is_empty());
            line_due = (self.parser.has_unfinished_line())
                .then(|| still_due.unwrap_or_else(|| Instant::now() + LINE_WAIT));
            self.record(parsed);
        }
    }

    /// Ends the log, and gives its last lines.
    pub fn last_lines(&mut self) -> &str {
        self.end_log();
        let end = self.log_end.trim_end();
        let start = end.rmatch_indices('\n').nth(QUOTED_LINES - 1).map_or(0, |(at, _)| at + 1);
        &end[start..]
    }

    /// Saves the checkpoint that goes with a spawn.
    pub fn spawned(&mut self) {
        let line = self.read_checkpoint();
        self.report_checkpoint(line);
    }

    fn end_log(&mut self) {
        let parsed = self.parser.feed(&[]);
        self.record(parsed);
    }

    fn record(&mut self, parsed: Parsed) {
        self.log(&parsed.text);
        if let Some(progress) = parsed.progress {
            self.save_checkpoint();
            self.context.progress(progress.done, progress.total, progress.message);
        }
    }

    fn log(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.context.attempt.log(text);
        let surplus = |text: &str| text.ceil_char_boundary(text.len().saturating_sub(QUOTED_BYTES));
        self.log_end.push_str(&text[surplus(text)..]);
        self.log_end.drain(..surplus(&self.log_end));
    }

    fn read_checkpoint(&self) -> Result<Option<Vec<u8>>, String> {
        self.workspace.last_checkpoint().map_err(|error| error.to_string())
    }

    fn save_checkpoint(&mut self) {
        let line = self.read_checkpoint();
        // Looked at after the line, so that they cover whatever the command wrote before the line.
        if line != Ok(None) {
            // To resume from here would skip the children listed so far, unless they are spawned.
            if self.workspace.has_children() {
                return;
            }
            if self.workspace.has_results() {
                self.context.attempt.begin_results();
            }
        }
        self.report_checkpoint(line);
    }

    fn report_checkpoint(&mut self, line: Result<Option<Vec<u8>>, String>) {
        if self.checkpoint == line {
            return;
        }
        match &line {
            Ok(None) => {}
            Ok(Some(line)) => {
                self.context.attempt.checkpoint(Payload::from_bytes(line.clone(), ""));
            }
            Err(why) => self.context.log(format_args!("taskyard: checkpoint not saved: {why}")),
        }
        self.checkpoint = line;
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.end_log();
        self.save_checkpoint();
    }
}
