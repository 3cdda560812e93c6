//! Turns what a running command prints and writes into its attempt's log, progress and checkpoint.

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{output::Parser, workspace::Workspace};
use crate::{executor::Context, proto::Payload};

const READ_BYTES: usize = 64 << 10;
/// How much of the log's end a failure quotes. With the status, it fits the limit on error text.
const QUOTED_BYTES: usize = 3 << 10;
const QUOTED_LINES: usize = 20;

/// Dropping it saves the last checkpoint, so that a command that had to be killed leaves one too.
pub struct Recorder<'a> {
    context: &'a Context,
    workspace: &'a Workspace,
    log_end: Mutex<String>,
    /// The line last seen, or why it could not be used.
    checkpoint: Mutex<Result<Option<Vec<u8>>, String>>,
}

impl<'a> Recorder<'a> {
    /// A recorder that has seen nothing.
    pub fn new(context: &'a Context, workspace: &'a Workspace) -> Self {
        Recorder { context, workspace, log_end: Mutex::default(), checkpoint: Mutex::new(Ok(None)) }
    }

    /// Reads one output stream to its end.
    pub async fn follow(&self, mut stream: impl AsyncRead + Unpin) {
        let mut parser = Parser::default();
        let mut piece = Vec::with_capacity(READ_BYTES);
        loop {
            piece.clear();
            // An error leaves the piece empty, which is the end.
            let _ = stream.read_buf(&mut piece).await;
            let parsed = parser.feed(&piece);
            self.log(&parsed.text);
            if let Some(progress) = parsed.progress {
                self.save_checkpoint();
                self.context.progress(progress.done, progress.total, progress.message);
            }
            if piece.is_empty() {
                return;
            }
        }
    }

    /// The log's last lines.
    pub fn last_lines(&self) -> String {
        let end = self.log_end.lock();
        let end = end.trim_end();
        let start = end.rmatch_indices('\n').nth(QUOTED_LINES - 1).map_or(0, |(at, _)| at + 1);
        end[start..].into()
    }

    fn log(&self, text: &str) {
        if text.is_empty() {
            return;
        }
        self.context.attempt.log(text);
        let surplus = |text: &str| text.ceil_char_boundary(text.len().saturating_sub(QUOTED_BYTES));
        let mut end = self.log_end.lock();
        end.push_str(&text[surplus(text)..]);
        let surplus = surplus(&end);
        end.drain(..surplus);
    }

    fn save_checkpoint(&self) {
        let line = self.workspace.last_checkpoint().map_err(|error| error.to_string());
        // Looked at after the line, so that it covers whatever the command wrote before the line.
        if line != Ok(None) && self.workspace.has_results() {
            self.context.attempt.begin_results();
        }
        let mut seen = self.checkpoint.lock();
        if *seen == line {
            return;
        }
        match &line {
            Ok(None) => {}
            Ok(Some(line)) => {
                self.context.attempt.checkpoint(Payload::from_bytes(line.clone(), ""));
            }
            Err(why) => self.context.log(format_args!("taskyard: checkpoint not saved: {why}")),
        }
        *seen = line;
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        self.save_checkpoint();
    }
}
