//! What a task notes of its dependencies, its dependents and its children.

use super::{Round, Task};
use crate::model::{FailureReason, Seq, State, Time};

impl Task {
    pub(super) fn awaits_relatives(&self) -> bool {
        let children = self.status.children.as_deref();
        self.status.reviving
            || !self.status.awaited.is_empty()
            || children.is_some_and(|it| it.reopening || it.counts.unfinished() > 0)
    }

    /// Why it must fail unstarted, once all its relatives have finished.
    pub(super) fn failed_relatives(&self) -> Option<String> {
        if self.spec().always_run || self.awaits_relatives() {
            return None;
        }
        match self.status.children.as_ref().map_or(0, |children| children.unsuccessful) {
            // A held parent still takes children, so it does not fail for them yet.
            count @ 1.. if !self.status.held => {
                Some(format!("{count} of its children did not succeed"))
            }
            _ => self.status.dependency_failed.then(|| "a dependency did not succeed".to_owned()),
        }
    }

    pub fn has_unsuccessful_children(&self) -> bool {
        self.status.children.as_ref().is_some_and(|children| children.unsuccessful > 0)
    }

    /// Whether it may yet run, and so needs its dependencies and children to be kept.
    pub fn needs_inputs(&self) -> bool {
        self.state() != State::Succeeded
            || self.status.dependency_failed
            || self.has_unsuccessful_children()
    }

    /// Whether it ended in a way that cancels its children.
    pub fn cancels_children(&self) -> bool {
        let reason = self.failure().map(|failure| failure.reason);
        matches!(reason, Some(FailureReason::Cancelled | FailureReason::Expired))
    }

    pub fn spawns(&self) -> u32 {
        self.status.children.as_ref().map_or(0, |children| children.spawns)
    }

    pub fn round(&self) -> Option<Round> {
        self.status.children.as_ref()?.round
    }

    /// Whether a child is of its latest round.
    pub fn is_current(&self, child: Seq) -> bool {
        self.round().is_none_or(|round| child >= round.first)
    }

    /// Starts a round of children. Earlier ones are no longer its input, and no longer fail it.
    pub fn begin_round(&mut self, round: Round, spawns: u32) {
        let children = self.edit().children.get_or_insert_default();
        (children.round, children.spawns, children.unsuccessful) = (Some(round), spawns, 0);
    }

    pub fn note_dependent(&mut self) {
        if !self.status.has_dependents {
            self.edit_hidden().has_dependents = true;
        }
    }

    /// Whether this is the last dependency that it waits for. Any of the others may have been retried
    /// since, so all must then be [observed](Self::observe_dependencies).
    pub fn awaits_only(&self, dependency: Seq) -> bool {
        !self.is_final() && self.status.awaited == [dependency]
    }

    /// Crosses off a finished dependency that is not the last.
    pub fn cross_off(&mut self, dependency: Seq) {
        if !self.is_final() && self.status.awaited.contains(&dependency) {
            self.edit_hidden().awaited.retain(|seq| *seq != dependency);
        }
    }

    /// Works out afresh what it waits for, from the present state of every dependency.
    pub fn observe_dependencies(&mut self, states: &[(Seq, State)]) {
        let status = self.edit_hidden();
        status.awaited =
            states.iter().filter(|(_, state)| !state.is_final()).map(|(seq, _)| *seq).collect();
        status.dependency_failed = states.iter().any(|(_, state)| state.is_unsuccessful());
    }

    /// Counts a child's change of state. `None` is before it was submitted, or after it was removed.
    pub fn count_child(
        &mut self,
        child: Seq,
        (from, to): (Option<State>, Option<State>),
        started: Option<Time>,
        now: Time,
    ) {
        let is_current = self.is_current(child);
        let status = self.edit();
        status.started = status.started.or(started);
        let children = status.children.get_or_insert_default();
        if to.is_some() {
            children.counts.shift(from, to);
            children.moved = now;
        }
        let count = |state: Option<State>| is_current && state.is_some_and(State::is_unsuccessful);
        children.unsuccessful =
            (children.unsuccessful + u64::from(count(to))).saturating_sub(count(from).into());
    }

    /// Keeps it from running while a Retry has yet to reach some of its dependents.
    pub fn set_reviving(&mut self, reviving: bool) {
        self.edit_hidden().reviving = reviving;
    }

    /// Keeps a parent from finishing while a Retry has yet to reach some of its children.
    pub fn set_reopening(&mut self, reopening: bool) {
        if let Some(children) = &mut self.edit_hidden().children {
            children.reopening = reopening;
        }
    }
}
