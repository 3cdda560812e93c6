//! The tasks that the leader has in memory, and what it lacks of them.
//!
//! A decision never waits for the database. It asks here, and if a row is absent it stops with
//! [`Missing`], having changed nothing. The engine loads all the [`Wants`] together and runs it again.
//!
//! - What is here is newer than the database, so a load never replaces it.
//! - Whatever a batch has used stays until the engine says that no load can be older than it.
//! - A task is given out only with all its ancestors, since they count their children's states.

mod eviction;
mod recent_ids;
mod relatives;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
pub use recent_ids::{RecentIds, time_of_id};
pub use relatives::{PAGE, Relation, RelativesPage, RelativesWanted};

use self::{eviction::Ages, relatives::Relatives};
use super::{Name, Payload, Seq, Task};

/// Rows are lacking, and have been asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Missing;

/// What to load.
#[derive(Clone, Debug, Default)]
pub struct Wants {
    pub tasks: HashSet<Seq>,
    /// These tasks with their payloads.
    pub payloads: HashSet<Seq>,
    pub ids: HashSet<Name>,
    pub relatives: HashSet<RelativesWanted>,
}

impl Wants {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
            && self.payloads.is_empty()
            && self.ids.is_empty()
            && self.relatives.is_empty()
    }

    /// Leaves out what another load is already fetching.
    pub fn subtract(&mut self, other: &Wants) {
        self.tasks.retain(|seq| !other.tasks.contains(seq) && !other.payloads.contains(seq));
        self.payloads.retain(|seq| !other.payloads.contains(seq));
        self.ids.retain(|id| !other.ids.contains(id));
        self.relatives.retain(|page| !other.relatives.contains(page));
    }
}

/// What a load found. A task or id that was wanted and is not here does not exist.
#[derive(Default)]
pub struct Loaded {
    pub tasks: Vec<(Task, Option<Payload>)>,
    pub aliases: Vec<Alias>,
    pub relatives: Vec<RelativesPage>,
}

/// The id of a submit that a task's unique key absorbed.
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub id: Name,
    pub task: Seq,
    pub fingerprint: u64,
}

/// What an id stands for.
#[derive(Clone, Copy)]
pub struct Named {
    pub task: Seq,
    /// Set for an alias.
    pub fingerprint: Option<u64>,
}

#[derive(Default)]
pub struct Cache {
    slots: HashMap<Seq, Slot>,
    ids: HashMap<Name, IdSlot>,
    pub(super) recent_ids: RecentIds,
    wants: Wants,
    ages: Ages,
}

#[derive(Default)]
pub(super) struct Slot {
    /// Unset if it does not exist.
    pub task: Option<Arc<Task>>,
    pub payload: Option<Payload>,
    /// Its place among the open batch's changes.
    pub change: Option<u32>,
    /// The last batch in which a task in or below it was reopened or gained a dependent.
    pub needed_in: u64,
    relatives: Option<Box<Relatives>>,
    /// The last batch that used it, and the last that found all its ancestors here.
    used_in: u64,
    rooted_in: u64,
    /// It was loaded because it is about to start.
    is_read_ahead: bool,
    /// What it counts for in the budget while it is idle.
    idle_bytes: u32,
}

struct IdSlot {
    named: Option<Named>,
    used_in: u64,
}

impl Cache {
    /// The number of the open batch.
    pub fn batch(&self) -> u64 {
        self.ages.batch()
    }

    /// Returns whether a task exists, or else asks for it to be loaded. If it does,
    /// [`get`](Self::get) has it and all its ancestors.
    pub fn require(&mut self, seq: Seq) -> Result<bool, Missing> {
        let (batch, mut path, mut next, mut exists) = (self.batch(), Vec::new(), Some(seq), None);
        while let Some(seq) = next {
            let Some(slot) = self.slots.get_mut(&seq) else {
                self.wants.tasks.insert(seq);
                return Err(Missing);
            };
            self.ages.touch(seq, slot);
            exists.get_or_insert(slot.task.is_some());
            let parent = slot.task.as_ref().and_then(|task| task.definition.parent);
            next = parent.filter(|_| slot.rooted_in != batch);
            path.extend(next.map(|_| seq));
        }
        path.into_iter().for_each(|seq| self.slot(seq).rooted_in = batch);
        Ok(exists == Some(true))
    }

