//! The inbox's rows that wait for room, so that they are not read again until there is some. A *need*
//! is the full queue or key that a row waits for.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::{Name, Spec, decide::submit::Need};

#[derive(Default)]
pub struct Parked {
    /// For each need, the rows' sizes by their ids.
    needs: BTreeMap<Need, BTreeMap<i64, usize>>,
    /// Each row's need, and the id that it chose for its task.
    rows: HashMap<i64, (Need, Option<Name>)>,
    /// The row that chose each task id.
    tasks: HashMap<Name, i64>,
}

impl Parked {
    pub fn add(&mut self, need: Need, row: i64, bytes: usize, task_id: Option<Name>) {
        self.needs.entry(need.clone()).or_default().insert(row, bytes);
        self.tasks.extend(task_id.clone().map(|id| (id, row)));
        self.rows.insert(row, (need, task_id));
    }

    pub fn remove(&mut self, row: i64) {
        let Some((need, task_id)) = self.rows.remove(&row) else { return };
        if let Some(id) = task_id.filter(|id| self.tasks.get(id) == Some(&row)) {
            self.tasks.remove(&id);
        }
        let rows = self.needs.get_mut(&need).expect("a parked row is under its need");
        rows.remove(&row);
        if rows.is_empty() {
            self.needs.remove(&need);
        }
    }

    pub fn has(&self, row: i64) -> bool {
        self.rows.contains_key(&row)
    }

    pub fn needs(&self) -> Vec<Need> {
        self.needs.keys().cloned().collect()
    }

    /// A need's rows, oldest first, with their sizes.
    pub fn rows_in(&self, need: &Need) -> impl Iterator<Item = (i64, usize)> {
        self.needs.get(need).into_iter().flatten().map(|(row, bytes)| (*row, *bytes))
    }

    /// Whether an older row waits for this need.
    pub fn is_behind(&self, row: i64, need: &Need) -> bool {
        self.rows_in(need).next().is_some_and(|(first, _)| first < row)
    }

    /// The need of an older row whose task this one depends on, or has as its parent.
    pub fn need_of_relative(&self, row: i64, spec: &Spec) -> Option<Need> {
        let mut relatives = spec.references().filter_map(|id| self.tasks.get(id));
        relatives.find(|other| **other < row).map(|other| self.rows[other].0.clone())
    }
}
