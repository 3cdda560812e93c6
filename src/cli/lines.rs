//! Reads a JSON Lines file of tasks, one line at a time.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::Path,
    thread,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use serde_json::value::{RawValue, to_raw_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::StreamReader;

use crate::{
    config::text,
    limits::TASK_JSON_BYTES,
    proto::{JSON, Payload, TaskSpec, json, payload::Body},
};

type Reader = StreamReader<ReceiverStream<io::Result<Bytes>>, Bytes>;
/// A JSON object's fields, as they were written.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// A line that is not blank.
pub struct Line {
    pub number: u64,
    /// The task, or why the line is not one.
    pub spec: Result<TaskSpec, String>,
}

pub struct TaskLines {
    /// The file's name, for messages.
    pub name: String,
    reader: Reader,
    defaults: TaskSpec,
    number: u64,
    buffer: Vec<u8>,
}

impl TaskLines {
    /// Opens a file, or for `-` standard input. `defaults` fills in what a line leaves out.
    pub fn open(path: &Path, defaults: TaskSpec) -> Result<Self> {
        let (name, reader) = if path == "-" {
            ("stdin".to_owned(), read_as_text(io::stdin()))
        } else {
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            (name, read_as_text(file))
        };
        Ok(TaskLines { name, reader, defaults, number: 0, buffer: Vec::new() })
    }

    pub async fn next(&mut self) -> Result<Option<Line>> {
        while self.fill().await? {
            self.number += 1;
            if self.is_cut() {
                while self.is_cut() && self.fill().await? {}
                let spec = Err(format!("the line is over {} MiB long", TASK_JSON_BYTES >> 20));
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
        let mut limited = (&mut self.reader).take(TASK_JSON_BYTES as u64);
        let read = limited.read_until(b'\n', &mut self.buffer).await;
        Ok(read.with_context(|| format!("cannot read {}", self.name))? > 0)
    }

    fn is_cut(&self) -> bool {
        self.buffer.len() == TASK_JSON_BYTES && !self.buffer.ends_with(b"\n")
    }

    fn spec(&self, line: &[u8]) -> Result<TaskSpec, String> {
        let line = text::checked(line).map_err(|why| format!("the line {why}"))?.trim_ascii_end();
        if !line.trim_ascii_start().starts_with('{') {
            return Err(r#"expected one task on each line, such as {"kind": "echo"}"#.into());
        }
        let (given, written) = parse(line)
            .map_err(|error| format!("{} (column {})", json::cause(&error), error.column()))?;
        let mut spec = self.defaults.clone();
        // A merge would mix the seconds of one duration with the nanoseconds of another.
        spec.timeout.take_if(|_| given.timeout.is_some());
        spec.not_before.take_if(|_| given.not_before.is_some());
        spec.expiry.take_if(|_| given.expiry.is_some());
        if let Some((flags, given)) = spec.retry.as_mut().zip(given.retry) {
            flags.initial_backoff.take_if(|_| given.initial_backoff.is_some());
            flags.max_backoff.take_if(|_| given.max_backoff.is_some());
        }
        // A merge would also skip a zero, a false or an empty text, as if the line had left it out.
        for (name, _) in written.iter().filter(|(_, value)| value.get() != "null") {
            match name.as_str() {
                "priority" => spec.priority = 0,
                "hold" => spec.hold = false,
                "always_run" | "alwaysRun" => spec.always_run = false,
                "key" => spec.key.clear(),
                "title" => spec.title.clear(),
                "parent_id" | "parentId" => spec.parent_id.clear(),
                "on_finish" | "onFinish" => spec.on_finish.clear(),
                _ => {}
            }
        }
        spec.merge(given.encode_to_vec().as_slice()).map_err(|error| error.to_string())?;
        Ok(spec)
    }
}

/// Reads on a thread of its own, since the decoder blocks.
fn read_as_text(input: impl Read + Send + 'static) -> Reader {
    let (sender, pieces) = mpsc::channel(4);
    thread::spawn(move || {
        let (mut input, mut buffer) = (text::decoded(input), vec![0; 256 << 10]);
        loop {
            let piece = match input.read(&mut buffer) {
                Ok(0) => return,
                read => read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
            };
            if sender.blocking_send(piece).is_err() {
                return;
            }
        }
    });
    StreamReader::new(ReceiverStream::new(pieces))
}

/// The task on a line. Its `payload.json` becomes text, since that field holds numbers as doubles.
fn parse(line: &str) -> serde_json::Result<(TaskSpec, Fields<'_>)> {
    let mut spec: TaskSpec = json::from_slice(line.as_bytes())?;
    let written: Fields = serde_json::from_str(line)?;
    if let Some(Payload { body: Some(Body::Json(_)), .. }) = spec.payload {
        let payload: Option<Fields> = serde_json::from_str(written["payload"].get())?;
        if let Some(value) = payload.unwrap_or_default().get("json") {
            spec.payload = Some(Payload::text(normalized(value)?.get(), JSON));
        }
    }
    Ok((spec, written))
}

/// JSON with sorted keys and no spaces, as the service writes it, so that a task that is submitted
/// again is the same task. Numbers keep their digits.
fn normalized(value: &RawValue) -> serde_json::Result<Box<RawValue>> {
    let text = value.get();
    match text.chars().next() {
        Some('{') => {
            let fields = serde_json::from_str::<Fields>(text)?.into_iter();
            let fields = fields.map(|(name, value)| Ok((name, normalized(value)?)));
            to_raw_value(&fields.collect::<serde_json::Result<BTreeMap<_, _>>>()?)
        }
        Some('[') => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter();
            to_raw_value(&items.map(normalized).collect::<serde_json::Result<Vec<_>>>()?)
        }
        Some('"') => to_raw_value(&serde_json::from_str::<String>(text)?),
        _ => Ok(value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;
    use serde_json::Value;

    #[test]
    fn fuzzed_lines_keep_the_value_of_their_payload() {
        let line =
            r#"{"kind": "a", "payload": {"json": {"b": [1.10, "\u00e9"], "a": {"c": null}}}}"#;
        fuzz_text!([line], |line| {
            let Ok((spec, _)) = parse(line) else { return };
            let written: Value = serde_json::from_str(line).unwrap();
            if let Some((json, kept)) = written["payload"].get("json").zip(spec.payload) {
                assert_eq!(*json, serde_json::from_slice::<Value>(kept.as_bytes()).unwrap());
            }
        });
    }
}
