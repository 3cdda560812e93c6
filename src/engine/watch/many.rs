//! Follows every task that matches a filter.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
    vec::IntoIter,
};

use async_stream::try_stream;
use foldhash::HashMap;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    engine::{Engine, Result, View, read, scan::Scan},
    model::{Change, Filter, Name, Refusal, Scope, Seq, State, Tag, Task, Time},
    store::{Detail, Order},
};

/// A reader with this much unread has fallen behind. Readers share the tasks that they hold.
const UNREAD_BYTES: usize = 48 << 20;
/// While all readers together have this many tasks unread, any with more than [`FEW`] has fallen
/// behind.
const UNREAD_BY_ALL: usize = 250_000;
const FEW: usize = 28;
/// The least time between two updates, in which a task's revisions merge.
const INTERVAL: Duration = Duration::from_millis(20);
const PAGE: usize = 500;

pub struct Update {
    pub tasks: Vec<View>,
    /// Unset until the opening set has been sent.
    pub resume_time: Option<Time>,
}

/// One thing that all of a feed's tasks have, so that a change is offered only to feeds that may want it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Topic {
    All,
    Queue(Name),
    Kind(Name),
    Tag(Tag),
    Task(Seq),
}

impl Topic {
    fn of(filter: &Filter) -> Option<Topic> {
        (filter.only.map(Topic::Task))
            .or_else(|| filter.tags().next().map(Topic::Tag))
            .or_else(|| filter.queue.as_deref().map(|queue| Topic::Queue(queue.into())))
            .or_else(|| filter.kind.as_deref().map(|kind| Topic::Kind(kind.into())))
    }

    fn all_of(task: &Task) -> impl Iterator<Item = Topic> {
        let own = [
            Topic::All,
            Topic::Queue(task.queue().clone()),
            Topic::Kind(task.spec().kind.clone()),
            Topic::Task(task.seq),
        ];
        own.into_iter().chain(Tag::for_filters(&task.definition).map(Topic::Tag))
    }
}

struct Feed {
    filter: Filter,
    scope: Scope,
    unread: Mutex<Unread>,
    unread_by_all: Arc<AtomicUsize>,
    notifier: Notify,
}

#[derive(Default)]
struct Unread {
    /// The latest of each task. A final state is kept apart under its revision, so that a Retry
    /// cannot hide it.
    tasks: HashMap<(Seq, Option<u64>), Arc<Task>>,
    bytes: usize,
    has_fallen_behind: bool,
}

impl Feed {
    fn wants(&self, task: &Task) -> bool {
        self.filter.matches(task) && self.scope.sees(task)
    }

    /// Adds a change for the reader. Returns false if it has fallen behind.
    fn push(&self, task: Arc<Task>, is_an_end: bool) -> bool {
        let mut unread = self.unread.lock();
        let is_crowded =
            unread.tasks.len() > FEW && self.unread_by_all.load(Relaxed) > UNREAD_BY_ALL;
        if unread.has_fallen_behind || unread.bytes > UNREAD_BYTES || is_crowded {
            drop(unread);
            self.abandon();
            return false;
        }
        let weight = task.weight();
        let end = is_an_end.then(|| task.revision());
        if is_an_end && let Some(earlier) = unread.tasks.remove(&(task.seq, None)) {
            unread.bytes = unread.bytes.saturating_sub(earlier.weight());
            self.unread_by_all.fetch_sub(1, Relaxed);
        }
        if unread.tasks.insert((task.seq, end), task).is_none() {
            unread.bytes += weight;
            self.unread_by_all.fetch_add(1, Relaxed);
            self.notifier.notify_one();
        }
        true
    }

    fn abandon(&self) {
        self.replace(Unread { has_fallen_behind: true, ..Unread::default() });
        self.notifier.notify_one();
    }

    fn replace(&self, new: Unread) -> Unread {
        let old = std::mem::replace(&mut *self.unread.lock(), new);
        self.unread_by_all.fetch_sub(old.tasks.len(), Relaxed);
        old
    }

    fn take(&self) -> Result<Vec<Arc<Task>>> {
        let unread = self.replace(Unread::default());
        let mut tasks: Vec<_> = unread.tasks.into_values().collect();
        tasks.sort_unstable_by_key(|task| (task.seq, task.revision()));
        if unread.has_fallen_behind { Err(Refusal::FellBehind) } else { Ok(tasks) }
    }
}

#[derive(Default)]
pub struct Feeds {
    by_topic: HashMap<Topic, Vec<Arc<Feed>>>,
    unread: Arc<AtomicUsize>,
}

impl Feeds {
    /// Forgets the feeds that fall behind, so that readers who have stopped cost commits nothing.
    pub(super) fn publish(&mut self, changes: &[Change]) {
        if self.by_topic.is_empty() {
            return;
        }
        for change in changes {
            let (task, is_an_end) = (&change.task, change.is_an_end());
            if !change.revised || (change.removed && !is_an_end) {
                continue;
            }
            let mut light = None;
            let lighten = || match task.result_bytes() > 1024 {
                true => Arc::new(Task::clone(task).into_brief()),
                false => task.clone(),
            };
            for topic in Topic::all_of(task) {
                let Some(feeds) = self.by_topic.get_mut(&topic) else { continue };
                feeds.retain(|feed| {
                    !feed.wants(task)
                        || feed.push(light.get_or_insert_with(lighten).clone(), is_an_end)
                });
            }
        }
    }

