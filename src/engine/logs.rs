//! Reads and follows a task's log.

use std::{fmt, str::FromStr, time::Duration};

use async_stream::try_stream;
use futures::Stream;
use tokio::time::Instant;

use super::{Engine, Result, watch::Following};
use crate::{
    limits::LOG_END_BYTES,
    model::{AttemptId, AttemptKey, LogChunk, Refusal, Scope, Seq, State},
    store::Detail,
};

const END: u64 = LOG_END_BYTES as u64;

/// A place in a task's logs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    pub attempt: AttemptKey,
    pub offset: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.attempt, self.offset)
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Cursor> {
        let parts = text.split_once(':').and_then(|(attempt, offset)| {
            let offset = offset.parse::<i64>().ok()?.try_into().ok()?;
            Some(Cursor { attempt: attempt.parse::<AttemptId>().ok()?.key, offset })
        });
        parts.ok_or_else(|| Refusal::invalid("cursor", "is not one that ReadLog gave"))
    }
}

pub struct Reading {
    /// Zero is the latest and, when following, each one after it.
    pub attempt: u32,
    pub follow: bool,
    pub after: Option<Cursor>,
    pub keepalive: Duration,
}

/// Sends the text of an attempt's log, each piece with where it ends.
pub async fn read(
    engine: &Engine,
    id: &str,
    scope: &Scope,
    Reading { attempt, follow, after, keepalive }: Reading,
) -> Result<impl Stream<Item = Result<(Cursor, String)>> + use<>> {
    let (mut following, mut task) = Following::find(engine, id, scope, Detail::Brief).await?;
    let (engine, seq): (Engine, Seq) = (engine.clone(), task.seq);
    if attempt > task.attempt_number() && (!follow || task.is_final()) {
        let problem = format!("the task has had {} attempts", task.attempt_number());
        return Err(Refusal::invalid("attempt", problem));
    } else if after.is_some_and(|after| after.attempt.task != seq) {
        // It was of an earlier task with this id.
        return Err(Refusal::TaskNotFound(id.to_owned()));
    }
    let number = if attempt == 0 { task.attempt_number().max(1) } else { attempt };
    let mut at = after.unwrap_or(Cursor { attempt: AttemptKey { task: seq, number }, offset: 0 });
    Ok(try_stream! {
        let mut silent_until = Instant::now() + keepalive;
        loop {
            let (number, latest) = (at.attempt.number, task.attempt_number());
            let length = task.attempts().iter().find(|known| known.number == number).map(|known| known.log_bytes);
            if number <= latest && length.is_none_or(|length| length > at.offset) {
                let chunks = engine.node.store.reader().read_log(at.attempt, at.offset).await.map_err(Refusal::from)?;
                if !chunks.is_empty() {
                    let text = join(chunks, &mut at.offset, length.unwrap_or(0).saturating_sub(END));
                    silent_until = Instant::now() + keepalive;
                    yield (at, text);
                    continue;
                }
            }
            let is_over = number < latest || (number == latest && task.state() != State::Running);
            if follow && attempt == 0 && number < latest {
                (at.attempt.number, at.offset) = (number + 1, 0);
            } else if !follow || task.is_final() || (attempt != 0 && is_over) {
                return;
            } else if silent_until <= Instant::now() {
                silent_until = Instant::now() + keepalive;
                yield (at, String::new());
            } else {
                task = following.next(&task, silent_until).await?;
            }
        }
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    #[test]
    fn fuzzed_cursors_and_attempt_ids_are_refused_or_read_back_the_same() {
        fuzz_text!(["19a3f0c2b4d5e6f7-3:4096", "1f-2-abcdef0123456789"], |text| {
            if let Ok(cursor) = text.parse::<Cursor>() {
                assert!(cursor.offset <= i64::MAX as u64);
                assert_eq!(cursor.to_string().parse(), Ok(cursor));
            }
            if let Ok(attempt) = text.parse::<AttemptId>() {
                assert_eq!(attempt.to_string().parse(), Ok(attempt));
            }
        });
    }
}
