//! The bytes that a server spends on work in hand, however much it is asked to do.
//!
//! They are set so that a server with all of them full stays within 512 MiB.
//! `docs/guarantees.md` says what a caller sees past each.

/// Large request messages being read.
pub const REQUESTS: usize = 48 << 20;
/// Likewise in streams of submits, which keep theirs for as long as they wait for a full queue.
pub const STREAMED_REQUESTS: usize = 48 << 20;
/// Copies of large requests that were forwarded, in case their leader goes.
pub const FORWARDED: usize = 32 << 20;
/// Large JSON requests being read.
pub const JSON_REQUESTS: usize = 32 << 20;
/// Uploads from remote workers.
pub const UPLOADS: usize = 32 << 20;
/// Submits waiting for a commit.
pub const SUBMITS: usize = 64 << 20;
/// Streams' submits waiting for a commit. They queue for it, and would leave none for the others.
pub const STREAMED_SUBMITS: usize = 16 << 20;
/// Submits waiting for room in a full queue.
pub const WAITING_SUBMITS: usize = 32 << 20;
/// Reports and commands waiting for a commit.
pub const COMMANDS: usize = 32 << 20;
/// Large replies that their callers have yet to take.
pub const REPLIES: usize = 48 << 20;
/// Tasks that the leader keeps so as not to read them back.
pub const CACHE: usize = 48 << 20;

/// A message of no more than this takes no room, so that small calls pass while large ones crowd in.
pub const SMALL_MESSAGE: usize = 16 << 10;
