//! The inbox table. Rows are locked, their tasks committed with a receipt that names them, and then they
//! are deleted. A row that a receipt names is only ever deleted. Rows whose queue is full are parked,
//! and the rest pass them.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use foldhash::HashSet;
use tokio::time::Instant;

use super::{
    BATCH_BYTES, BATCH_ITEMS, Counts, Fault, INBOX, Source, item,
    parked::Parked,
    submit::{Outcome, try_submit},
};
use crate::{
    engine::{Engine, queues},
    model::{
        Core, Draft, IdOrigin, Kinds, Missing, Refusal,
        decide::{Origin, submit},
    },
    store::InboxLock,
};

/// The pause between two looks at the table doubles from the first to the second while it is idle.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The next pass begins after this many times as long as rereading the old rows took.
const REVIEW_SHARE: u32 = 20;

/// A row's id and size in bytes.
type Row = (i64, usize);

pub struct Inbox {
    engine: Engine,
    kinds: Arc<Kinds>,
    /// The rows that the receipt names. Unset until that has been read.
    receipt: Option<BTreeSet<i64>>,
    /// Those of them that may still be in the table.
    undeleted: BTreeSet<i64>,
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
    reached_before: i64,
    cost: Duration,
    /// When to start over. Set once it has got as far as the last pass.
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
    async fn step(&mut self) -> Result<Counts, Fault> {
        let step = self.read().await;
        if step.is_err() {
            *self = Inbox::new(self.engine.clone(), self.kinds.clone());
        }
        step
    }
}

impl Inbox {
    pub fn new(engine: Engine, kinds: Arc<Kinds>) -> Inbox {
        let (receipt, undeleted, pass, held, pause, pace) = Default::default();
        Inbox { engine, kinds, receipt, undeleted, pass, held, pause, pace }
    }

