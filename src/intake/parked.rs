//! The inbox's rows that wait for room, so that they are not read again until there is some.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{
    engine::Lane,
    model::{Name, Spec},
};

#[derive(Default)]
pub struct Parked {
    /// In each lane, the rows' sizes by their ids.
    lanes: BTreeMap<Lane, BTreeMap<i64, usize>>,
    /// Each row's lane, and the id that it chose for its task.
    rows: HashMap<i64, (Lane, Option<Name>)>,
    /// The row that chose each task id.
    tasks: HashMap<Name, i64>,
}

impl Parked {
    pub fn add(&mut self, lane: Lane, row: i64, bytes: usize, task_id: Option<Name>) {
        self.lanes.entry(lane.clone()).or_default().insert(row, bytes);
        self.tasks.extend(task_id.clone().map(|id| (id, row)));
        self.rows.insert(row, (lane, task_id));
    }

    pub fn remove(&mut self, row: i64) {
        let Some((lane, task_id)) = self.rows.remove(&row) else { return };
        if let Some(id) = task_id.filter(|id| self.tasks.get(id) == Some(&row)) {
            self.tasks.remove(&id);
        }
        let rows = self.lanes.get_mut(&lane).expect("a parked row is in its lane");
        rows.remove(&row);
        if rows.is_empty() {
            self.lanes.remove(&lane);
        }
    }

    pub fn has(&self, row: i64) -> bool {
        self.rows.contains_key(&row)
    }

    pub fn lanes(&self) -> Vec<Lane> {
        self.lanes.keys().cloned().collect()
    }

    /// A lane's rows, oldest first, with their sizes.
    pub fn rows_in(&self, lane: &Lane) -> impl Iterator<Item = (i64, usize)> {
        self.lanes.get(lane).into_iter().flatten().map(|(row, bytes)| (*row, *bytes))
    }

    /// Whether an older row waits in this lane.
    pub fn is_behind(&self, row: i64, lane: &Lane) -> bool {
        self.rows_in(lane).next().is_some_and(|(first, _)| first < row)
    }

    /// The lane of an older row whose task this one depends on, or has as its parent.
    pub fn lane_of_relative(&self, row: i64, spec: &Spec) -> Option<Lane> {
        let mut relatives = spec.references().filter_map(|id| self.tasks.get(id));
        relatives.find(|other| **other < row).map(|other| self.rows[other].0.clone())
    }
}
