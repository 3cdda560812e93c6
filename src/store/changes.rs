//! Turns a batch's changes into rows.

use super::{
    entities::{alias, failure, log, tag, task_spec, task_status},
    logs,
    rows::{self, Charset},
    write::Rows,
};
use crate::model::{Batch, Change, Definition, Now, Seq, State, Summary, Tag, Task};

/// No row is in two of these, since one statement may change a row only once.
pub fn task_rows(batch: &Batch, charset: Charset, now: Now) -> Vec<Rows> {
    use {task_spec::Column as Spec, task_status::Column as Status};
    let those = |wanted: fn(&&Change) -> bool| batch.changes.iter().filter(wanted);
    let (new, removed) = (those(|it| it.before.is_none()), those(|it| it.removed));
    let updated = those(|it| it.before.is_some() && !it.removed);
    let seqs = |wanted: fn(&Task) -> bool| {
        removed.clone().filter(move |it| wanted(&it.task)).map(|it| [it.task.seq.0])
    };
    let (spec, status) = (|it| rows::spec(it, charset), |it| rows::status(it, charset, now));
    // Whether its result has changed, and was not merely read with it.
    let has_result = |it: &&Change| it.task.result_in_hand().is_some() && it.revised;
    let aliases = batch.aliases.iter().map(|it| alias::Model {
        id: it.id.to_string(),
        seq: it.task.0,
        fingerprint: it.fingerprint as i64,
    });
    let mut all = vec![
        Rows::delete(&[Spec::Seq], seqs(|_| true)),
        Rows::delete(&[Status::Seq], seqs(|_| true)),
        Rows::delete(&[log::Column::Seq], seqs(Task::has_log)),
        Rows::delete(&[alias::Column::Seq], seqs(|task| task.status().has_aliases)),
        Rows::delete(
            &[tag::Column::Tag, tag::Column::Seq],
            tags(
                removed.clone(),
                |it| Tag::of_relatives(it).chain(Tag::of_key_and_labels(it)),
                &[],
            ),
        ),
        Rows::insert(new.clone().map(spec)),
        Rows::insert(new.clone().map(status)),
        Rows::insert(
            tags(new, Tag::of_relatives, &batch.tags)
                .into_iter()
                .map(|[tag, seq]| tag::Model { tag, seq }),
        ),
        Rows::insert(aliases),
        Rows::delete(&[failure::Column::Seq], those(is_failed_no_more).map(|it| [it.task.seq.0])),
        Rows::upsert(those(|it| !it.removed).filter_map(|it| rows::failure(it, charset))),
        Rows::update(updated.clone().filter(|it| it.payload.is_some()).map(spec), &[]),
        Rows::update(
            updated.clone().filter(|it| it.redefined && it.payload.is_none()).map(spec),
            &[Spec::Payload, Spec::PayloadRecord],
        ),
        Rows::update(updated.clone().filter(has_result).map(status), &[]),
        Rows::update(
            updated.filter(|it| !has_result(it)).map(status),
            &[Status::Result, Status::ResultRecord],
        ),
    ];
    all.extend(logs::append(&batch.logs));
    all
}

fn is_failed_no_more(change: &&Change) -> bool {
    change.before.map(Summary::state) == Some(State::Failed)
        && (change.removed || change.task.state() != State::Failed)
}

fn tags<'a, T: Iterator<Item = Tag>>(
    changes: impl Iterator<Item = &'a Change>,
    of: impl Fn(&'a Definition) -> T,
    more: &[(Tag, Seq)],
) -> Vec<[i64; 2]> {
    let tags = changes.flat_map(|it| of(&it.task.definition).map(|tag| (tag, it.task.seq)));
    let mut tags: Vec<_> =
        tags.chain(more.iter().copied()).map(|(tag, seq)| [tag.0, seq.0]).collect();
    tags.sort_unstable();
    tags.dedup();
    tags
}
