//! Streams that JavaScript reads an item at a time.

use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use napi::bindgen_prelude::Buffer;
use napi_derive::napi;

use crate::Bridge;

/// Messages.
#[napi]
pub struct Feed {
    bridge: Bridge,
    feed: taskyard_sdk::Feed<String>,
}

#[napi]
impl Feed {
    pub(crate) fn new(bridge: &Bridge, feed: taskyard_sdk::Feed<String>) -> Self {
        Feed { bridge: bridge.clone(), feed }
    }

    /// Answers with the next message, or at the end with null.
    #[napi]
    pub fn read(&self) -> u32 {
        let next = self.feed.next();
        self.bridge.ask(async { Ok(next.await?.unwrap_or_else(|| "null".into())) })
    }

    #[napi]
    pub fn close(&self) {
        self.feed.close();
    }
}

/// The pieces of a file, which pass beside the bridge since they are not JSON.
#[napi]
pub struct Download {
    bridge: Bridge,
    feed: taskyard_sdk::Feed<Bytes>,
    pieces: (Sender<Bytes>, Receiver<Bytes>),
}

#[napi]
impl Download {
    pub(crate) fn new(bridge: &Bridge, feed: taskyard_sdk::Feed<Bytes>) -> Self {
        Download { bridge: bridge.clone(), feed, pieces: mpsc::channel() }
    }

    /// Answers once there is a piece to take, or the file has ended.
    #[napi]
    pub fn read(&self) -> u32 {
        let (next, pieces) = (self.feed.next(), self.pieces.0.clone());
        self.bridge.ask_to(async move {
            if let Some(piece) = next.await? {
                // Fails only if nobody is left to take it.
                let _ = pieces.send(piece);
            }
            Ok(())
        })
    }

    #[napi]
    pub fn take(&self) -> Option<Buffer> {
        self.pieces.1.try_recv().ok().map(|piece| Vec::from(piece).into())
    }

    #[napi]
    pub fn close(&self) {
        self.feed.close();
    }
}
