//! The sizes that the service accepts. Past one, a request is refused or, where noted, text is cut.

use std::time::Duration;

/// Characters in an id that a caller chooses.
pub const ID_CHARS: usize = 200;
/// Characters in the name of a kind, queue or schedule.
pub const NAME_CHARS: usize = 100;
/// Bytes in a key, title, label name or value, content type or file name.
pub const TEXT_BYTES: usize = 255;
/// Labels on one task.
pub const LABELS: usize = 32;
/// Dependencies of one task.
pub const DEPENDENCIES: usize = 1_000;
/// Result files of one task.
pub const FILES: usize = 1_000;
/// Bytes in a payload, a result or a schedule.
pub const PAYLOAD_BYTES: usize = 1 << 20;
/// Bytes in one task as JSON, which fits the largest payload with every byte escaped.
pub(crate) const TASK_JSON_BYTES: usize = 8 * PAYLOAD_BYTES;
/// Bytes in a checkpoint.
pub const CHECKPOINT_BYTES: usize = 64 << 10;
/// Tasks in one batch.
pub const BATCH_TASKS: usize = 10_000;
/// Bytes in one request message.
pub const REQUEST_BYTES: usize = 16 << 20;
/// Bytes in one reply message.
pub const REPLY_BYTES: usize = 4 << 20;
/// Error text is cut to this many bytes.
pub const ERROR_BYTES: usize = 4 << 10;
/// A progress message is cut to this many bytes.
pub const PROGRESS_BYTES: usize = 1 << 10;
/// An attempt's log keeps this many bytes at its start, and as many at its end.
pub const LOG_END_BYTES: usize = 2 << 20;
/// The longest duration: ten years.
pub const DURATION: Duration = Duration::from_secs(3_653 * 24 * 60 * 60);
/// How long finished tasks are kept by default.
pub const RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// The shortest time between two recorded progress reports of one task.
pub const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

/// Cuts `text` to at most `bytes`, between characters.
pub fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}
