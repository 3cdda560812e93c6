//! Takes in new tasks: first every check, then every change.

mod accept;
mod capacity;
mod relatives;

pub(super) use accept::accept;
pub use capacity::{Full, IsBehind, Need};
use foldhash::HashSet;

use super::{Decision, Halt, Origin, WORK_BUDGET};
use crate::model::{
    Core, Deadline, Draft, IdOrigin, Missing, Name, Placement, Refusal, Seq, Spec, UniqueKey, When,
    fingerprint,
};

pub struct Accepted {
    pub seq: Seq,
    /// The task's id. It differs from the draft's if a unique key absorbed the submit.
    pub id: Name,
    /// No task was made.
    pub duplicate: bool,
}

/// Why a submit stored nothing.
pub enum Stopped {
    Full(Full),
    Halted(Halt),
}

impl<T: Into<Halt>> From<T> for Stopped {
    fn from(halt: T) -> Stopped {
        Stopped::Halted(halt.into())
    }
}

/// What a draft will become.
pub enum Plan {
    /// The same submit was stored before.
    Repeat(Seq),
    /// Whichever task holds its unique key takes it in.
    Absorb(UniqueKey, Option<Deadline>),
    New(Placement, Option<Box<Placement>>, Option<Deadline>),
}

/// Asks for the stored tasks that drafts name, all together.
pub fn look_up<'a>(
    core: &mut Core,
    drafts: impl IntoIterator<Item = &'a Draft> + Clone,
) -> Result<(), Missing> {
    let (mut outcome, mut derived) = (Ok(()), None);
    for Draft { spec, id_origin, .. } in drafts.clone() {
        if matches!(id_origin, IdOrigin::Chosen | IdOrigin::Repeated) {
            outcome = core.cache.named(&spec.id).map(drop).and(outcome);
        }
        for id in spec.references() {
            let derived: &HashSet<&str> = derived.get_or_insert_with(|| {
                let drafts =
                    drafts.clone().into_iter().filter(|it| it.id_origin == IdOrigin::Derived);
                drafts.map(|draft| &*draft.spec.id).collect()
            });
            if !derived.contains(id) {
                outcome = core.cache.named(id).map(drop).and(outcome);
            }
        }
    }
    outcome
}

/// Stores all the drafts, taking them out of the list, or none. Without `is_behind` no capacity
/// applies.
pub fn all(
    core: &mut Core,
    drafts: &mut Vec<Draft>,
    by: &Origin,
    is_behind: Option<IsBehind>,
) -> Result<Vec<Accepted>, Stopped> {
    let plans = check(core, drafts, by, is_behind, None)?;
    Ok(accept(core, drafts.drain(..).zip(plans), by))
}

/// Answers drafts one by one, taking each out of the list, until one finds no room or lacks rows, or
/// the commit is full. It returns an error only if that happens to the first.
pub fn each(
    core: &mut Core,
    drafts: &mut Vec<Draft>,
    by: &Origin,
    is_behind: IsBehind,
) -> Result<Vec<Result<Accepted, Refusal>>, Stopped> {
    prepare(core, drafts.iter(), by)?;
    let (mut answers, mut stopped) = (Vec::with_capacity(drafts.len()), None);
    let (mut rest, limit) =
        (std::mem::take(drafts).into_iter(), core.batch_size() + 2 * WORK_BUDGET);
    while let Some(draft) = rest.as_slice().get(..1).filter(|_| core.batch_size() < limit) {
        match check(core, draft, by, Some(is_behind), None) {
            Ok(plans) => answers
                .extend(accept(core, rest.next().into_iter().zip(plans), by).into_iter().map(Ok)),
            Err(Stopped::Halted(Halt::Refused(refusal))) => {
                answers.push(Err(refusal));
                rest.next();
            }
            Err(other) => {
                stopped = Some(other);
                break;
            }
        }
    }
    drafts.extend(rest);
    stopped.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
}

/// Requires nearly all that these drafts will need, so that it is loaded in sets.
pub fn prepare<'a>(
    core: &mut Core,
    drafts: impl Iterator<Item = &'a Draft> + Clone,
    by: &Origin,
) -> Result<(), Missing> {
    look_up(core, drafts.clone())?;
    let mut outcome = Ok(());
    for draft in drafts.filter(|it| it.id_origin != IdOrigin::Generated || it.spec.unique.is_some())
    {
        if let Err(Halt::Missing) = plan(core, draft, by, &mut HashSet::default()) {
            outcome = Err(Missing);
        }
    }
    outcome
}

