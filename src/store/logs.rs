//! Attempts' logs, kept as chunks, each under the offset at which it ends.

use super::{Db, Result, bytes, integer, sql::Sql};
use crate::{limits::LOG_END_BYTES, model::AttemptId};

const CHUNK_BYTES: usize = 16 << 10;
const HEAD: u64 = LOG_END_BYTES as u64;

/// A stretch of an attempt's log.
pub struct LogChunk {
    pub attempt: AttemptId,
    pub offset: u64,
    pub text: String,
}

impl LogChunk {
    pub fn end(&self) -> u64 {
        self.offset + self.text.len() as u64
    }

    /// Its pieces that are to be kept, each with the offset of its end. None straddles the head's end.
    fn pieces(&self) -> impl Iterator<Item = (u64, &str)> {
        let (mut offset, mut rest) = (self.offset, self.text.as_str());
        let pieces = std::iter::from_fn(move || {
            let room = HEAD
                .checked_sub(offset)
                .filter(|room| *room > 0)
                .map_or(CHUNK_BYTES, |room| CHUNK_BYTES.min(room as usize));
            let piece;
            (piece, rest) = rest.split_at(rest.ceil_char_boundary(room));
            offset += piece.len() as u64;
            (!piece.is_empty()).then_some((offset, piece))
        });
        pieces.filter(|(end, piece)| end - (piece.len() as u64) < HEAD || end + HEAD > self.end())
    }
}

impl Db {
    /// Appends to logs, and drops what is now neither in the head nor in the tail of one.
    pub async fn append_logs(&self, chunks: &[LogChunk]) -> Result<()> {
        let rows = chunks.iter().flat_map(|chunk| {
            let AttemptId { task, number } = chunk.attempt;
            let row = move |(end, text): (u64, &str)| {
                [
                    task.0.into(),
                    i64::from(number).into(),
                    (end as i64).into(),
                    text.as_bytes().into(),
                ]
            };
            chunk.pieces().map(row)
        });
        self.execute_all(self.dialect().insert(
            "taskyard_log (seq, attempt, end_offset, chunk)",
            "",
            rows,
        ))
        .await?;

        for chunk in chunks.iter().filter(|chunk| chunk.end() > 2 * HEAD) {
            // The head's last character may reach three bytes past it.
            let from = chunk.offset.saturating_sub(HEAD).max(HEAD + 3);
            let values = [
                chunk.attempt.task.0,
                chunk.attempt.number.into(),
                from as i64,
                (chunk.end() - HEAD) as i64,
            ];
            let text = "DELETE FROM taskyard_log WHERE seq = ? AND attempt = ? AND end_offset > ? AND end_offset <= ?";
            self.execute(Sql::new(text, values.map(Into::into))).await?;
        }
        Ok(())
    }

    /// The next chunks that end after `offset`: at most a mebibyte.
    pub async fn read_log(&self, attempt: AttemptId, offset: u64) -> Result<Vec<LogChunk>> {
        let text = "SELECT end_offset, chunk FROM taskyard_log WHERE seq = ? AND attempt = ? AND end_offset > ? \
             ORDER BY end_offset LIMIT 64";
        let values = [attempt.task.0, attempt.number.into(), offset as i64];
        let rows = self.query(Sql::new(text, values.map(Into::into))).await?;
        let chunk = |row| {
            let text = bytes(row, 1)?;
            let offset = integer(row, 0)? as u64 - text.len() as u64;
            Ok(LogChunk { attempt, offset, text: String::from_utf8_lossy(&text).into_owned() })
        };
        rows.iter().map(chunk).collect()
    }
}
