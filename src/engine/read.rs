//! Gets, lists and searches tasks.

use std::{ops::Range, sync::Arc, time::Duration};

use super::{Engine, Result};
use crate::{
    model::{Filter, Payload, Refusal, Scope, Seq, Shelf, State, Tag, Task, Time, WaitReason},
    store::{Order, Results, Search, Store},
};

/// Fewer tasks than this are quicker to read than to find among a tag's.
const FEW: u64 = 2_000;

/// A task as a caller sees it.
#[derive(Clone)]
pub struct View {
    pub task: Arc<Task>,
    pub wait_reason: Option<WaitReason>,
    /// Present only when asked for.
    pub payload: Option<Payload>,
}

impl View {
    /// A task that was retried meanwhile is shown as it was, but its result is gone.
    fn take_result(&mut self, stored: Task) {
        if self.task.lacks_result() && stored.state() == State::Succeeded {
            self.task = Arc::new(stored);
        }
    }
}

/// Goes once through the tasks that may match a filter, among those that exist when it is made.
pub struct Scan {
    store: Store,
    /// Unset when one task alone can match.
    search: Option<Search>,
    range: Range<Seq>,
    order: Order,
}

impl Scan {
    pub async fn next(&mut self, limit: usize) -> Result<Option<Vec<Seq>>> {
        let seqs = match &self.search {
            _ if self.range.is_empty() => return Ok(None),
            Some(search) => {
                self.store.reader().find(search, self.range.clone(), self.order, limit).await?
            }
            None => vec![self.range.start],
        };
        match (seqs.get(limit - 1), self.order) {
            (None, _) => self.range.end = self.range.start,
            (Some(last), Order::OldestFirst) => self.range.start = Seq(last.0 + 1),
            (Some(last), Order::NewestFirst) => self.range.end = *last,
        }
        Ok(Some(seqs))
    }
}

impl Engine {
    pub async fn find(&self, id: &str, scope: &Scope, results: Results) -> Result<Arc<Task>> {
        self.available().await?;
        let task = self.store.reader().tasks_named(&[id], results).await?.pop();
        task.filter(|task| scope.sees(task))
            .map(Arc::new)
            .ok_or_else(|| Refusal::TaskNotFound(id.to_owned()))
    }

    /// A task with its payload and result, after waiting up to `wait` for it to be final.
    pub async fn get(&self, id: &str, scope: &Scope, wait: Duration) -> Result<View> {
        let task = match wait.is_zero() {
            true => self.find(id, scope, Results::Without).await?,
            false => self.wait_for(id, scope, wait).await?,
        };
        let mut views = [self.fresh_view(task).await];
        self.fill(&mut views).await?;
        let [view] = views;
        Ok(view)
    }

    /// Up to `size` matches that are older than `before`, newest first, and whether there are more.
    pub async fn list(
        &self,
        filter: Filter,
        scope: &Scope,
        before: Seq,
        size: usize,
    ) -> Result<(Vec<View>, bool)> {
        let filter = self.pin_parent(filter).await?;
        let mut scan = self.scan(&filter, scope, Order::NewestFirst).await?;
        scan.range.end = scan.range.end.min(before);
        let (mut tasks, mut limit) = (Vec::new(), size + 1);
        while tasks.len() <= size
            && let Some(seqs) = scan.next(limit).await?
        {
            let found = self.store.reader().tasks(&seqs, Results::Without).await?;
            tasks.extend(
                found
                    .into_iter()
                    .filter(|task| filter.matches(task) && scope.sees(task))
                    .map(Arc::new),
            );
            limit = (limit * 2).min(1_000);
        }
        tasks.sort_unstable_by_key(|task| std::cmp::Reverse(task.seq));
        let has_more = tasks.len() > size;
        tasks.truncate(size);
        Ok((self.views(tasks).await, has_more))
    }

    /// Leaves out the children of an earlier task that had the id of the filter's parent. They are
    /// older than that parent, and its own children are not.
    pub async fn pin_parent(&self, mut filter: Filter) -> Result<Filter> {
        let Some(id) = filter.parent_id.as_deref() else { return Ok(filter) };
        self.available().await?;
        let parent = self.store.reader().tasks_named(&[id], Results::Without).await?.pop();
        let just_before = parent.map(|parent| Time(parent.definition.created.0 - 1));
        filter.created_after = filter.created_after.max(just_before);
        Ok(filter)
    }

