//! What the leader reads: the unfinished tasks when it takes over, and then the rows that its
//! decisions lack, in a few queries for any number of them.

use foldhash::{HashMap, HashSet};
use futures::{TryStreamExt, future::try_join_all, try_join};
use sea_orm::{
    ColumnTrait, EntityTrait, ExprTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    StreamTrait,
};
use tokio::time::timeout;

use super::{
    connect::Store,
    db::{Db, Purpose, Result, StoreError, TIMEOUT},
    entities::{tag, task_status as status},
    rows,
    search::{Order, Search, of_tagged_task},
    tasks::{Detail, Stored},
};
use crate::model::{
    Core, IndexKey, Loaded, Name, PAGE, Relation, RelativesPage, RelativesWanted, Seq, State, Tag,
    Unfinished, Wants, lifecycle::Damage,
};

/// The most relatives that one query finds, for all the tasks that it asks about.
const RELATIVES_PER_QUERY: usize = 4_000;
/// How many tasks on each side a read-ahead takes.
const NEIGHBOURS: u64 = 500;

pub type Damaged = Vec<(Seq, Damage)>;

/// What a load found.
#[derive(Default)]
pub struct Found {
    pub loaded: Loaded,
    pub damaged: Damaged,
}

impl Found {
    fn add(&mut self, tasks: Vec<Stored>) {
        for Stored { task, payload, damage } in tasks {
            self.damaged.extend(damage.filter(|_| !task.is_final()).map(|it| (task.seq, it)));
            self.loaded.tasks.push((task, payload));
        }
    }
}

impl Store {
    /// Puts the tasks that are queued or running, or that hold a unique key or a place, in the scheduler.
    /// That is one pass over one index, however many queues and kinds they are in.
    pub async fn load_unfinished(&self, core: &mut Core) -> Result<Damaged> {
        use status::Column;
        let names = core.metadata.counts.keys().cloned();
        let key_of = |names: &(Name, Name)| IndexKey::new(&names.0, &names.1, State::Waiting);
        let names: HashMap<IndexKey, (Name, Name)> = names.map(|it| (key_of(&it), it)).collect();

        let from = if core.head.waiting_holders > 0 { State::Waiting } else { State::Queued };
        let is_read =
            Column::Entry.is_not_null().or(Column::IndexKey.gte(IndexKey::first(State::Queued).0));
        let select = (status::Entity::find().select_only())
            .columns([Column::Seq, Column::IndexKey, Column::Entry])
            .filter(Column::IndexKey.gte(IndexKey::first(from).0))
            .filter(Column::IndexKey.lt(IndexKey::first(State::Succeeded).0))
            .apply_if(Some(is_read).filter(|_| from == State::Waiting), QueryFilter::filter);
        self.count(Purpose::Load, 1);
        let (connection, mut whole, mut key) = (self.connection(), Vec::new(), Name::default());
        let rows = timeout(TIMEOUT * 6, connection.stream_raw(select.build(self.backend()))).await;
        let mut rows =
            rows.map_err(|_| StoreError::TimedOut(TIMEOUT * 6))??.try_ready_chunks(1_024);
        while let Some(chunk) = timeout(TIMEOUT * 6, rows.try_next())
            .await
            .map_err(|_| StoreError::TimedOut(TIMEOUT * 6))?
            .map_err(|error| error.1)?
        {
            for row in chunk {
                let (seq, index_key) =
                    (Seq(row.try_get_by_index(0)?), IndexKey(row.try_get_by_index(1)?));
                let entry: Option<Vec<u8>> = row.try_get_by_index(2).unwrap_or_default();
                let entry = entry.and_then(|it| rows::read_entry(seq, index_key.state()?, &it));
                let Some(((own_key, summary, unique), (queue, kind))) =
                    entry.zip(names.get(&index_key.with(State::Waiting)))
                else {
                    whole.push(seq);
                    continue;
                };
                if *key != own_key {
                    key = own_key.into();
                }
                core.restore(Unfinished { seq, names: (queue, kind, &key), summary, unique });
            }
        }
        drop(rows);

        let mut found = Found::default();
        found.add(self.db(Purpose::Load).tasks(&whole, Detail::Brief).await?);
        for (task, _) in &found.loaded.tasks {
            let names = (task.queue(), &task.spec().kind, &task.spec().key);
            let (summary, unique) = (task.summary(), task.held_unique_key());
            core.restore(Unfinished { seq: task.seq, names, summary, unique });
        }
        core.cache.fill(&Wants::default(), found.loaded);
        Ok(found.damaged)
    }
}

impl Db {
    /// Works out again the tags that the last leader had yet to store.
    pub async fn load_untagged(&self, core: &mut Core) -> Result<()> {
        let mut from = core.head.untagged_from;
        while let Some(first) = from {
            let seqs =
                self.find(&Search::Everywhere, first..Seq::MAX, Order::OldestFirst, 4_000).await?;
            let mut tasks = self.tasks(&seqs, Detail::Brief).await?;
            tasks.sort_unstable_by_key(|it| it.task.seq);
            tasks.iter().for_each(|it| core.new_tags.add(it.task.seq, &it.task.definition));
            from = seqs.last().map(|last| Seq(last.0 + 1));
        }
        Ok(())
    }

