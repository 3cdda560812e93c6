//! The workers' streams that are open, as the commit loop reaches them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::outbox::{self, Timed};
use crate::{
    engine::Clock,
    model::{Instruction, Refusal, StreamId, WorkerId},
};

/// A worker that has this many bytes of unsent instructions is given no more.
const BACKED_UP_BYTES: usize = 16 << 20;

/// Some instructions or, with none, the stream's orderly end.
type Item = Result<Option<Vec<Timed>>, Refusal>;

/// What a stream tells the commit loop without waiting its turn.
pub struct Connection {
    pub worker: WorkerId,
    pub stream: StreamId,
    /// Whether the worker has spoken since this was last asked.
    pub heard: AtomicBool,
    /// The weight of the instructions that the worker has yet to take.
    unsent: AtomicUsize,
}

impl Connection {
    pub fn is_backed_up(&self) -> bool {
        self.unsent.load(Relaxed) > BACKED_UP_BYTES
    }

    /// Counts instructions as taken by the worker. Returns true if it was backed up until now.
    pub fn note_sent(&self, weight: usize) -> bool {
        self.unsent.fetch_sub(weight, Relaxed) > BACKED_UP_BYTES
    }
}

#[derive(Default)]
pub struct Streams(Mutex<HashMap<StreamId, Open>>);

type Open = (Arc<Connection>, mpsc::UnboundedSender<Item>);

impl Streams {
    pub(super) fn open(
        &self,
        worker: WorkerId,
        stream: StreamId,
    ) -> (Arc<Connection>, mpsc::UnboundedReceiver<Item>) {
        let connection =
            Arc::new(Connection { worker, stream, heard: false.into(), unsent: 0.into() });
        let (sender, receiver) = mpsc::unbounded_channel();
        self.0.lock().insert(stream, (connection.clone(), sender));
        (connection, receiver)
    }

    pub(super) fn close(&self, stream: StreamId, end: Result<(), Refusal>) {
        if let Some((_, sender)) = self.0.lock().remove(&stream) {
            let _ = sender.send(end.map(|()| None));
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn take_heard(&self) -> Vec<(WorkerId, StreamId)> {
        let streams = self.0.lock();
        let heard =
            streams.values().filter(|(connection, _)| connection.heard.swap(false, Relaxed));
        heard.map(|(connection, _)| (connection.worker, connection.stream)).collect()
    }

    /// Gives the streams that are now backed up.
    pub fn send(
        &self,
        instructions: Vec<(StreamId, Instruction)>,
        clock: &Clock,
    ) -> Vec<(WorkerId, StreamId)> {
        let mut by_stream = HashMap::<StreamId, Vec<Timed>>::default();
        for (stream, instruction) in instructions {
            let at = if let Instruction::Assign(assignment) = &instruction {
                assignment.at
            } else {
                None
            };
            by_stream
                .entry(stream)
                .or_default()
                .push((at.map(|time| clock.instant(time)), instruction));
        }
        let (streams, mut backed_up) = (self.0.lock(), Vec::new());
        for (stream, instructions) in by_stream {
            let Some((connection, sender)) = streams.get(&stream) else { continue };
            connection
                .unsent
                .fetch_add(instructions.iter().map(|(_, it)| outbox::weight(it)).sum(), Relaxed);
            backed_up.extend(connection.is_backed_up().then_some((connection.worker, stream)));
            let _ = sender.send(Ok(Some(instructions)));
        }
        backed_up
    }
}
