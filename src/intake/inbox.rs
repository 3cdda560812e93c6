//! The inbox table. Rows are found without the writer, and then read, submitted and deleted in one
//! commit. Those whose queue is full are parked, and the rest pass them.

use std::{mem, time::Duration};

use foldhash::HashSet;
use tokio::time::Instant;

use super::{BATCH_BYTES, BATCH_ITEMS, Fault, Source, Tally, item, parked::Parked};
use crate::{
    engine::{Commit, Engine, Offer},
    model::{Draft, Refusal},
};

/// The pause between two looks at the table doubles from the first to the second while it is idle.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Going over old rows again takes at most about one part in this many of the time.
const REVIEW_SHARE: u32 = 20;

/// A row's id and size in bytes.
type Row = (i64, usize);

#[derive(Default)]
pub struct Inbox {
    pass: Pass,
    held: Held,
    pause: Duration,
    /// How many parked rows were last stored at once, which says how many to try next.
    pace: usize,
}

/// One trip through the table. A transaction may commit long after it took its ids, so the trip is
/// made again as often as is cheap.
#[derive(Default)]
struct Pass {
    after: i64,
    /// How far the last pass got, and how long this one's queries have taken to get there.
    old_ground: i64,
    cost: Duration,
    /// When to start over. Set once the old ground is covered.
    until: Option<Instant>,
}

/// The rows that have been read and are still in the table. A failed commit forgets them.
#[derive(Default)]
struct Held {
    parked: Parked,
    /// These name a task that does not exist. Its row may be one that their pass had already gone
    /// by when it was committed, so they are refused only if the next pass agrees.
    doubted: HashSet<i64>,
}

impl Source for Inbox {
    async fn step(&mut self, engine: &Engine) -> Result<Tally, Fault> {
        let step = self.read(engine).await;
        if step.is_err() {
            *self = Inbox::default();
        }
        Ok(step?)
    }
}

impl Inbox {
    async fn read(&mut self, engine: &Engine) -> Result<Tally, Refusal> {
        let open = engine.wait_for_room(&self.held.parked.lanes(), self.pause).await?;
        let parked =
            open.iter().flat_map(|lane| self.held.parked.rows_in(lane).take(self.pace + 1));
        let mut rows = one_batch(parked.collect());
        let unparked = rows.len();
        let (new, has_more) = self.look(engine).await?;
        rows.extend(new);

        let mut tally = Tally::default();
        if !rows.is_empty() {
            let held = mem::take(&mut self.held);
            (self.held, tally) = engine.write(|commit| Box::pin(held.store(commit, rows))).await?;
        }
        if unparked > 0 {
            self.pace = (tally.submitted * 2).min(BATCH_ITEMS);
        }
        self.pause = match has_more || tally.submitted + tally.set_aside > 0 {
            true => Duration::ZERO,
            false => (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        Ok(tally)
    }

    /// The pass's next rows that are not parked, and whether it may have more.
    async fn look(&mut self, engine: &Engine) -> Result<(Vec<Row>, bool), Refusal> {
        let (pass, asked) = (&mut self.pass, Instant::now());
        if pass.until.is_some_and(|until| until <= asked) {
            *pass = Pass { old_ground: pass.after, ..Pass::default() };
        }
        let page = engine.inbox_sizes(pass.after, BATCH_ITEMS).await?;
        pass.cost += asked.elapsed();
        if page.is_empty() && pass.after == 0 {
            self.held = Held::default();
        }

        let new: Vec<_> = page.iter().copied().filter(|row| !self.held.parked.has(row.0)).collect();
        let (count, new) = (new.len(), one_batch(new));
        let last = if new.len() < count { new.last() } else { page.last() };
        pass.after = last.map_or(pass.after, |(id, _)| *id);
        let has_more = new.len() < count || page.len() == BATCH_ITEMS;
        if !has_more || pass.after >= pass.old_ground {
            pass.until.get_or_insert(Instant::now() + pass.cost * REVIEW_SHARE);
        }
        Ok((new, has_more))
    }
}

/// The first rows, as many as one commit should take.
fn one_batch(mut rows: Vec<Row>) -> Vec<Row> {
    let mut bytes = 0;
    let fitting = rows.iter().take(BATCH_ITEMS).take_while(|(_, size)| {
        let has_room = bytes < BATCH_BYTES;
        bytes += size;
        has_room
    });
    rows.truncate(fitting.count());
    rows
}

impl Held {
    /// Deals with those of these rows that no other node has.
    async fn store(
        mut self,
        commit: &mut Commit,
        rows: Vec<Row>,
    ) -> Result<(Held, Tally), Refusal> {
        let ids: Vec<i64> = rows.into_iter().map(|(id, _)| id).collect();
        ids.iter().for_each(|id| self.parked.remove(*id));
        let doubted: HashSet<i64> = ids.iter().filter_map(|id| self.doubted.take(id)).collect();
        let rows = commit.db.inbox_rows(&ids, item::BYTES).await?;
        let drafts: Vec<_> = rows.iter().map(|(_, it)| item::draft(it.as_deref(), None)).collect();
        commit.look_up(drafts.iter().flatten()).await?;

        let (mut stored, mut set_aside) = (Vec::new(), 0);
        for ((id, item), draft) in rows.into_iter().zip(drafts) {
            let chosen_id = draft.iter().find(|it| !it.fresh_id).map(|it| it.spec.id.clone());
            match self.offer(commit, id, draft).await? {
                Offer::Stored => stored.push(id),
                Offer::NoRoom(lane) => {
                    self.parked.add(lane, id, item.map_or(0, |it| it.len()), chosen_id);
                }
                Offer::Refused(Refusal::TaskNotFound(_)) if !doubted.contains(&id) => {
                    self.doubted.insert(id);
                }
                Offer::Refused(refusal) => {
                    commit.db.set_inbox_error(id, &item::reason(&refusal)).await?;
                    set_aside += 1;
                }
            }
        }
        commit.db.delete_inbox_rows(&stored).await?;
        Ok((self, Tally { submitted: stored.len(), set_aside }))
    }

    async fn offer(
        &self,
        commit: &mut Commit,
        row: i64,
        draft: Result<Draft, Refusal>,
    ) -> Result<Offer, Refusal> {
        match draft.iter().find_map(|draft| self.parked.lane_of_relative(row, &draft.spec)) {
            Some(lane) => Ok(Offer::NoRoom(lane)),
            None => commit.offer(draft, &|lane| self.parked.is_behind(row, lane)).await,
        }
    }
}