    /// With `reads_ahead` it also takes the tasks around one that is wanted, and who their relatives
    /// are. A deep graph is mostly submitted together, so a search through it then takes few rounds.
    pub async fn load(&self, wants: &Wants, has_aliases: bool, reads_ahead: bool) -> Result<Found> {
        let sorted = |seqs: &mut dyn Iterator<Item = &Seq>| {
            let mut seqs: Vec<Seq> = seqs.copied().collect();
            seqs.sort_unstable();
            seqs
        };
        let (brief, whole) = (
            sorted(&mut wants.tasks.difference(&wants.payloads)),
            sorted(&mut wants.payloads.iter()),
        );
        let ids: Vec<&str> = wants.ids.iter().map(|id| &**id).collect();
        let first = brief.first().copied().or(wants.relatives.iter().map(|it| it.task).min());
        let neighbours = async {
            match first.filter(|_| reads_ahead && brief.len() + wants.relatives.len() < PAGE) {
                Some(seq) => self.neighbours(seq, NEIGHBOURS).await,
                None => Ok(Vec::new()),
            }
        };
        let (brief, whole, named, aliases, neighbours, mut relatives) = try_join!(
            self.tasks(&brief, Detail::Brief),
            self.tasks(&whole, Detail::Payload),
            self.tasks_named(&ids, Detail::Brief),
            self.aliases(if has_aliases { &ids } else { &[] }),
            neighbours,
            self.relatives(wants.relatives.iter().copied().collect()),
        )?;

        let mut found = Found::default();
        [brief, whole, named, neighbours].into_iter().for_each(|tasks| found.add(tasks));
        let here: HashSet<Seq> = found.loaded.tasks.iter().map(|(task, _)| task.seq).collect();
        let listed = relatives.iter().flat_map(|page| page.seqs.iter().take(PAGE));
        let listed = listed.chain(aliases.iter().map(|alias| &alias.task));
        let listed = sorted(&mut listed.filter(|seq| !here.contains(seq)));
        let ahead = found.loaded.tasks.iter().filter(|_| reads_ahead).flat_map(|(task, _)| {
            let page = |relation, tag| RelativesWanted {
                task: task.seq,
                relation,
                tag,
                after: Seq::default(),
            };
            let dependents = task
                .has_dependents()
                .then(|| page(Relation::Dependents, Tag::dependents_of(task.seq)));
            dependents.into_iter().chain(
                task.children().map(|_| page(Relation::Children, Tag::children_of(task.id()))),
            )
        });
        let (listed, ahead) =
            try_join!(self.tasks(&listed, Detail::Brief), self.relatives(ahead.collect()))?;
        found.add(listed);
        relatives.extend(ahead);
        (found.loaded.aliases, found.loaded.relatives) = (aliases, relatives);
        Ok(found)
    }

    /// Finds these pages, or as many of them as is enough for one load.
    async fn relatives(&self, wanted: Vec<RelativesWanted>) -> Result<Vec<RelativesPage>> {
        let mut groups = std::collections::BTreeMap::<(Seq, bool), Vec<RelativesWanted>>::new();
        for page in wanted {
            groups
                .entry((page.after, page.relation == Relation::LiveDependents))
                .or_default()
                .push(page);
        }
        let queries = groups.into_iter().take(8).map(|((after, is_live), mut pages)| async move {
            pages.sort_unstable_by_key(|page| page.tag);
            pages.truncate(RELATIVES_PER_QUERY);
            let limit = RELATIVES_PER_QUERY.min(pages.len() * PAGE);
            let is_live = is_live.then(|| of_tagged_task(status::Column::NeedsInputs).eq(1_i64));
            let tags = match &pages[..] {
                [only] => tag::Column::Tag.eq(only.tag.0),
                _ => self.among(tag::Column::Tag, pages.iter().map(|page| page.tag.0)),
            };
            let select = tag::Entity::find().filter(tags).filter(tag::Column::Seq.gt(after.0));
            let select = select.apply_if(is_live, QueryFilter::filter).limit(limit as u64);
            let rows = select
                .order_by_asc(tag::Column::Tag)
                .order_by_asc(tag::Column::Seq)
                .all(self)
                .await?;
            // If the limit cut the rows short, the last tag may have more, and later ones were not reached.
            let cut = rows.get(limit - 1).map(|row| Tag(row.tag));
            pages.retain(|page| cut.is_none_or(|cut| page.tag <= cut));
            let page = |wanted: RelativesWanted| {
                let own = &rows[rows.partition_point(|row| row.tag < wanted.tag.0)..];
                let seqs =
                    own.iter().take_while(|row| row.tag == wanted.tag.0).map(|row| Seq(row.seq));
                RelativesPage { wanted, seqs: seqs.collect(), is_last: Some(wanted.tag) != cut }
            };
            Ok::<Vec<_>, StoreError>(pages.into_iter().map(page).collect())
        });
        Ok(try_join_all(queries).await?.into_iter().flatten().collect())
    }
}
