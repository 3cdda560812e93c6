use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Name, Time, index::digest};

/// One run of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub u64);

/// One run of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

impl WorkerId {
    /// Binds the id that a worker chose to its token, so that no other caller can pose as it.
    pub fn new(token: &str, chosen: &str) -> WorkerId {
        WorkerId(digest(&[token, chosen]))
    }
}

/// A worker that is connected, or whose lease has yet to run out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub name: Name,
    /// The name of the token that it came with.
    pub token: Name,
    pub kinds: BTreeSet<String>,
    /// Unset means all.
    pub queues: Option<BTreeSet<String>>,
    pub slots: u32,
    /// It runs inside a server, and so dies with it.
    pub embedded: bool,
    /// Its stream, while it has one.
    pub session: Option<u64>,
    pub draining: bool,
    pub seen: Time,
}

impl Worker {
    pub fn serves(&self, queue: &str, kind: &str) -> bool {
        self.session.is_some()
            && !self.draining
            && self.kinds.contains(kind)
            && self.queues.as_ref().is_none_or(|queues| queues.contains(queue))
    }
}