    /// Asks for all that are absent, and not only for the first.
    pub fn require_all(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<(), Missing> {
        let missing = seqs.into_iter().filter(|seq| self.require(*seq).is_err()).count();
        if missing == 0 { Ok(()) } else { Err(Missing) }
    }

    /// A task that has been required, if it exists.
    pub fn get(&self, seq: Seq) -> Option<&Arc<Task>> {
        self.slots.get(&seq)?.task.as_ref()
    }

    pub fn task(&mut self, seq: Seq) -> Result<Option<Arc<Task>>, Missing> {
        self.require(seq)?;
        Ok(self.get(seq).cloned())
    }

    /// Requires a task with its payload.
    pub fn payload(&mut self, seq: Seq) -> Result<Option<&Payload>, Missing> {
        let is_here = |slot: &Slot| slot.payload.is_some() || slot.task.is_none();
        if !self.slots.get(&seq).is_some_and(is_here) {
            self.wants.payloads.insert(seq);
            return self.require(seq).and(Err(Missing));
        }
        self.require(seq)?;
        Ok(self.slots[&seq].payload.as_ref())
    }

    /// Asks for a task that is about to start, if it is absent.
    pub fn read_ahead(&mut self, seq: Seq) {
        if self.slots.get(&seq).is_none_or(|slot| slot.payload.is_none()) {
            self.wants.payloads.insert(seq);
        }
    }

    /// Requires the task that has this id or alias.
    pub fn named(&mut self, id: &str) -> Result<Option<Named>, Missing> {
        let named = self.ids.get_key_value(id).map(|(id, slot)| (id.clone(), slot.named));
        let Some((id, named)) = named else {
            if self.recent_ids.is_surely_new(id) {
                return Ok(None);
            }
            self.wants.ids.insert(id.into());
            return Err(Missing);
        };
        self.name(id.clone(), named);
        let Some(named) = named else { return Ok(None) };
        if self.require(named.task)? {
            return Ok(Some(named));
        }
        // One statement cannot both remove an id and insert it, so it is free from the next batch on.
        if self.slots[&named.task].change.is_some() {
            self.wants.ids.insert(id);
            return Err(Missing);
        }
        Ok(None)
    }

    /// The task that has this id or alias, if it happens to be here.
    pub fn peek(&self, id: &str) -> Option<&Arc<Task>> {
        self.get(self.ids.get(id)?.named?.task)
    }

    /// Whether this id is known without asking the database.
    pub fn has_id(&self, id: &str) -> bool {
        self.ids.contains_key(id)
    }

    pub fn name(&mut self, id: Name, named: Option<Named>) {
        let used_in = self.batch();
        let old = self.ids.insert(id.clone(), IdSlot { named, used_in });
        if old.is_none_or(|old| old.used_in != used_in) {
            self.ages.touch_id(id);
        }
    }

    /// A task's slot, made if need be.
    pub(super) fn slot(&mut self, seq: Seq) -> &mut Slot {
        let slot = self.slots.entry(seq).or_default();
        self.ages.touch(seq, slot);
        slot
    }

    pub fn take_wants(&mut self) -> Wants {
        std::mem::take(&mut self.wants)
    }

    pub fn has_wants(&self) -> bool {
        !self.wants.is_empty()
    }

    /// Takes in what was loaded for `wants`.
    pub fn fill(&mut self, wants: &Wants, loaded: Loaded) {
        let aliases = loaded.aliases.into_iter();
        let aliases =
            aliases.map(|it| (it.id, Named { task: it.task, fingerprint: Some(it.fingerprint) }));
        let mut ids: HashMap<Name, Named> = aliases.collect();
        for (task, payload) in loaded.tasks {
            if wants.ids.contains(task.id()) {
                ids.insert(task.id().clone(), Named { task: task.seq, fingerprint: None });
            }
            let is_new = !self.slots.contains_key(&task.seq);
            let slot = self.slot(task.seq);
            slot.is_read_ahead |= payload.is_some();
            if is_new {
                slot.task = Some(Arc::new(task));
            }
            slot.payload = slot.payload.take().or(payload).filter(|_| slot.task.is_some());
        }
        for seq in wants.tasks.iter().chain(&wants.payloads) {
            self.slot(*seq);
        }
        for id in wants.ids.iter().filter(|id| !self.ids.contains_key(*id)).collect::<Vec<_>>() {
            self.name(id.clone(), ids.get(id).copied());
        }
        // Their parents will be required next, so ask for them all now rather than in a load each.
        let wanted = wants.tasks.iter().chain(&wants.payloads);
        let parents = wanted.filter_map(|seq| self.slots[seq].task.as_ref()?.definition.parent);
        self.wants.tasks.extend(parents.filter(|parent| !self.slots.contains_key(parent)));
        loaded.relatives.into_iter().for_each(|page| self.fill_relatives(page));
    }
}
