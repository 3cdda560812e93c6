//! Reads and follows a task's log.

use async_stream::try_stream;
use futures::Stream;
use tokio::time::Instant;

use super::{Engine, Result};
use crate::{
    limits::LOG_END_BYTES,
    model::{AttemptId, Refusal, Scope},
    store::{LogChunk, Results},
};

const END: u64 = LOG_END_BYTES as u64;

impl Engine {
    /// Sends the text of an attempt's log, with its number. Attempt zero is the latest and, when
    /// following, each one after it.
    pub async fn read_log(
        &self,
        id: &str,
        attempt: u32,
        follow: bool,
        scope: &Scope,
    ) -> Result<impl Stream<Item = Result<(u32, String)>> + use<>> {
        let (engine, mut following) = (self.clone(), self.follow(id));
        let mut task = self.find(id, scope, Results::Without).await?;
        if attempt > task.attempt_number() && (!follow || task.is_final()) {
            return Err(Refusal::invalid(
                "attempt",
                format!("the task has had {} attempts", task.attempt_number()),
            ));
        }
        let mut number = if attempt == 0 { task.attempt_number().max(1) } else { attempt };
        Ok(try_stream! {
            let (mut offset, mut keepalive) = (0, Instant::now() + engine.settings.keepalive);
            loop {
                let length = task.attempts().iter().find(|known| known.number == number).map(|known| known.log_bytes);
                if number <= task.attempt_number() && length.is_none_or(|length| length > offset) {
                    let chunks = engine.store.reader().read_log(AttemptId { task: task.seq, number }, offset).await;
                    let chunks = chunks.map_err(Refusal::from)?;
                    if !chunks.is_empty() {
                        let text = join(chunks, &mut offset, length.unwrap_or(0).saturating_sub(END));
                        keepalive = Instant::now() + engine.settings.keepalive;
                        yield (number, text);
                        continue;
                    }
                }
                let is_over = number <= task.attempt_number() && task.holder(number).is_none();
                if follow && attempt == 0 && number < task.attempt_number() {
                    (number, offset) = (number + 1, 0);
                } else if !follow || task.is_final() || (attempt != 0 && is_over) {
                    return;
                } else if keepalive <= Instant::now() {
                    keepalive = Instant::now() + engine.settings.keepalive;
                    yield (number, String::new());
                } else {
                    task = following.next(&task, keepalive).await?;
                }
            }
        })
    }
}

/// Joins chunks from `offset`, which it moves on, leaving out and marking what lies between the
/// log's head and `tail`.
fn join(chunks: Vec<LogChunk>, offset: &mut u64, tail: u64) -> String {
    let mut text = String::new();
    for chunk in chunks {
        let from = if chunk.offset >= END { tail.max(*offset) } else { *offset };
        let skip = chunk.text.ceil_char_boundary(from.saturating_sub(chunk.offset) as usize);
        if chunk.offset + skip as u64 > *offset {
            text.push_str("\n[… the middle of this log was cut …]\n");
        }
        text.push_str(&chunk.text[skip..]);
        *offset = chunk.end();
    }
    text
}
