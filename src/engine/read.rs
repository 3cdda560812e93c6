//! Gets, lists and searches tasks.

use std::sync::Arc;

use super::{Engine, Result, scan::Scan};
use crate::{
    model::{
        Core, Filter, Name, Now, Payload, Refusal, Scope, Seq, State, Tag, Task, WaitReason,
        decide::upkeep,
    },
    store::{Detail, Order, Stored},
};

/// A task as a caller sees it.
#[derive(Clone)]
pub struct View {
    pub task: Arc<Task>,
    pub wait_reason: Option<WaitReason>,
    /// Present only when asked for.
    pub payload: Option<Payload>,
    /// For showing its deadlines on the wall clock.
    pub now: Now,
}

impl View {
    /// A task as a commit has left it, or as it was if that removed it.
    pub(super) fn after_commit(task: Arc<Task>, core: &Core) -> View {
        let task = core.cache.get(task.seq).cloned().unwrap_or(task);
        View { wait_reason: core.wait_reason(&task), task, payload: None, now: core.now }
    }

    /// Takes the result from a fresh read of the task, unless a Retry has removed it meanwhile.
    fn take_result(&mut self, stored: Arc<Task>) {
        if self.task.lacks_result() && stored.state() == State::Succeeded {
            self.task = stored;
        }
    }
}

/// Fails a task that turns out to be damaged, so that it is shown as what it has become.
async fn fail_if_damaged(
    engine: &Engine,
    Stored { mut task, damage, .. }: Stored,
) -> Result<Arc<Task>> {
    let Some(damage) = damage else { return Ok(Arc::new(task)) };
    let (seq, own) = (task.seq, damage.clone());
    if !task.is_final() {
        engine.decide(move |core| Ok(upkeep::set_aside(core, seq, &own)?)).await?;
    }
    task.show_as_damaged(damage, engine.now().wall);
    Ok(Arc::new(task))
}

/// Those of these tasks that exist, in any order.
pub(super) async fn tasks(engine: &Engine, seqs: &[Seq], detail: Detail) -> Result<Vec<Arc<Task>>> {
    let mut tasks = Vec::with_capacity(seqs.len());
    for stored in engine.node.store.reader().tasks(seqs, detail).await? {
        tasks.push(fail_if_damaged(engine, stored).await?);
    }
    Ok(tasks)
}

async fn find_stored(engine: &Engine, id: &str, scope: &Scope, detail: Detail) -> Result<Stored> {
    let stored = engine.node.store.reader().task_named(id, detail).await?;
    stored.filter(|it| scope.sees(&it.task)).ok_or_else(|| Refusal::TaskNotFound(id.to_owned()))
}

pub async fn find(engine: &Engine, id: &str, scope: &Scope, detail: Detail) -> Result<Arc<Task>> {
    fail_if_damaged(engine, find_stored(engine, id, scope, detail).await?).await
}

/// A task with its payload and result.
pub async fn get(engine: &Engine, id: &str, scope: &Scope) -> Result<View> {
    let mut stored = find_stored(engine, id, scope, Detail::Full).await?;
    let payload = stored.payload.take();
    Ok(View { payload, ..view(engine, fail_if_damaged(engine, stored).await?).await? })
}

/// Up to `size` matches, in order and after the task `last`, and whether there are more.
pub async fn list(
    engine: &Engine,
    filter: Filter,
    scope: &Scope,
    (order, last): (Order, Option<Seq>),
    size: usize,
) -> Result<(Vec<View>, bool)> {
    if scope.grant.is_some() {
        filter.refuse_outcomes("with a share token")?;
    }
    let mut scan = Scan::new(engine, &filter, scope, order).await?;
    last.into_iter().for_each(|last| scan.skip_past(last));
    let (mut found, mut limit) = (Vec::new(), size + 1);
    while found.len() <= size
        && let Some(seqs) = scan.next(limit).await?
    {
        let tasks = tasks(engine, &seqs, Detail::Brief).await?;
        found.extend(tasks.into_iter().filter(|task| filter.matches(task) && scope.sees(task)));
        limit = (limit * 2).min(1_000);
    }
    found.sort_unstable_by_key(
        |task| if order == Order::NewestFirst { -task.seq.0 } else { task.seq.0 },
    );
    let has_more = found.len() > size;
    found.truncate(size);
    Ok((views(engine, found).await?, has_more))
}

/// Adds the wait reasons.
pub(super) async fn views(engine: &Engine, tasks: Vec<Arc<Task>>) -> Result<Vec<View>> {
    let (needs_scheduler, now) =
        (tasks.iter().any(|task| task.state() == State::Queued), engine.now());
    let all = move |core: Option<&Core>| {
        let reason = |task: &Task| core.map_or(task.wait_reason(), |core| core.wait_reason(task));
        let view = |task: Arc<Task>| View { wait_reason: reason(&task), task, payload: None, now };
        tasks.into_iter().map(view).collect()
    };
    match needs_scheduler {
        true => engine.inspect(|core| all(Some(core))).await,
        false => engine.confirm().await.map(|()| all(None)),
    }
}

pub async fn view(engine: &Engine, task: Arc<Task>) -> Result<View> {
    Ok(views(engine, vec![task]).await?.remove(0))
}

/// Adds the result of a task that succeeded, if that was not read with it.
pub(super) async fn with_result(engine: &Engine, mut view: View) -> Result<View> {
    if view.task.lacks_result() {
        let stored = tasks(engine, &[view.task.seq], Detail::Result).await?;
        stored.into_iter().for_each(|stored| view.take_result(stored));
    }
    Ok(view)
}

/// Adds payloads and results. It takes one query, so that no call waits for a connection while
/// it holds some of them in memory.
pub async fn fill(engine: &Engine, views: &mut [View]) -> Result<()> {
    let seqs: Vec<Seq> = views.iter().map(|view| view.task.seq).collect();
    let stored = engine.node.store.reader().tasks(&seqs, Detail::Full).await?;
    let mut stored: foldhash::HashMap<_, _> =
        stored.into_iter().map(|it| (it.task.seq, it)).collect();
    for view in views {
        if let Some(Stored { task, payload, .. }) = stored.remove(&view.task.seq) {
            view.payload = payload;
            view.take_result(Arc::new(task));
        }
    }
    Ok(())
}

/// Whether a task is a dependency or child of one that a worker with this token is running.
pub async fn is_input_for(engine: &Engine, token: &Name, task: &Task) -> Result<bool> {
    let running = running_for(engine, token).await?;
    if task.definition.parent.is_some_and(|parent| running.contains(&parent)) {
        return Ok(true);
    }
    Ok(engine.node.store.reader().any_tagged(Tag::dependents_of(task.seq), &running).await?)
}

/// The tasks that workers with this token are running.
pub async fn running_for(engine: &Engine, token: &Name) -> Result<Vec<Seq>> {
    let token = token.clone();
    let running = move |Core { sessions, .. }: &Core| {
        let workers = sessions.iter().filter(|(_, session)| session.worker.token == token);
        workers.flat_map(|(id, _)| sessions.running_on(id)).collect()
    };
    engine.inspect(running).await
}
