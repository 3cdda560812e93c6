//! One transaction in the making: the tasks that it has opened, and what it has done to them.
//!
//! Tasks change here in memory and are written once, at the end. So one that is submitted and
//! started in the same commit is inserted as running.

mod attempts;
mod cache;
mod cascade;
mod control;
mod finish;
mod retry;
mod schedules;
mod sessions;
mod submit;
mod upkeep;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use finish::Committed;
use foldhash::{HashMap, HashSet};
pub use sessions::Session;
pub use submit::{Blocked, Need, Refused};

use self::{cache::Cache, sessions::Sessions};
use super::{Engine, Result, shared_board::BoardEdit};
use crate::{
    model::{
        Cascade, Follow, Head, Name, Payload, Refusal, Schedule, Seq, Stand, State, Tag, Task, Time,
    },
    store::{Db, LogChunk, Results},
};

/// A clock set back by less than this is waited out, so that commit times keep rising.
const SETBACK: Duration = Duration::from_secs(10);

/// How much one request may do in one commit, in tasks reached. The rest waits for the next.
const STINT: usize = 2_000;
/// Removing this much costs about as much as reaching one task.
const BYTES_PER_EFFORT: usize = 16 << 10;

/// What this node alone knows. A failed commit drops it.
#[derive(Default)]
pub struct Local {
    pub cache: Cache,
    pub sessions: Sessions,
    /// The number of the latest journal record that the board has.
    pub journal: i64,
    /// When this node first committed after reading the board.
    back_since: Option<Time>,
    /// How many tasks the last commit opened, as a guess at how many the next will.
    last_opened: usize,
    /// What the last commit had done with. Freeing it waits until the next is waiting for the disk.
    spent: Vec<Open>,
    /// Where the cascades' turns have got to.
    last_cascade: Option<(Seq, Follow)>,
}

impl Local {
    pub fn at(journal: i64) -> Local {
        Local { journal, ..Local::default() }
    }
}

pub struct Commit {
    pub engine: Engine,
    pub db: Db,
    pub board: BoardEdit,
    pub now: Time,
    local: Local,
    head: Head,
    open: HashMap<Seq, Open>,
    /// The ids looked up or taken so far.
    names: HashMap<Name, Option<Seq>>,
    /// The parents and dependencies of new tasks, which the store cannot yet find.
    new_tags: BTreeSet<(Tag, Seq)>,
    /// Tasks that a new or reopened task depends on, likewise.
    needed: HashSet<Seq>,
    /// The keys of new tasks.
    newcomers: HashSet<Name>,
    /// The tasks that have unfinished descendants of cancelled ones, once that has been asked.
    above_cancels: Option<HashSet<Seq>>,
    /// What has been done so far of the work that has no natural bound.
    effort: usize,
    logs: Vec<LogChunk>,
    unsettled: Unsettled,
    replies: Vec<Reply>,
}

type Reply = Box<dyn FnOnce(&Committed) + Send + Sync>;

struct Open {
    task: Arc<Task>,
    /// As stored. Unset for a new task.
    before: Option<Stand>,
    payload: Option<Payload>,
    removed: bool,
}

/// What tasks' moves still owe to their relatives.
#[derive(Default)]
struct Unsettled {
    child_moves: Vec<ChildMove>,
    to_advance: Vec<Seq>,
    /// Just finished, with an `on_finish`.
    finished: Vec<Arc<Task>>,
}

struct ChildMove {
    parent: Seq,
    from: Option<State>,
    to: Option<State>,
    started: Option<Time>,
}

/// Parts a request's own refusal from a failure of the store, which ends the whole commit.
pub fn unless_fatal<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(fatal @ Refusal::DatabaseUnavailable(_)) => Err(fatal),
        outcome => Ok(outcome),
    }
}