    /// Chooses where to look for a filter's tasks. What is found must still be checked against it.
    pub(super) async fn scan(&self, filter: &Filter, scope: &Scope, order: Order) -> Result<Scan> {
        let filters: Vec<&Filter> = std::iter::once(filter).chain(scope.grant.as_deref()).collect();
        let board = self.fresh_board().await?;
        let (mut shelves, mut count, mut is_everything) = (Vec::new(), 0, true);
        for ((queue, kind), counts) in board.ledger.tallies.iter() {
            for state in State::ALL {
                // An empty shelf too, since a task may move there during the scan.
                if scope.has_queue(queue)
                    && filters.iter().all(|filter| filter.matches_shelf(queue, kind, state))
                {
                    shelves.push(Shelf::new(queue, kind, state));
                    count += counts.get(state);
                } else {
                    is_everything = false;
                }
            }
        }
        let head = board.ledger.head();
        drop(board);

        let mut range = Seq::default()..Seq(head.last_seq.0 + 1);
        for filter in &filters {
            let starts = filter.created_after.map(|after| Seq::first_at(Time(after.0 + 1)));
            let starts = starts.into_iter().chain(filter.only);
            let ends = filter.created_before.map(|before| Seq::first_at(before + head.lead));
            let ends = ends.into_iter().chain(filter.only.map(|only| Seq(only.0 + 1)));
            range = starts.fold(range.start, Seq::max)..ends.fold(range.end, Seq::min);
        }
        let tags: Vec<Tag> = filters.iter().flat_map(|filter| filter.tags()).collect();
        let search = if filters.iter().any(|filter| filter.only.is_some()) {
            None
        } else if !tags.is_empty() && !shelves.is_empty() && (is_everything || count > FEW) {
            Some(Search::Tagged(
                self.rarest_first(tags).await?,
                (!is_everything).then_some(shelves),
            ))
        } else if is_everything {
            Some(Search::Everywhere)
        } else {
            Some(Search::Shelves(shelves))
        };
        Ok(Scan { store: self.store.clone(), search, range, order })
    }

    /// The shelves that have tasks, and whose queue, kind and state are wanted.
    pub(super) async fn shelves(
        &self,
        is_wanted: impl Fn(&str, &str, State) -> bool,
    ) -> Result<Vec<Shelf>> {
        Ok(self.board().await?.shelves(is_wanted).map(|(_, shelf)| shelf).collect())
    }

    async fn rarest_first(&self, tags: Vec<Tag>) -> Result<Vec<Tag>> {
        if tags.len() == 1 {
            return Ok(tags);
        }
        let mut ranked = Vec::new();
        for tag in tags {
            ranked.push((self.store.reader().commonness(tag).await?, tag));
        }
        ranked.sort_unstable();
        Ok(ranked.into_iter().map(|(_, tag)| tag).collect())
    }

    /// Adds the wait reasons. While the database is away, a queued task has none.
    pub(super) async fn views(&self, tasks: Vec<Arc<Task>>) -> Vec<View> {
        let needs_board = tasks.iter().any(|task| task.state() == State::Queued)
            && self.health.borrow().is_loaded;
        let board = if needs_board { self.board().await.ok() } else { None };
        let now = self.now();
        let reason = |task: &Task| {
            board.as_ref().map_or(task.wait_reason(), |board| board.wait_reason(task, now))
        };
        tasks
            .into_iter()
            .map(|task| View { wait_reason: reason(&task), task, payload: None })
            .collect()
    }

    pub(super) async fn view(&self, task: Arc<Task>) -> View {
        self.views(vec![task]).await.remove(0)
    }

    pub(super) async fn fresh_view(&self, task: Arc<Task>) -> View {
        if task.state() == State::Queued {
            drop(self.fresh_board().await);
        }
        self.view(task).await
    }

    /// Adds the result of a task that succeeded, if that was not read with it.
    pub(super) async fn with_result(&self, mut view: View) -> Result<View> {
        if view.task.lacks_result() {
            let stored = self.store.reader().tasks(&[view.task.seq], Results::With).await?;
            stored.into_iter().for_each(|stored| view.take_result(stored));
        }
        Ok(view)
    }

    /// Adds payloads and results. It takes one query, so that no call waits for a connection with
    /// some of them in hand.
    pub async fn fill(&self, views: &mut [View]) -> Result<()> {
        let seqs: Vec<Seq> = views.iter().map(|view| view.task.seq).collect();
        let stored = self.store.reader().with_payloads(&seqs, Results::With).await?;
        let mut stored: foldhash::HashMap<_, _> =
            stored.into_iter().map(|whole| (whole.0.seq, whole)).collect();
        for view in views {
            if let Some((task, payload)) = stored.remove(&view.task.seq) {
                view.payload = Some(payload);
                view.take_result(task);
            }
        }
        Ok(())
    }

    /// Whether a task is a dependency or child of one that a worker with this token is running.
    pub async fn is_input_for(&self, token: &str, task: &Task) -> Result<bool> {
        let running = self.running_for(token).await?;
        if task.definition.parent.is_some_and(|parent| running.contains(&parent)) {
            return Ok(true);
        }
        Ok(self.store.reader().any_tagged(Tag::dependents_of(task.seq), &running).await?)
    }

    /// The tasks that workers with this token are running.
    pub async fn running_for(&self, token: &str) -> Result<Vec<Seq>> {
        let board = self.fresh_board().await?;
        let workers = board.ledger.workers.iter().filter(|(_, worker)| &*worker.token == token);
        Ok(workers.flat_map(|(id, _)| board.attempts_of(*id)).collect())
    }
}
