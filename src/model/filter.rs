//! Which tasks a caller asks for, and which it may see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Failure, FailureReason, Refusal, Seq, State, Tag, Task, Time};

/// Matches the tasks that meet every field that is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub queue: Option<String>,
    pub kind: Option<String>,
    pub key: Option<String>,
    /// Empty means any.
    pub states: BTreeSet<State>,
    pub labels: BTreeMap<String, String>,
    pub parent_id: Option<String>,
    pub created_after: Option<Time>,
    pub created_before: Option<Time>,
    pub failure_reason: Option<FailureReason>,
    pub failure_contains: Option<String>,
    pub failure_group: Option<String>,
    pub ended_after: Option<Time>,
    pub ended_before: Option<Time>,
    pub depends_on: Option<String>,
    /// Just this task.
    pub only: Option<Seq>,
}

fn allows(wanted: &Option<String>, value: &str) -> bool {
    wanted.as_deref().is_none_or(|wanted| wanted == value)
}

impl Filter {
    pub fn matches(&self, task: &Task) -> bool {
        let (spec, created) = (task.spec(), task.definition.created);
        self.matches_index_key(task.queue(), &spec.kind, task.state())
            && allows(&self.key, &spec.key)
            && allows(&self.parent_id, &spec.parent_id)
            && self.labels.iter().all(|(name, value)| spec.labels.get(name) == Some(value))
            && self.created_after.is_none_or(|after| created > after)
            && self.created_before.is_none_or(|before| created < before)
            && self.only.is_none_or(|seq| seq == task.seq)
            && self.depends_on.as_deref().is_none_or(|id| match id {
                "" => spec.depends_on.is_empty(),
                id => spec.depends_on.iter().any(|it| **it == *id),
            })
            && self.matches_outcome(task.ended(), task.failure())
    }

    /// Whether a task that ended at this time and in this way can match.
    pub fn matches_outcome(&self, ended: Option<Time>, failure: Option<&Failure>) -> bool {
        let is_wanted = |failure: &Failure| {
            self.failure_reason.is_none_or(|reason| reason == failure.reason)
                && self.failure_contains.as_deref().is_none_or(|part| match part {
                    "" => failure.message.is_empty(),
                    part => failure.message.contains(part),
                })
                && self.failure_group.as_ref().is_none_or(|group| *group == failure.group())
        };
        self.ended_after.is_none_or(|after| ended.is_some_and(|ended| ended > after))
            && self.ended_before.is_none_or(|before| ended.is_some_and(|ended| ended < before))
            && (!self.names_a_failure() || failure.is_some_and(is_wanted))
    }

    pub fn names_a_failure(&self) -> bool {
        self.failure_reason.is_some()
            || self.failure_contains.is_some()
            || self.failure_group.is_some()
    }

    fn names_an_outcome(&self) -> bool {
        self.names_a_failure() || self.ended_after.is_some() || self.ended_before.is_some()
    }

    /// Whether it needs more of a task than its queue, kind, state and outcome.
    pub fn names_a_definition(&self) -> bool {
        [&self.key, &self.parent_id, &self.depends_on].iter().any(|it| it.is_some())
            || !self.labels.is_empty()
            || self.created_after.or(self.created_before).is_some()
            || self.only.is_some()
    }

    /// For where a Retry would take tasks out of the filter unseen, or messages must stay unknown.
    pub fn refuse_outcomes(&self, place: &str) -> Result<(), Refusal> {
        match self.names_an_outcome() {
            true => Err(Refusal::invalid(
                "filter",
                format!("cannot name a failure or an end time {place}"),
            )),
            false => Ok(()),
        }
    }

    /// Whether tasks of this queue, kind and state can match.
    pub fn matches_index_key(&self, queue: &str, kind: &str, state: State) -> bool {
        allows(&self.queue, queue)
            && allows(&self.kind, kind)
            && (self.states.is_empty() || self.states.contains(&state))
            && (state.is_final() || !self.names_an_outcome())
            && (state.is_unsuccessful() || !self.names_a_failure())
    }

    /// Whether it names a key, a label or a parent, none of them empty.
    pub fn names_an_owner(&self) -> bool {
        let labels = self.labels.iter().flat_map(|(name, value)| [name, value]);
        let mut names = self.key.iter().chain(&self.parent_id).chain(labels).peekable();
        names.peek().is_some() && names.all(|name| !name.is_empty())
    }

    /// Tags that every match has.
    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        let (parent, key) = (self.parent_id.as_deref(), self.key.as_deref());
        Tag::searchable(parent.unwrap_or_default(), key.unwrap_or_default(), &self.labels)
    }
}

/// The tasks that exist for a caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// Unset means all.
    pub queues: Option<Arc<BTreeSet<String>>>,
    /// What a share link covers.
    pub grant: Option<Arc<Filter>>,
}

impl Scope {
    pub fn of_queues(queues: Option<Arc<BTreeSet<String>>>) -> Scope {
        Scope { queues, grant: None }
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        self.queues.as_ref().is_none_or(|queues| queues.contains(queue))
    }

    pub fn sees(&self, task: &Task) -> bool {
        self.has_queue(task.queue()) && self.grant.as_ref().is_none_or(|grant| grant.matches(task))
    }

    /// Names a task in a message, unless it does not exist for this caller.
    pub fn describe(&self, task: &Task) -> String {
        if self.sees(task) { format!("task {:?}", task.id()) } else { "a related task".to_owned() }
    }
}
