//! A worker's stream: its reports on their way to the writer, and its orders on their way back.

mod orders;
mod reports;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
};

use futures::{Stream, stream::BoxStream};
pub use orders::{Assignment, Order};
pub use reports::Report;
use tokio::sync::mpsc;

use super::{Engine, Errand, Request, Result, commit::Session};
use crate::model::{Name, Worker, WorkerId};

/// A worker that has this much on its way to it is given no more.
const BACKED_UP_BYTES: usize = 16 << 20;

pub struct Hello {
    pub worker_id: String,
    pub name: Name,
    pub token: Name,
    pub embedded: bool,
    pub kinds: BTreeSet<String>,
    pub queues: Option<BTreeSet<String>>,
    pub slots: u32,
    pub resume: Vec<String>,
}

#[derive(Default)]
pub struct Message {
    pub reports: Vec<Report>,
    pub drain: bool,
}

/// What a stream tells the writer without waiting its turn.
#[derive(Default)]
pub struct Link {
    heard: AtomicBool,
    has_left: AtomicBool,
    /// The weight of the orders that the worker has yet to take.
    pub(super) unsent: AtomicUsize,
}

impl Link {
    /// Whether the worker has spoken since this was last asked.
    pub(super) fn was_heard(&self) -> bool {
        self.heard.swap(false, Ordering::Relaxed)
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.unsent.load(Ordering::Relaxed) > BACKED_UP_BYTES
    }
}

impl Engine {
    /// Takes a worker on. The first orders come at once, and then at least every heartbeat.
    pub async fn work(
        &self,
        hello: Hello,
        first: Message,
        messages: BoxStream<'static, Result<Message>>,
    ) -> Result<impl Stream<Item = Result<Vec<Order>>> + use<>> {
        let Hello { worker_id, name, token, embedded, kinds, queues, slots, resume } = hello;
        let (id, stream) = (WorkerId::new(&token, &worker_id), rand::random());
        let worker = Worker {
            name,
            token,
            kinds,
            queues,
            slots,
            embedded,
            session: Some(stream),
            draining: first.drain,
            seen: self.now(),
        };
        let (link, (outbox, orders)) = (Arc::new(Link::default()), mpsc::unbounded_channel());
        let session = Session::new(worker, link.clone(), outbox.clone());
        // Spawned, so that a caller who leaves during the hello is still seen off.
        let (engine, heard) = (self.clone(), link.clone());
        let (greeted, greeting) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let hello = engine
                .write(move |commit| Box::pin(commit.hello(id, session, resume, first.reports)))
                .await;
            let _ = greeted.send(hello);
            let weak = outbox.downgrade();
            drop(outbox);
            match (engine.listen(id, stream, &heard, messages).await, weak.upgrade()) {
                (Err(refusal), Some(outbox)) => _ = outbox.send(Err(refusal)),
                (end, _) => heard.has_left.store(end.is_ok(), Ordering::Relaxed),
            }
            engine.wind_down(id, stream, true);
        });
        greeting.await.map_err(|_| self.fault())??;
        Ok(self.clone().speak(link, orders))
    }

    fn wind_down(&self, id: WorkerId, stream: u64, has_left: bool) {
        let job = Errand::job(move |commit| {
            commit.wind_down(id, stream, has_left);
            Box::pin(async { Ok(()) })
        });
        let _ = self.requests.send(Request::Errand(job, None));
    }
}