impl Commit {
    pub fn new(engine: Engine, db: Db, board: BoardEdit, mut local: Local, clock: Time) -> Commit {
        let mut head = board.ledger.head();
        let now =
            if head.time.since(clock) < SETBACK { clock.max(Time(head.time.0 + 1)) } else { clock };
        // Some node commits at every heartbeat, so a longer silence was an outage.
        if now.since(head.time) > engine.settings.lease / 3 {
            head.resumed = now;
        }
        head.time = now;
        local.back_since.get_or_insert(now);
        let expected = local.last_opened;
        Commit {
            engine,
            db,
            board,
            now,
            local,
            head,
            open: HashMap::with_capacity_and_hasher(expected, Default::default()),
            names: HashMap::default(),
            new_tags: BTreeSet::new(),
            needed: HashSet::default(),
            newcomers: HashSet::default(),
            above_cancels: None,
            effort: 0,
            logs: Vec::new(),
            unsettled: Unsettled::default(),
            replies: Vec::new(),
        }
    }

    /// Since when this node has been able to tell what is going on.
    fn resumed(&self) -> Time {
        self.head.resumed.max(self.local.back_since.unwrap_or(self.now))
    }

    /// Gives a test of whether enough has been done since this call.
    pub fn stint(&self) -> impl Fn(&Commit) -> bool + use<> {
        let limit = self.effort + STINT;
        move |commit| commit.effort >= limit
    }

    /// Runs `reply` once this is committed. If it fails, `reply` is dropped.
    pub fn then(&mut self, reply: impl FnOnce(&Committed) + Send + 'static) {
        // The lock only makes it `Sync`, as a borrow of the commit across an await needs.
        let reply = parking_lot::Mutex::new(reply);
        self.replies.push(Box::new(move |committed| reply.into_inner()(committed)));
    }

