//! Follows one task.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::Stream;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use crate::{
    engine::{Engine, Result, View},
    model::{Change, Name, Refusal, Scope, Seq, Task},
    store::Results,
};

/// A parent changes with every commit that touches a child.
const PARENT_INTERVAL: Duration = Duration::from_millis(100);
/// A watch ends at the first, so only a reader that has stopped lets a slot see many.
const ENDS_KEPT: usize = 16;

/// The latest that is known of a watched id.
#[derive(Clone, Default)]
pub struct Slot {
    latest: Option<Arc<Task>>,
    /// Its final states, oldest first. Kept apart, so that a Retry cannot hide one from a slow reader.
    ends: Vec<Arc<Task>>,
    removed: Option<Seq>,
    /// How often changes may have been missed.
    doubts: u64,
}

impl Slot {
    pub(super) fn take(&mut self, change: &Change) {
        if change.is_an_end() {
            self.ends.truncate(ENDS_KEPT - 1);
            self.ends.push(change.task.clone());
        }
        match change.removed {
            true => self.removed = Some(change.task.seq),
            false => self.latest = Some(change.task.clone()),
        }
    }

    pub(super) fn doubt(&mut self) {
        self.doubts += 1;
    }
}

/// An interest in an id. Take it before reading the task, and no change falls between.
pub struct Following {
    engine: Engine,
    id: Name,
    slot: watch::Receiver<Slot>,
    doubts: u64,
}

impl Drop for Following {
    fn drop(&mut self) {
        let mut slots = self.engine.hub.slots.lock();
        // Replaced under the lock, so that of two that leave together one sees that it is the last.
        self.slot = watch::Sender::default().subscribe();
        if slots.get(&self.id).is_some_and(|slot| slot.receiver_count() == 0) {
            slots.remove(&self.id);
        }
    }
}

impl Following {
    /// Waits for a change, even one that is no new revision, and gives the task then. It never goes
    /// back from `known`, nor past a final state. At `deadline` it gives `known`.
    pub async fn next(&mut self, known: &Arc<Task>, deadline: Instant) -> Result<Arc<Task>> {
        let changed = tokio::select! {
            biased;
            changed = timeout_at(deadline, self.slot.changed()) => changed.is_ok(),
            () = self.engine.closed() => return Err(Refusal::ShuttingDown),
        };
        let slot = self.slot.borrow_and_update().clone();
        let is_same =
            |task: &Arc<Task>| task.seq == known.seq && task.revision() >= known.revision();
        if let Some(ended) = slot
            .ends
            .into_iter()
            .find(|ended| is_same(ended) && ended.revision() > known.revision())
        {
            return Ok(ended);
        }
        let gone = || Refusal::TaskNotFound(self.id.to_string());
        if slot.doubts != self.doubts {
            // While the database is away the watch holds on, and asks again when next woken.
            let Ok(mut stored) =
                self.engine.store.reader().tasks(&[known.seq], Results::With).await
            else {
                return Ok(known.clone());
            };
            self.doubts = slot.doubts;
            return stored.pop().map(Arc::new).ok_or_else(gone);
        }
        if slot.removed == Some(known.seq) {
            return Err(gone());
        }
        Ok(slot.latest.filter(|latest| changed && is_same(latest)).unwrap_or_else(|| known.clone()))
    }

    /// Sends `first`, each later revision that the reader keeps up with, and the final state.
    pub fn stream(mut self, first: View) -> impl Stream<Item = Result<View>> {
        try_stream! {
            let mut view = first;
            loop {
                let mut task = view.task.clone();
                let (revision, sent) = (task.revision(), Instant::now());
                yield self.engine.with_result(view).await?;
                if task.is_final() {
                    return;
                }
                if task.children().is_some() {
                    sleep_until(sent + PARENT_INTERVAL).await;
                }
                let keepalive = sent + self.engine.settings.keepalive;
                loop {
                    task = self.next(&task, keepalive).await?;
                    if task.revision() > revision || keepalive <= Instant::now() {
                        break;
                    }
                }
                view = self.engine.view(task).await;
            }
        }
    }
}

impl Engine {
    pub fn follow(&self, id: &str) -> Following {
        let id = Name::from(id);
        let slot = self.hub.slots.lock().entry(id.clone()).or_default().subscribe();
        let doubts = slot.borrow().doubts;
        Following { engine: self.clone(), id, slot, doubts }
    }

    pub async fn watch(
        &self,
        id: &str,
        scope: &Scope,
    ) -> Result<impl Stream<Item = Result<View>> + use<>> {
        let following = self.follow(id);
        let task = self.find(id, scope, Results::With).await?;
        Ok(following.stream(self.fresh_view(task).await))
    }

    /// Waits up to `wait` for a task to be final, and gives it as it is then.
    pub async fn wait_for(&self, id: &str, scope: &Scope, wait: Duration) -> Result<Arc<Task>> {
        let (mut following, deadline) = (self.follow(id), Instant::now() + wait);
        let mut task = self.find(id, scope, Results::Without).await?;
        while !task.is_final() && Instant::now() < deadline {
            task = following
                .next(&task, deadline.min(Instant::now() + self.settings.keepalive))
                .await?;
        }
        Ok(task)
    }
}
