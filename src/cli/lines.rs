//! Reads a JSON Lines file of tasks, one line at a time.

use std::{path::Path, pin::Pin};

use anyhow::{Context, Result};
use prost::Message;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::{
    limits,
    proto::{TaskSpec, json},
};

/// Room for the largest payload with every byte escaped.
const LINE_BYTES: usize = 8 * limits::PAYLOAD_BYTES;

/// A line that is not blank.
pub struct Line {
    pub number: u64,
    /// The task, or why the line is not one.
    pub spec: Result<TaskSpec, String>,
}

pub struct TaskLines {
    /// The file's name, for messages.
    pub name: String,
    reader: BufReader<Pin<Box<dyn AsyncRead>>>,
    defaults: TaskSpec,
    number: u64,
    buffer: Vec<u8>,
}

impl TaskLines {
    /// Opens a file, or for `-` standard input. `defaults` fills in what a line leaves out.
    pub async fn open(path: &Path, defaults: TaskSpec) -> Result<Self> {
        let (name, input): (_, Pin<Box<dyn AsyncRead>>) = if path == "-" {
            ("stdin".to_owned(), Box::pin(tokio::io::stdin()))
        } else {
            let name = path.display().to_string();
            let file = tokio::fs::File::open(path).await;
            let file = file.with_context(|| format!("cannot read {name}"))?;
            (name, Box::pin(file))
        };
        let reader = BufReader::with_capacity(256 << 10, input);
        Ok(TaskLines { name, reader, defaults, number: 0, buffer: Vec::new() })
    }

    pub async fn next(&mut self) -> Result<Option<Line>> {
        while self.fill().await? {
            self.number += 1;
            if self.is_cut() {
                while self.is_cut() && self.fill().await? {}
                let spec = Err(format!("the line is over {} MiB long", LINE_BYTES >> 20));
                return Ok(Some(Line { number: self.number, spec }));
            }
            // On any line, since files are often joined with `cat`.
            let line = json::without_mark(&self.buffer);
            if !line.trim_ascii().is_empty() {
                return Ok(Some(Line { number: self.number, spec: self.spec(line) }));
            }
        }
        Ok(None)
    }

    /// Reads up to the next line break or the limit, and says whether there was anything.
    async fn fill(&mut self) -> Result<bool> {
        self.buffer.clear();
        let mut limited = (&mut self.reader).take(LINE_BYTES as u64);
        let read = limited.read_until(b'\n', &mut self.buffer).await;
        Ok(read.with_context(|| format!("cannot read {}", self.name))? > 0)
    }

    fn is_cut(&self) -> bool {
        self.buffer.len() == LINE_BYTES && !self.buffer.ends_with(b"\n")
    }

    fn spec(&self, line: &[u8]) -> Result<TaskSpec, String> {
        str::from_utf8(line).map_err(|_| "the line is not UTF-8")?;
        if !line.trim_ascii_start().starts_with(b"{") {
            return Err(r#"expected one task on each line, such as {"kind": "echo"}"#.into());
        }
        let given: TaskSpec = json::from_slice(line.trim_ascii_end())
            .map_err(|error| format!("{} (column {})", json::cause(&error), error.column()))?;
        let mut spec = self.defaults.clone();
        // A merge would mix the seconds of one duration with the nanoseconds of another.
        spec.timeout = spec.timeout.filter(|_| given.timeout.is_none());
        spec.not_before = spec.not_before.filter(|_| given.not_before.is_none());
        if let Some((flags, given)) = spec.retry.as_mut().zip(given.retry) {
            flags.initial_backoff.take_if(|_| given.initial_backoff.is_some());
            flags.max_backoff.take_if(|_| given.max_backoff.is_some());
        }
        spec.merge(given.encode_to_vec().as_slice()).map_err(|error| error.to_string())?;
        Ok(spec)
    }
}
