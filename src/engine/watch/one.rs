//! Follows one task.

use std::{sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::Stream;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use crate::{
    engine::{Engine, Result, View, read},
    model::{Change, Name, Refusal, Scope, Seq, Task, time_of_id},
    store::Detail,
};

/// The least time between a parent's updates, since it changes with every commit that touches a child.
const PARENT_INTERVAL: Duration = Duration::from_millis(100);
/// Final states kept for one id. A watch ends at the first, so only a stalled reader sees many.
const ENDS_KEPT: usize = 16;
/// Leaves room for a caller's clock to differ.
const JUST_NOW_MS: u64 = 1_000;

/// The latest that is known of a watched id.
#[derive(Clone, Default)]
pub struct Slot {
    latest: Option<Arc<Task>>,
    /// Its final states, oldest first. Kept apart, so that a Retry cannot hide one from a slow reader.
    ends: Vec<Arc<Task>>,
    removed: Option<Seq>,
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
}

/// A subscription to an id. Make it before reading the task, so that no change is missed in between.
pub struct Following {
    engine: Engine,
    id: Name,
    slot: watch::Receiver<Slot>,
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
    pub fn new(engine: &Engine, id: &str) -> Following {
        let id = Name::from(id);
        let slot = engine.hub.slots.lock().entry(id.clone()).or_default().subscribe();
        Following { engine: engine.clone(), id, slot }
    }

    /// Reads the task that has this id or alias, and follows it from then on.
    pub async fn find(
        engine: &Engine,
        id: &str,
        scope: &Scope,
        detail: Detail,
    ) -> Result<(Following, Arc<Task>)> {
        let mut following = Following::new(engine, id);
        loop {
            let task = match just_submitted(engine, &following.id, scope).await? {
                Some(task) => task,
                None => read::find(engine, &following.id, scope, detail).await?,
            };
            if *task.id() == following.id {
                return Ok((following, task));
            }
            following = Following::new(engine, task.id());
        }
    }

    /// Waits for a change, even one that is no new revision, and gives the task then. It never goes
    /// back from `known`, nor past a final state. At `deadline` it gives `known`.
    pub async fn next(&mut self, known: &Arc<Task>, deadline: Instant) -> Result<Arc<Task>> {
        let changed = tokio::select! {
            biased;
            changed = timeout_at(deadline, self.slot.changed()) => changed.is_ok(),
            () = self.engine.ended.cancelled() => return Err(self.engine.cause()),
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
        if slot.removed == Some(known.seq) {
            return Err(Refusal::TaskNotFound(self.id.to_string()));
        }
        Ok(slot.latest.filter(|latest| changed && is_same(latest)).unwrap_or_else(|| known.clone()))
    }

    /// Sends `first`, each later revision that the reader keeps up with, and the final state.
    pub fn stream(mut self, first: View, keepalive: Duration) -> impl Stream<Item = Result<View>> {
        try_stream! {
            let mut view = first;
            loop {
                let mut task = view.task.clone();
                let (revision, sent) = (task.revision(), Instant::now());
                yield read::with_result(&self.engine, view).await?;
                if task.is_final() {
                    return;
                }
                if task.children().is_some() {
                    sleep_until(sent + PARENT_INTERVAL).await;
                }
                let keepalive = sent + keepalive;
                loop {
                    task = self.next(&task, keepalive).await?;
                    if task.revision() > revision || keepalive <= Instant::now() {
                        break;
                    }
                }
                view = read::view(&self.engine, task).await?;
            }
        }
    }
}

/// Most watches follow straight on a submit, and then the leader still has the task in memory. For an
/// older one it is not worth asking, since the answer waits for the commit under way.
async fn just_submitted(engine: &Engine, id: &Name, scope: &Scope) -> Result<Option<Arc<Task>>> {
    let now = engine.now().wall.0 as u64 / 1_000;
    if time_of_id(id).is_none_or(|made| made.abs_diff(now) > JUST_NOW_MS) {
        return Ok(None);
    }
    let id = id.clone();
    let task = engine.inspect(move |core| core.cache.peek(&id).cloned()).await?;
    Ok(task.filter(|task| scope.sees(task) && !task.lacks_result()))
}

pub async fn watch(
    engine: &Engine,
    id: &str,
    scope: &Scope,
    keepalive: Duration,
) -> Result<impl Stream<Item = Result<View>> + use<>> {
    let (following, task) = Following::find(engine, id, scope, Detail::Result).await?;
    Ok(following.stream(read::view(engine, task).await?, keepalive))
}

/// Waits up to `wait` for a task to be final, and gives it as it is then.
pub async fn wait_for(
    engine: &Engine,
    id: &str,
    scope: &Scope,
    wait: Duration,
) -> Result<Arc<Task>> {
    let deadline = Instant::now() + wait;
    let (mut following, mut task) = Following::find(engine, id, scope, Detail::Brief).await?;
    while !task.is_final() && Instant::now() < deadline {
        task = following.next(&task, deadline).await?;
    }
    Ok(task)
}