    async fn read(&mut self) -> Result<Counts, Fault> {
        self.delete_taken().await?;
        let open =
            queues::wait_for_room(&self.engine, self.held.parked.needs(), self.pause).await?;
        let parked =
            open.iter().flat_map(|need| self.held.parked.rows_in(need).take(self.pace + 1));
        let mut rows = one_batch(parked.collect());
        let unparked = rows.len();
        let (new, has_more) = self.look().await?;
        rows.extend(new);

        // The receipt is cleared once its rows are deleted, since an emptied table may reuse their
        // ids.
        let is_needed = !rows.is_empty() || self.receipt.as_ref() != Some(&self.undeleted);
        let counts = if is_needed { self.take(rows).await? } else { Counts::default() };
        if unparked > 0 {
            self.pace = (counts.submitted * 2).min(BATCH_ITEMS);
        }
        self.pause = match has_more || counts.submitted + counts.set_aside > 0 {
            true => Duration::ZERO,
            false => (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        Ok(counts)
    }

    /// Deletes the rows whose tasks were stored before a crash or a fault.
    async fn delete_taken(&mut self) -> Result<(), Fault> {
        if self.receipt.is_none() {
            let receipt =
                self.engine.inspect(|core| core.metadata.receipts.get(INBOX).cloned()).await?;
            self.undeleted =
                receipt.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
            self.receipt = Some(self.undeleted.clone());
        }
        if !self.undeleted.is_empty() {
            let (store, ids) =
                (&self.engine.node.store, Vec::from_iter(self.undeleted.iter().copied()));
            let (lock, rows) = InboxLock::take(store, &ids, 0).await?;
            lock.finish(&Vec::from_iter(rows.into_iter().map(|(id, _)| id)), Vec::new()).await?;
            self.undeleted = store.reader().inbox_ids(&ids).await?.into_iter().collect();
        }
        Ok(())
    }

    /// Deals with those of these rows that nobody else has locked.
    async fn take(&mut self, rows: Vec<Row>) -> Result<Counts, Fault> {
        let ids: Vec<i64> = rows.into_iter().map(|(id, _)| id).collect();
        ids.iter().for_each(|id| self.held.parked.remove(*id));
        let doubted = ids.iter().filter_map(|id| self.held.doubted.take(id)).collect();
        let (lock, rows) = match ids.is_empty() {
            true => (None, Vec::new()),
            false => InboxLock::take(&self.engine.node.store, &ids, item::BYTES)
                .await
                .map(|it| (Some(it.0), it.1))?,
        };
        let draft = |(id, item): (i64, Option<Vec<u8>>)| {
            ((id, item.as_ref().map_or(0, Vec::len)), item::draft(item.as_deref(), None))
        };
        let mut taking = Taking {
            rows: rows.into_iter().map(draft).collect(),
            held: mem::take(&mut self.held),
            doubted,
            receipt: self.undeleted.clone(),
            refused: Vec::new(),
        };
        if let Some(member) = self.engine.members.wanting_inbox() {
            self.kinds = member.kinds.get();
        }
        let by = Origin { kinds: self.kinds.clone(), ..Origin::default() };
        let decision = move |core: &mut Core| {
            let outcome = taking.store(core, &by);
            let receipt = serde_json::to_string(&taking.receipt).expect("it holds only numbers");
            if core.metadata.receipts.get(INBOX) != Some(&receipt) {
                core.metadata.receipts.put(INBOX.into(), receipt);
            }
            Ok(outcome.map(|()| mem::take(&mut taking))?)
        };
        let Taking { held, receipt, refused, .. } = self.engine.decide(decision).await?;
        let stored: Vec<i64> = receipt.difference(&self.undeleted).copied().collect();
        let counts = Counts { submitted: stored.len(), set_aside: refused.len() };
        (self.held, self.receipt) = (held, Some(receipt));
        if let Some(lock) = lock {
            lock.finish(&stored, refused).await?;
        }
        Ok(counts)
    }

    /// The pass's next rows that are not parked, and whether it may have more.
    async fn look(&mut self) -> Result<(Vec<Row>, bool), Fault> {
        let (pass, asked) = (&mut self.pass, Instant::now());
        if pass.until.is_some_and(|until| until <= asked) {
            *pass = Pass { reached_before: pass.after, ..Pass::default() };
        }
        let page = self.engine.node.store.reader().inbox_sizes(pass.after, BATCH_ITEMS).await?;
        pass.cost += asked.elapsed();
        if page.is_empty() && pass.after == 0 {
            self.held = Held::default();
        }

        let new: Vec<_> = page
            .iter()
            .copied()
            .filter(|(id, _)| !self.held.parked.has(*id) && !self.undeleted.contains(id))
            .collect();
        let (count, new) = (new.len(), one_batch(new));
        let last = if new.len() < count { new.last() } else { page.last() };
        pass.after = last.map_or(pass.after, |(id, _)| *id);
        let has_more = new.len() < count || page.len() == BATCH_ITEMS;
        if !has_more || pass.after >= pass.reached_before {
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

/// Locked rows on their way to being tasks.
#[derive(Default)]
struct Taking {
    rows: VecDeque<(Row, Result<Draft, Refusal>)>,
    held: Held,
    /// Those that an earlier pass doubted.
    doubted: HashSet<i64>,
    receipt: BTreeSet<i64>,
    refused: Vec<(i64, String)>,
}

impl Taking {
    fn store(&mut self, core: &mut Core, by: &Origin) -> Result<(), Missing> {
        submit::prepare(core, self.rows.iter().flat_map(|(_, draft)| draft), by)?;
        while let Some(&((id, bytes), ref draft)) = self.rows.front() {
            let parked = &mut self.held.parked;
            let outcome = match draft.iter().find_map(|it| parked.need_of_relative(id, &it.spec)) {
                Some(need) => Outcome::NoRoom(need),
                None => try_submit(core, draft, by, &|need| parked.is_behind(id, need))?,
            };
            match outcome {
                Outcome::Stored => _ = self.receipt.insert(id),
                Outcome::NoRoom(need) => {
                    let chosen = draft.iter().find(|it| it.id_origin == IdOrigin::Chosen);
                    parked.add(need, id, bytes, chosen.map(|it| it.spec.id.clone()));
                }
                Outcome::Refused(Refusal::TaskNotFound(_)) if !self.doubted.contains(&id) => {
                    self.held.doubted.insert(id);
                }
                Outcome::Refused(refusal) => self.refused.push((id, item::reason(&refusal))),
            }
            self.rows.pop_front();
        }
        Ok(())
    }
}
