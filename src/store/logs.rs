//! Attempts' logs. One keeps its head and its tail, in chunks.

use foldhash::HashMap;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};

use super::{
    db::{Db, Result},
    entities::log,
    write::Rows,
};
use crate::{
    limits::LOG_END_BYTES,
    model::{AttemptKey, LogChunk},
};

const CHUNK_BYTES: usize = 16 << 10;
const HEAD: u64 = LOG_END_BYTES as u64;

/// A chunk's pieces, each with the offset of its end. None straddles the head's end.
fn pieces(chunk: &LogChunk) -> impl Iterator<Item = (u64, &str)> {
    let (mut offset, mut rest) = (chunk.offset, chunk.text.as_str());
    std::iter::from_fn(move || {
        let room = HEAD.checked_sub(offset).filter(|room| *room > 0);
        let room = room.map_or(CHUNK_BYTES, |room| CHUNK_BYTES.min(room as usize));
        let piece;
        (piece, rest) = rest.split_at(rest.ceil_char_boundary(room));
        offset += piece.len() as u64;
        (!piece.is_empty()).then_some((offset, piece))
    })
}

/// Appends to logs, and drops what is now neither in the head nor in the tail of one.
pub(super) fn append(chunks: &[LogChunk]) -> [Rows; 2] {
    let mut spans = HashMap::<AttemptKey, (u64, u64)>::default();
    for chunk in chunks {
        spans.entry(chunk.attempt).or_insert((chunk.offset, 0)).1 = chunk.end();
    }
    let kept = chunks.iter().flat_map(|chunk| {
        let (AttemptKey { task, number }, (_, length)) = (chunk.attempt, spans[&chunk.attempt]);
        let is_kept = move |(end, piece): &(u64, &str)| {
            end - (piece.len() as u64) < HEAD || end + HEAD > length
        };
        pieces(chunk).filter(is_kept).map(move |(end, piece)| log::Model {
            seq: task.0,
            attempt: number.into(),
            end_offset: end as i64,
            chunk: piece.into(),
        })
    });
    let dropped =
        spans.iter().filter(|(_, (_, end))| *end > 2 * HEAD).map(|(attempt, (start, end))| {
            // The head's last character may reach three bytes past it.
            let after = start.saturating_sub(HEAD).max(HEAD + 3);
            [attempt.task.0, attempt.number.into(), after as i64, (end - HEAD) as i64]
        });
    let columns = [log::Column::Seq, log::Column::Attempt, log::Column::EndOffset];
    [Rows::delete_ranges(&columns, dropped), Rows::insert(kept)]
}

impl Db {
    /// The next chunks that end after `offset`: at most a mebibyte.
    pub async fn read_log(&self, attempt: AttemptKey, offset: u64) -> Result<Vec<LogChunk>> {
        let rows = log::Entity::find()
            .filter(log::Column::Seq.eq(attempt.task.0))
            .filter(log::Column::Attempt.eq(i64::from(attempt.number)))
            .filter(log::Column::EndOffset.gt(offset as i64))
            .order_by_asc(log::Column::EndOffset)
            .limit(64);
        let chunk = |log::Model { end_offset, chunk, .. }| LogChunk {
            attempt,
            offset: (end_offset as u64).saturating_sub(chunk.len() as u64),
            text: String::from_utf8_lossy(&chunk).into_owned(),
        };
        Ok(rows.all(self).await?.into_iter().map(chunk).collect())
    }
}