    pub(super) fn count(&self) -> usize {
        self.by_topic.values().map(Vec::len).sum()
    }
}

struct Subscription {
    engine: Engine,
    topic: Topic,
    feed: Arc<Feed>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let feeds = &mut self.engine.hub.feeds.lock().by_topic;
        self.feed.abandon();
        let same_topic = feeds.entry(self.topic.clone()).or_default();
        same_topic.retain(|feed| !Arc::ptr_eq(feed, &self.feed));
        if same_topic.is_empty() {
            feeds.remove(&self.topic);
        }
    }
}

/// Sends the unfinished tasks that match and those finished since `since`, and then each change.
pub async fn watch_many(
    engine: &Engine,
    (filter, scope): (Filter, Scope),
    since: Option<Time>,
    keepalive: Duration,
) -> Result<impl Stream<Item = Result<Update>> + use<>> {
    let topic =
        scope.grant.as_deref().and_then(Topic::of).or(Topic::of(&filter)).unwrap_or(Topic::All);
    let mut feeds = engine.hub.feeds.lock();
    let (unread, unread_by_all) = (Mutex::default(), feeds.unread.clone());
    let feed = Arc::new(Feed { filter, scope, unread, unread_by_all, notifier: Notify::new() });
    feeds.by_topic.entry(topic.clone()).or_default().push(feed.clone());
    drop(feeds);
    let subscription = Subscription { engine: engine.clone(), topic, feed };
    Ok(try_stream! {
        let subscription = subscription;
        let Subscription { engine, feed, .. } = &subscription;
        let mut opening = std::pin::pin!(opening_set(engine, feed, since));
        while let Some(seqs) = opening.next().await {
            let mut stored = read::tasks(engine, &seqs?, Detail::Brief).await?;
            let is_recent = |task: &Task| task.at_rest_since().is_none_or(|rest| since.is_some_and(|since| rest >= since));
            stored.retain(|task| feed.wants(task) && is_recent(task));
            // Changes are sent meanwhile, or a long opening would leave the reader behind.
            let mut tasks = stored.into_iter().chain(feed.take()?).collect::<Vec<_>>().into_iter();
            while tasks.len() > 0 {
                yield update(engine, &mut tasks, None).await?;
            }
        }
        loop {
            // Read first: all that was committed up to then is already in the feed.
            let resume_time = Some(*engine.hub.time.borrow());
            let mut tasks = feed.take()?.into_iter();
            while tasks.len() > PAGE {
                yield update(engine, &mut tasks, None).await?;
            }
            yield update(engine, &mut tasks, resume_time).await?;
            let keepalive = Instant::now() + keepalive;
            sleep(INTERVAL).await;
            let news = async {
                while feed.unread.lock().is_empty() {
                    feed.notifier.notified().await;
                }
            };
            engine.during(timeout_at(keepalive, news)).await?.ok();
        }
    })
}

/// Takes out the next page. A reader may stop after any, so none is kept once it is sent.
async fn update(
    engine: &Engine,
    tasks: &mut IntoIter<Arc<Task>>,
    resume_time: Option<Time>,
) -> Result<Update> {
    Ok(Update { tasks: read::views(engine, tasks.take(PAGE).collect()).await?, resume_time })
}

/// Pages of candidates for the tasks that a stream opens with. The caller filters them.
fn opening_set(
    engine: &Engine,
    feed: &Feed,
    since: Option<Time>,
) -> impl Stream<Item = Result<Vec<Seq>>> {
    try_stream! {
        // Far back, reading all of a narrow filter's tasks costs less than reading all that finished.
        let is_narrow = feed.scope.grant.is_some() || feed.filter.tags().next().is_some();
        let is_searched_whole = is_narrow && since.is_some_and(|since| engine.now().wall.since(since).as_secs() > 60);
        let states = State::ALL.into_iter().filter(|state| is_searched_whole || !state.is_final()).collect();
        let filter = Filter { states, ..feed.filter.clone() };
        let mut scan = Scan::new(engine, &filter, &feed.scope, Order::NewestFirst).await?;
        while let Some(seqs) = scan.next(PAGE).await? {
            yield seqs;
        }
        if let Some(since) = since.filter(|_| !is_searched_whole) {
            let (filter, scope) = (feed.filter.clone(), feed.scope.clone());
            let is_wanted = move |queue: &str, kind: &str, state: State| {
                state.is_final() && scope.has_queue(queue) && filter.matches_index_key(queue, kind, state)
            };
            let first = (since.0, Seq::default());
            let mut cursors: Vec<_> = engine
                .inspect(move |core| core.metadata.index_keys(is_wanted).map(|(_, key)| (key, first)).collect())
                .await?;
            while !cursors.is_empty() {
                let some = cursors.split_off(cursors.len().saturating_sub(PAGE / 10));
                let limit = PAGE / some.len();
                let pages = engine.node.store.reader().by_time(&some, limit).await.map_err(Refusal::from)?;
                cursors.extend(some.iter().zip(&pages).filter_map(|((key, _), page)| Some((*key, *page.get(limit - 1)?))));
                yield pages.into_iter().flatten().map(|(_, seq)| seq).collect();
            }
        }
    }
}

impl Unread {
    fn is_empty(&self) -> bool {
        self.tasks.is_empty() && !self.has_fallen_behind
    }
}
