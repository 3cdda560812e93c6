//! Ends an attempt with children to wait for.

use super::{
    Halt, Origin,
    submit::{self, Stopped},
};
use crate::model::{
    Core, Draft, Failure, FailureReason, IdOrigin, Outcome, Refusal, Seq, cache::Named,
    lifecycle::Round, steps,
};

/// Stores a running task's children, or else gives the outcome with which its attempt ends instead.
pub fn spawn(
    core: &mut Core,
    seq: Seq,
    children: Result<Vec<Draft>, Refusal>,
    by: &Origin,
) -> Result<(), Outcome> {
    let task = core.task(seq).clone();
    let refused =
        |why: String| Outcome::Failure(Failure::permanent(format!("cannot spawn: {why}")));
    if task.cancelled().is_some() {
        return Err(Outcome::Failure(Failure::new(FailureReason::Cancelled, "cancelled")));
    } else if task.uploader().is_some() {
        return Err(refused("the attempt has result files, which would be lost".into()));
    }
    let children = children.map_err(|refusal| refused(refusal.to_string()))?;
    steps::check(&children, "children").map_err(|it| refused(format!("children: {it}")))?;
    for (index, child) in children.iter().enumerate() {
        let placed = submit::place(core, child, by);
        placed.map_err(|refusal| refused(format!("children[{index}]: {refusal}")))?;
    }

    let prefix = format!("_{}", task.attempt_key());
    let children = steps::under(task.id(), &prefix, children);
    let drafts: Vec<_> = children.map(|it| Draft { id_origin: IdOrigin::Derived, ..it }).collect();
    core.cache.name(task.id().clone(), Some(Named { task: seq, fingerprint: None }));
    let by = Origin { traceparent: task.definition.traceparent.clone(), ..by.clone() };
    let plans =
        submit::check(core, &drafts, &by, None, Some(seq)).map_err(|stopped| match stopped {
            Stopped::Halted(Halt::Refused(refusal)) => {
                refused(refusal.to_string().replacen("tasks[", "children[", 1))
            }
            _ => unreachable!(
                "children name only each other and their parent, and no capacity applies"
            ),
        })?;

    let (first, size) = (core.upcoming_seq(), drafts.len() as u32);
    let round = Round { first, created: core.now.wall, size };
    core.change(seq, |task| task.spawn(round));
    core.advance_later(seq);
    submit::accept(core, drafts.into_iter().zip(plans), &by);
    Ok(())
}