/// `spawner` is a running task that may take these drafts as its children.
pub(super) fn check(
    core: &mut Core,
    drafts: &[Draft],
    by: &Origin,
    is_behind: Option<IsBehind>,
    spawner: Option<Seq>,
) -> Result<Vec<Plan>, Stopped> {
    look_up(core, drafts)?;
    let within = |index: usize, refusal: Refusal| {
        if drafts.len() > 1 { refusal.within(format!("tasks[{index}]")) } else { refusal }
    };
    let (mut plans, mut taken) = (Vec::with_capacity(drafts.len()), HashSet::default());
    for (index, draft) in drafts.iter().enumerate() {
        match plan(core, draft, by, &mut taken) {
            Ok(plan) => plans.push(plan),
            Err(Halt::Refused(refusal)) => return Err(within(index, refusal).into()),
            Err(_) => {}
        }
    }
    if plans.len() < drafts.len() {
        return Err(Missing.into());
    }
    let new = drafts.iter().zip(&plans).filter_map(|(draft, plan)| match plan {
        Plan::New(placement, ..) => Some((&draft.spec, &placement.queue)),
        _ => None,
    });
    if new.clone().any(|(spec, _)| spec.references().next().is_some()) {
        let named: HashSet<&str> = drafts.iter().flat_map(|it| it.spec.references()).collect();
        let is_related = |it: &Draft| it.spec.unique.is_some() && named.contains(&*it.spec.id);
        if let Some(index) = drafts.iter().position(is_related) {
            let problem = "cannot be set on a task that others in its batch name as a relative";
            return Err(within(index, Refusal::invalid("unique", problem)).into());
        }
        let specs: Vec<_> = new.clone().map(|(spec, _)| spec).collect();
        relatives::check(core, &specs, &by.scope, spawner)?;
    }
    if let Some(is_behind) = is_behind {
        capacity::check(core, new, is_behind)?;
    }
    Ok(plans)
}

/// `taken` has the unique keys of the earlier drafts of the same batch.
fn plan(
    core: &mut Core,
    draft: &Draft,
    by: &Origin,
    taken: &mut HashSet<UniqueKey>,
) -> Decision<Plan> {
    let Draft { spec, payload, id_origin, defaults } = draft;
    let is_new = *id_origin == IdOrigin::Generated || !core.cache.has_id(&spec.id);
    let stored = if is_new { None } else { core.cache.named(&spec.id)? };
    if let Some(named) = stored.filter(|named| by.scope.sees(core.task(named.task))) {
        let task = core.task(named.task).clone();
        let is_same = match named.fingerprint.or(task.definition.submitted_as) {
            Some(known) => known == fingerprint(spec, payload),
            // One of another size differs anyway, and might be far larger than the request.
            None if task.spec() != spec || task.payload_bytes() != payload.bytes.len() => false,
            None => core.cache.payload(task.seq)? == Some(payload),
        };
        let taken = || Refusal::IdTaken(spec.id.clone()).into();
        return is_same.then_some(Plan::Repeat(task.seq)).ok_or_else(taken);
    }
    let (placement, follow_up) = place(core, draft, by)?;
    let expiry =
        by.kinds.over(&core.metadata).or(defaults.as_deref()).expiry(spec, &placement.queue);
    if stored.is_some() {
        return Err(Refusal::IdTaken(spec.id.clone()).into());
    }
    let on_steady = |when: When| core.now.on_steady(when.deadline(core.now));
    if let Some(expiry) = expiry.filter(|it| spec.not_before.map(on_steady) > Some(on_steady(*it)))
    {
        let field = if matches!(expiry, When::At { .. }) { "expire_time" } else { "ttl" };
        return Err(Refusal::invalid(field, "would end before the task's run time").into());
    }
    let expiry = expiry.map(|expiry| expiry.deadline(core.now));

    if let Some(unique) = &spec.unique {
        let key = UniqueKey::new(&placement.queue, &spec.kind, &unique.key);
        let holder = match core.unique.get(&key) {
            Some(&holder) => core.cache.task(holder)?,
            None => None,
        };
        // A holder that has expired is about to fail, so it must not absorb this submit.
        let holder = holder.filter(|holder| !holder.has_expired(core.now));
        if let Some(holder) = holder.as_ref().filter(|_| unique.replace) {
            super::update::require_fingerprint(core, holder)?;
        }
        if !taken.insert(key) || holder.is_some() {
            return Ok(Plan::Absorb(key, expiry));
        }
    }
    Ok(Plan::New(placement, follow_up, expiry))
}

/// Where a spec's task runs, and where its `on_finish` task does.
pub(super) fn place(
    core: &Core,
    Draft { spec, defaults, .. }: &Draft,
    by: &Origin,
) -> Result<(Placement, Option<Box<Placement>>), Refusal> {
    let place = |spec: &Spec, is_on_finish: bool| {
        let kinds = by.kinds.over(&core.metadata).or(defaults.as_deref().filter(|_| !is_on_finish));
        let queue = kinds.queue_for(spec)?;
        if !by.scope.has_queue(queue) {
            return Err(Refusal::outside_scope(queue));
        }
        let known = core.metadata.queues.get_key_value(queue);
        let (queue, _) = known.ok_or_else(|| Refusal::QueueNotFound(queue.to_owned()))?;
        Ok(kinds.placement(spec, queue.clone(), is_on_finish))
    };
    let own = place(spec, false)?;
    let follow_up = (!spec.on_finish.is_empty()).then(|| {
        place(&Spec { kind: spec.on_finish.as_str().into(), ..Spec::default() }, true).map(Box::new)
    });
    Ok((own, follow_up.transpose()?))
}
