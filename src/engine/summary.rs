//! Counts the tasks that match a filter, in groups.
//!
//! Counts by queue, kind and state are in memory. Any other takes a scan, a page at a time on the
//! readers' connections, so it holds up no commit.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashMap;

use super::{Engine, Result, read, scan::Scan};
use crate::{
    limits,
    model::{
        Core, Counts, Failure, Filter, IndexKey, Name, Scope, Seq, State, Task,
        failure_group::DECISIVE_CHARS,
    },
    store::{Detail, Order, rows::Charset},
};

const PAGE: usize = 4_096;
/// The most groups that are told apart. Tasks of any later one count only toward the total.
const GROUPS: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum GroupBy {
    State,
    Queue,
    Kind,
    Key,
    Failure,
}

/// What a group's tasks have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Common {
    State(State),
    Queue(Name),
    Kind(Name),
    Key(Name),
    Failure(String),
}

pub struct Group {
    pub common: Common,
    pub count: u64,
    /// Its newest task, unless that has just been removed.
    pub example: Option<Arc<Task>>,
}

#[derive(Default)]
pub struct Summary {
    pub total: u64,
    pub group_count: u64,
    /// The largest first.
    pub groups: Vec<Group>,
}

/// A queue, kind and state, and how many tasks it has.
type Cell = (Name, Name, State, u64);

struct Question<'a> {
    filter: &'a Filter,
    scope: &'a Scope,
    by: Option<GroupBy>,
    cells: HashMap<IndexKey, Cell>,
}

#[derive(Default)]
struct Counter {
    total: u64,
    /// Each one's count and newest task.
    groups: HashMap<Common, (u64, Seq)>,
}

impl Counter {
    fn add(&mut self, common: Option<Common>, count: u64, seq: Seq) {
        self.total += count;
        let has_room = self.groups.len() < GROUPS;
        if let Some(common) = common.filter(|it| has_room || self.groups.contains_key(it)) {
            let group = self.groups.entry(common).or_default();
            *group = (group.0 + count, group.1.max(seq));
        }
    }
}

impl GroupBy {
    fn of(
        self,
        (queue, kind, state): (&Name, &Name, State),
        key: &Name,
        failure: Option<&Failure>,
    ) -> Common {
        match self {
            GroupBy::State => Common::State(state),
            GroupBy::Queue => Common::Queue(queue.clone()),
            GroupBy::Kind => Common::Kind(kind.clone()),
            GroupBy::Key => Common::Key(key.clone()),
            GroupBy::Failure => Common::Failure(failure.map(Failure::group).unwrap_or_default()),
        }
    }
}

/// Gives the total, and the `limit` largest groups.
pub async fn summarize(
    engine: &Engine,
    mut filter: Filter,
    scope: &Scope,
    by: Option<GroupBy>,
    limit: usize,
) -> Result<Summary> {
    if by == Some(GroupBy::Failure) {
        let is_asked = |state: &State| filter.states.is_empty() || filter.states.contains(state);
        filter.states = [State::Failed, State::Cancelled].into_iter().filter(is_asked).collect();
        if filter.states.is_empty() {
            return Ok(Summary::default());
        }
    }
    let cells = cells(engine, &filter, scope).await?;
    let (queue, kind, states) = (filter.queue.clone(), filter.kind.clone(), filter.states.clone());
    let is_counted = filter == Filter { queue, kind, states, ..Filter::default() };
    let Counter { total, groups } =
        match is_counted && !matches!(by, Some(GroupBy::Key | GroupBy::Failure)) {
            true => add_up(engine, by, &cells).await?,
            false => scan(engine, &Question { filter: &filter, scope, by, cells }).await?,
        };

    let (group_count, mut groups) = (groups.len() as u64, Vec::from_iter(groups));
    groups.sort_unstable_by(|(a, (m, _)), (b, (n, _))| (Reverse(m), a).cmp(&(Reverse(n), b)));
    groups.truncate(limit);
    let seqs: Vec<Seq> = groups.iter().map(|(_, (_, seq))| *seq).collect();
    let examples = read::tasks(engine, &seqs, Detail::Brief).await?;
    let examples: HashMap<_, _> = examples.into_iter().map(|task| (task.seq, task)).collect();
    let group =
        |(common, (count, seq))| Group { common, count, example: examples.get(&seq).cloned() };
    Ok(Summary { total, group_count, groups: groups.into_iter().map(group).collect() })
}