    /// Opens those of these tasks that exist.
    pub async fn load(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<()> {
        let unknown = self.open_cached(seqs);
        if !unknown.is_empty() {
            for task in self.db.tasks(&unknown, Results::Without).await? {
                self.hold(Arc::new(task), None);
            }
        }
        Ok(())
    }

    /// Likewise, with their payloads.
    async fn load_with_payloads(&mut self, mut seqs: Vec<Seq>) -> Result<()> {
        self.open_cached(seqs.iter().copied());
        seqs.retain(|seq| self.open.get(seq).is_none_or(|open| open.payload.is_none()));
        if !seqs.is_empty() {
            for (task, payload) in self.db.with_payloads(&seqs, Results::Without).await? {
                match self.open.get_mut(&task.seq) {
                    Some(open) => open.payload = Some(payload),
                    None => self.hold(Arc::new(task), Some(payload)),
                }
            }
        }
        Ok(())
    }

    /// Opens what the cache has, and says which are left to read.
    fn open_cached(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Vec<Seq> {
        let mut unknown = Vec::new();
        for seq in seqs {
            if !self.open.contains_key(&seq) {
                match self.local.cache.take(seq) {
                    Some((task, payload)) => self.hold(task, payload),
                    None => unknown.push(seq),
                }
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        unknown
    }

    /// Opens those of the tasks with these ids that exist.
    pub async fn load_named(&mut self, mut ids: Vec<&str>) -> Result<()> {
        ids.retain(|id| {
            !self.names.contains_key(*id) && self.names.insert((*id).into(), None).is_none()
        });
        if ids.is_empty() {
            return Ok(());
        }
        for task in self.db.tasks_named(&ids, Results::Without).await? {
            self.names.insert(task.id().clone(), Some(task.seq));
            if !self.open.contains_key(&task.seq) {
                let payload = self.local.cache.take(task.seq).and_then(|(_, payload)| payload);
                self.hold(Arc::new(task), payload);
            }
        }
        Ok(())
    }

    fn hold(&mut self, task: Arc<Task>, payload: Option<Payload>) {
        let before = Some(task.stand());
        self.open.insert(task.seq, Open { task, before, payload, removed: false });
    }

    fn opened(&mut self, seq: Seq) -> &mut Open {
        self.open.get_mut(&seq).expect("a task is loaded before it is changed")
    }

    /// A task that has been loaded, if it exists.
    pub fn task(&self, seq: Seq) -> Option<&Task> {
        self.open.get(&seq).filter(|open| !open.removed).map(|open| &*open.task)
    }

    /// A task that has been loaded by id, if it exists.
    pub fn named(&self, id: &str) -> Option<&Task> {
        self.task((*self.names.get(id)?)?)
    }

    fn next_seq(&mut self) -> Seq {
        let seq = Seq::first_at(self.now).max(Seq(self.head.last_seq.0 + 1));
        self.head.last_seq = seq;
        self.head.lead = self.head.lead.max(seq.time().since(self.now));
        seq
    }

    /// Takes in a new task, as waiting.
    fn create(&mut self, task: Task, payload: Payload) {
        let (seq, definition) = (task.seq, &task.definition);
        self.new_tags
            .extend(definition.dependencies.iter().map(|other| (Tag::dependents_of(*other), seq)));
        if let Some(parent) = definition.parent {
            self.new_tags.insert((Tag::children_of(&definition.spec.parent_id), seq));
            self.unsettled.child_moves.push(ChildMove {
                parent,
                from: None,
                to: Some(State::Waiting),
                started: None,
            });
        }
        let open =
            Open { task: Arc::new(task), before: None, payload: Some(payload), removed: false };
        self.open.insert(seq, open);
    }

    /// Changes a loaded task. Every change comes through here, so that all that follows from it does.
    pub fn change<T>(&mut self, seq: Seq, edit: impl FnOnce(&mut Task) -> T) -> T {
        self.change_on_board(seq, false, edit)
    }

    fn change_on_board<T>(
        &mut self,
        seq: Seq,
        board_has_moved: bool,
        edit: impl FnOnce(&mut Task) -> T,
    ) -> T {
        let shared =
            &mut self.open.get_mut(&seq).expect("a task is loaded before it is changed").task;
        let task = Arc::make_mut(shared);
        let (from, started, uploader) = (task.stand(), task.started(), task.uploader());
        let outcome = edit(task);
        let to = task.stand();

        let board = &mut *self.board;
        if from.state() == State::Running && to.state() != State::Running {
            board.keep_slot(task.queue(), self.now);
        }
        board.shift(task, Some(if board_has_moved { to } else { from }), Some(to));
        if let Some(attempt) = uploader.filter(|_| task.uploader() != uploader) {
            board.ledger.garbage.put(attempt, ());
        }
        let (from, to) = (from.state(), to.state());
        if let Some(parent) =
            task.definition.parent.filter(|_| from != to || task.started() != started)
        {
            self.unsettled.child_moves.push(ChildMove {
                parent,
                from: Some(from),
                to: Some(to),
                started: task.started(),
            });
        }
        if to.is_final() && !from.is_final() {
            if task.has_dependents() {
                board
                    .ledger
                    .cascades
                    .put((seq, Follow::Dependents), Cascade::Notify { after: Seq::default() });
            }
            if let Some(schedule) =
                Schedule::fired_as(task.spec()).filter(|_| to == State::Succeeded)
                && let Some(firings) = board.ledger.firings.edit(&schedule.into())
            {
                firings.last_success = Some(self.now);
            }
            if task.definition.follow_up.is_some() {
                self.unsettled.finished.push(shared.clone());
            }
        }
        outcome
    }

    /// Removes a loaded, finished task.
    fn remove(&mut self, seq: Seq) {
        let open = self.opened(seq);
        open.removed = true;
        let task = open.task.clone();
        self.effort += task.stored_bytes() / BYTES_PER_EFFORT;
        if let Some(attempt) = task.uploader() {
            self.board.ledger.garbage.put(attempt, ());
        }
        if let Some(parent) = task.definition.parent.filter(|_| task.state().is_unsuccessful()) {
            self.unsettled.child_moves.push(ChildMove {
                parent,
                from: Some(task.state()),
                to: None,
                started: None,
            });
        }
    }
}
