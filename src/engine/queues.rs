//! The calls on queues and keys.

use std::time::Duration;

use async_stream::try_stream;
use futures::Stream;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Engine, Result};
use crate::model::{
    Core, Field, KeySettings, KeyView, Name, QueueSettings, QueueView, Refusal, Scope,
    decide::{queues, submit::Need},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

fn view(core: &Core, name: &str) -> Result<QueueView> {
    core.limits().queue_view(name).ok_or_else(|| Refusal::QueueNotFound(name.to_owned()))
}

/// Sets some of a queue's settings to what they are in `settings`.
pub async fn update(
    engine: &Engine,
    name: Name,
    (settings, fields): (QueueSettings, Vec<&'static Field<QueueSettings>>),
    allow_missing: bool,
    scope: Scope,
) -> Result<QueueView> {
    let update = move |core: &mut Core| {
        queues::update(core, &name, (&settings, &fields), allow_missing, &scope)?;
        Ok(name.clone())
    };
    engine.decide_and_show(update, |name, core| view(core, &name)).await?
}

pub async fn update_key(
    engine: &Engine,
    names: (Name, Name),
    (settings, fields): (KeySettings, Vec<&'static Field<KeySettings>>),
) -> Result<KeyView> {
    let update = move |core: &mut Core| {
        queues::update_key(core, &names, (&settings, &fields))?;
        Ok(names.clone())
    };
    engine.decide_and_show(update, |(queue, key), core| core.limits().key_view(&queue, key)).await
}

pub async fn delete(engine: &Engine, name: Name) -> Result<()> {
    let own = name.clone();
    engine.decide(move |core| Ok(queues::delete(core, &own)?)).await?;
    engine.node.counters.forget_queue(&name);
    Ok(())
}

pub async fn get(engine: &Engine, name: Name) -> Result<QueueView> {
    engine.inspect(move |core| view(core, &name)).await?
}

/// The first `limit` queues that a caller may see and whose names come after `after`.
pub async fn list(
    engine: &Engine,
    scope: Scope,
    after: String,
    limit: usize,
) -> Result<Vec<QueueView>> {
    let views = move |core: &Core| {
        let names =
            core.metadata.queues.keys().filter(|name| ***name > *after && scope.has_queue(name));
        names.take(limit).map(|name| view(core, name)).collect()
    };
    engine.inspect(views).await?
}

pub async fn list_keys(
    engine: &Engine,
    queue: Name,
    after: String,
    limit: usize,
) -> Result<Vec<KeyView>> {
    engine
        .inspect(move |core| {
            view(core, &queue).map(|_| core.limits().key_views(&queue, &after, limit))
        })
        .await?
}

pub async fn busiest_keys(engine: &Engine, queue: Name, limit: usize) -> Result<Vec<KeyView>> {
    let busiest =
        move |core: &Core| view(core, &queue).map(|_| core.limits().busiest_keys(&queue, limit));
    engine.inspect(busiest).await?
}

/// Sends a queue now and whenever it changes. Its oldest task's growing older is no change.
pub async fn watch(
    engine: &Engine,
    name: Name,
    keepalive: Duration,
) -> Result<impl Stream<Item = Result<QueueView>> + use<>> {
    let (engine, mut commits) = (engine.clone(), engine.hub.commits());
    let mut view = get(&engine, name).await?;
    let ageless = |view: &QueueView| QueueView { oldest_queued_age: None, ..view.clone() };
    Ok(try_stream! {
        loop {
            let (sent, keepalive) = (ageless(&view), Instant::now() + keepalive);
            yield view.clone();
            while ageless(&view) == sent && Instant::now() < keepalive {
                sleep(WATCH_INTERVAL).await;
                // An added slot is given up by time alone, with no commit.
                let is_raised = view.current_concurrency > view.settings.concurrency;
                let wait = if is_raised { Duration::ZERO } else { keepalive - Instant::now() };
                engine.during(timeout(wait, commits.changed())).await?.ok();
                view = get(&engine, sent.name.clone()).await?;
            }
        }
    })
}

/// Waits up to `wait` for any of these needs to be met, and gives those that are.
pub async fn wait_for_room(engine: &Engine, needs: Vec<Need>, wait: Duration) -> Result<Vec<Need>> {
    let (deadline, mut commits) = (Instant::now() + wait, engine.hub.commits());
    let needs = std::sync::Arc::new(needs);
    while !needs.is_empty() {
        let own = needs.clone();
        let met: Vec<Need> = engine
            .inspect(move |core| own.iter().filter(|it| it.is_met(core)).cloned().collect())
            .await?;
        if !met.is_empty() || Instant::now() >= deadline {
            return Ok(met);
        }
        // The commit loop does the looking, so very many needs are looked at less often.
        if needs.len() > 1_000 {
            sleep(Duration::from_micros(needs.len() as u64)).await;
        }
        engine.during(timeout_at(deadline, commits.changed())).await?.ok();
    }
    if !wait.is_zero() {
        sleep(wait).await;
    }
    Ok(Vec::new())
}
