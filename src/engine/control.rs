//! Release, Cancel, Retry, Update and Delete.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Engine, Result, View, read, scan::Scan};
use crate::{
    model::{
        Filter, Payload, Refusal, Scope, State,
        decide::{
            self, Affected, Origin,
            control::{Control, Verb},
        },
    },
    store::Order,
};

/// Tasks that are taken from a filter at a time.
const PAGE: usize = 1_000;

pub async fn release(
    engine: &Engine,
    id: String,
    payload: Option<Payload>,
    scope: Scope,
) -> Result<View> {
    let release = move |core: &mut _| decide::release(core, &id, payload.as_ref(), &scope);
    read::with_result(engine, engine.decide_and_show(release, View::after_commit).await?).await
}

/// Says whether the task changed, or would, and gives it.
pub async fn by_id(
    engine: &Engine,
    verb: Verb,
    id: String,
    dry_run: bool,
    by: Origin,
) -> Result<(Affected, View)> {
    let is_delete = verb == Verb::Delete;
    let control = Arc::new(Mutex::new(Control::new(verb, Filter::default(), by, dry_run)));
    let own = control.clone();
    let decision = move |core: &mut _| own.lock().named(core, &id);
    let view = engine.decide_and_show(decision, View::after_commit).await?;
    let view = if is_delete { view } else { read::with_result(engine, view).await? };
    Ok((affected(engine, control, dry_run).await?, view))
}

async fn affected(
    engine: &Engine,
    control: Arc<Mutex<Control>>,
    dry_run: bool,
) -> Result<Affected> {
    if control.lock().has_uncounted_relatives() {
        let own = control.clone();
        let counted = engine.decide(move |core| own.lock().count_relatives(core)).await;
        // What is done must not be reported as a failure, though the count then falls short.
        counted.or_else(|refusal| if dry_run { Err(refusal) } else { Ok(()) })?;
    }
    Ok(control.lock().affected())
}

/// Says how many of the matches changed, or would.
pub async fn by_filter(
    engine: &Engine,
    verb: Verb,
    filter: Filter,
    dry_run: bool,
    by: Origin,
) -> Result<Affected> {
    let is_asked = |state: &State| filter.states.is_empty() || filter.states.contains(state);
    let states = State::ALL.into_iter().filter(|state| verb.applies_to(*state)).filter(is_asked);
    let searched = Filter { states: states.collect(), ..filter.clone() };
    if searched.states.is_empty() {
        return Ok(Affected::default());
    }
    // Newest first reaches a dependent before the end of what it waits for could fail or start it.
    let is_undoing = matches!(verb, Verb::Cancel | Verb::Delete);
    let order = if is_undoing { Order::NewestFirst } else { Order::OldestFirst };
    let mut scan = Scan::new(engine, &searched, &by.scope, order).await?;
    let control = Arc::new(Mutex::new(Control::new(verb, filter, by, dry_run)));
    let pages = async {
        while let Some(seqs) = scan.next(PAGE).await? {
            control.lock().add(seqs);
            let control = control.clone();
            engine.decide(move |core| control.lock().advance(core)).await?;
        }
        Ok(())
    };
    let (outcome, count) = (pages.await, control.lock().count);
    match outcome {
        // A call that meets a shutdown is sent to the next leader, as one that has changed nothing.
        Err(Refusal::ShuttingDown) if count > 0 && !dry_run => Err(Refusal::NoLeader(format!(
            "the leader stopped after {count} tasks; repeat the call for the rest"
        ))),
        Err(refusal) => Err(refusal),
        Ok(()) => affected(engine, control, dry_run).await,
    }
}