/// The queues, kinds and states in which tasks may match, with their counts.
async fn cells(engine: &Engine, filter: &Filter, scope: &Scope) -> Result<HashMap<IndexKey, Cell>> {
    let copy = |core: &Core| core.metadata.counts.iter().map(|(k, v)| (k.clone(), *v)).collect();
    let counts: Vec<((Name, Name), Counts)> = engine.inspect(copy).await?;
    let mut cells = HashMap::default();
    for ((queue, kind), counts) in counts.iter().filter(|((queue, _), _)| scope.has_queue(queue)) {
        for state in State::ALL.into_iter().filter(|it| filter.matches_index_key(queue, kind, *it))
        {
            let cell = (queue.clone(), kind.clone(), state, counts.get(state));
            cells.insert(IndexKey::new(queue, kind, state), cell);
        }
    }
    Ok(cells)
}

async fn add_up(
    engine: &Engine,
    by: Option<GroupBy>,
    cells: &HashMap<IndexKey, Cell>,
) -> Result<Counter> {
    let filled = cells.iter().filter(|(_, (.., count))| *count > 0);
    let keys: Vec<IndexKey> =
        filled.clone().map(|(key, _)| *key).filter(|_| by.is_some()).collect();
    let newest = engine.node.store.reader().newest(&keys).await?;
    let mut counter = Counter::default();
    for (key, (queue, kind, state, count)) in filled {
        let common = by.map(|by| by.of((queue, kind, *state), &Name::default(), None));
        counter.add(common, *count, newest.get(key).copied().unwrap_or_default());
    }
    Ok(counter)
}

async fn scan(engine: &Engine, question: &Question<'_>) -> Result<Counter> {
    let mut scan = Scan::new(engine, question.filter, question.scope, Order::NewestFirst).await?;
    let (mut counter, mut page) = (Counter::default(), scan.next(PAGE).await?);
    while let Some(seqs) = page {
        let found;
        (found, page) = futures::try_join!(matches(engine, question, &seqs), scan.next(PAGE))?;
        found.into_iter().for_each(|(common, seq)| counter.add(common, 1, seq));
    }
    Ok(counter)
}

/// Those of these tasks that match, each with its group.
async fn matches(
    engine: &Engine,
    &Question { filter, scope, by, ref cells }: &Question<'_>,
    seqs: &[Seq],
) -> Result<Vec<(Option<Common>, Seq)>> {
    let store = &engine.node.store;
    let is_in_columns = by != Some(GroupBy::Key)
        && !filter.names_a_definition()
        && store.charset() == Charset::UNICODE
        && filter.failure_contains.as_ref().is_none_or(|it| !it.contains(['\0', '\u{fffd}']));
    if !is_in_columns {
        let tasks = read::tasks(engine, seqs, Detail::Brief).await?;
        let found = tasks.iter().filter(|task| filter.matches(task) && scope.sees(task));
        let common = |by: GroupBy, it: &Task| {
            by.of((it.queue(), &it.spec().kind, it.state()), &it.spec().key, it.failure())
        };
        return Ok(found.map(|task| (by.map(|by| common(by, task)), task.seq)).collect());
    }
    let is_failure = |(_, _, state, _): &Cell| state.is_unsuccessful();
    let (db, no_key) = (store.reader(), Name::default());
    let outcomes = match filter.failure_contains {
        Some(_) => db.outcomes(seqs, limits::PAYLOAD_BYTES as i32).await?,
        None if cells.values().all(is_failure) => db.failures(seqs).await?,
        None => db.outcomes(seqs, DECISIVE_CHARS as i32).await?,
    };
    let found = outcomes.iter().filter_map(|it| {
        let ((queue, kind, state, _), failure) = (cells.get(&it.index_key)?, it.failure.as_ref());
        let common = || by.map(|by| by.of((queue, kind, *state), &no_key, failure));
        filter.matches_outcome(it.ended, failure).then(|| (common(), it.seq))
    });
    Ok(found.collect())
}
