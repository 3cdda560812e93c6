//! The one write, and the fence that keeps all but the leader from making it.
//!
//! Each commit inserts the next row of `taskyard_commit`, and only if the row before is the one that its
//! leader last wrote. So the database refuses a leader that was deposed, and one whose database has gone
//! back to a copy, whatever has been committed there since.
//!
//! Small edits of the metadata are stored in that row, and are compacted into their table now and
//! then. So no row is updated commit after commit, which one old snapshot would make ever slower on
//! PostgreSQL.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use sea_orm::{
    ConnectionTrait, DbBackend, EntityTrait, QueryOrder, QuerySelect, Statement,
    sea_query::OnConflict,
};
use tokio::task::JoinHandle;

use super::{
    changes::task_rows,
    connect::Store,
    db::{Db, Purpose, Result, StoreError},
    entities::{commit, metadata, secret},
    metadata::Edits,
    records::{self, Edit},
    write::{Connection, Fence, Rows},
};
use crate::model::{Batch, Head, Now, Seq, Time};

/// The format of the tables and records that this version writes. A node leads only a database whose
/// format is no newer than its own, since it would drop the fields that it does not know.
pub const FORMAT: u32 = 2;

/// How many commits' rows are kept, and how often their edits are compacted.
const COMMITS_KEPT: i64 = 256;
/// A commit with more edits than this writes them straight to their table.
const LOGGED_EDITS: usize = 32;
const LOGGED_BYTES: usize = 32 << 10;

/// What a commit's row says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommitHeader {
    pub number: i64,
    /// Random, and new each time that a node takes the lead.
    pub token: u64,
    pub format: u32,
    pub now: Now,
    pub head: Head,
    pub leadership: Leadership,
    /// The last commit whose edits are all in the metadata's table.
    pub compacted: i64,
    /// The number of its leader's first commit.
    pub term: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leadership {
    /// Where other nodes reach the leader. Empty until it serves.
    pub address: String,
    pub has_resigned: bool,
}

/// What to store.
#[derive(Default)]
pub struct Commit {
    pub batch: Arc<Batch>,
    pub edits: Edits,
    pub now: Now,
    pub head: Head,
    pub leadership: Leadership,
}

impl CommitHeader {
    pub fn row(&self, edits: Option<Vec<u8>>) -> commit::Model {
        let CommitHeader { now, head, leadership, .. } = self;
        let record = records::Commit {
            wall_time: now.wall.0,
            steady_lead: now.steady.0 - now.wall.0,
            last_seq: head.last_seq.0,
            seq_lead: head.lead.as_nanos() as u64,
            waiting_holders: head.waiting_holders,
            has_aliases: head.has_aliases,
            untagged_from: head.untagged_from.map(|seq| seq.0),
            latest_id_time: Some(head.latest_id_time),
            compacted: self.compacted,
            term: self.term,
            address: leadership.address.clone(),
            has_resigned: leadership.has_resigned,
        };
        let (number, token, format) = (self.number, self.token as i64, self.format.into());
        commit::Model { number, token, format, record: record.encode_to_vec(), edits }
    }

    fn read((number, token, format, record): (i64, i64, i64, Vec<u8>)) -> CommitHeader {
        // For a damaged record, assume the values that are always safe, though slower.
        let careful = || records::Commit {
            waiting_holders: 1 << 32,
            has_aliases: true,
            ..Default::default()
        };
        let it = records::Commit::decode(&record[..]).unwrap_or_else(|_| careful());
        CommitHeader {
            number,
            token: token as u64,
            format: format as u32,
            now: Now { wall: Time(it.wall_time), steady: Time(it.wall_time + it.steady_lead) },
            head: Head {
                last_seq: Seq(it.last_seq),
                lead: Duration::from_nanos(it.seq_lead),
                waiting_holders: it.waiting_holders,
                has_aliases: it.has_aliases,
                untagged_from: it.untagged_from.map(Seq),
                latest_id_time: it.latest_id_time.unwrap_or(u64::MAX),
            },
            leadership: Leadership { address: it.address, has_resigned: it.has_resigned },
            compacted: it.compacted,
            term: it.term,
        }
    }
}

impl Db {
    /// Unset while the tables are being filled.
    pub async fn last_commit(&self) -> Result<Option<CommitHeader>> {
        use commit::Column::*;
        let select = commit::Entity::find().select_only().columns([Number, Token, Format, Record]);
        Ok(select.order_by_desc(Number).into_tuple().one(self).await?.map(CommitHeader::read))
    }

    /// The time by the database's clock, which for SQLite is this machine's.
    pub async fn clock(&self) -> Result<Time> {
        let sql = match self.backend {
            DbBackend::Postgres => {
                "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
            }
            DbBackend::MySql => "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
            _ => return Ok(jiff::Timestamp::now().into()),
        };
        let rows = self.query_all_raw(Statement::from_string(self.backend, sql)).await?;
        Ok(Time(rows.first().map(|row| row.try_get_by_index(0)).transpose()?.unwrap_or_default()))
    }

    /// A secret that is the same on every node. The first to ask for it makes it.
    pub async fn secret(&self, name: &str, make: impl Fn() -> String) -> Result<String> {
        loop {
            if let Some(row) = secret::Entity::find_by_id(name).one(self).await? {
                return Ok(row.value);
            }
            let row = secret::ActiveModel::from(secret::Model { name: name.into(), value: make() });
            let mut keep = OnConflict::column(secret::Column::Name);
            keep.do_nothing_on([secret::Column::Name]);
            secret::Entity::insert(row).on_conflict(keep).exec_without_returning(self).await?;
        }
    }
}

/// One leader's commits. After one fails it is of no more use.
pub struct Writer {
    store: Store,
    connection: Connection,
    token: u64,
    format: u32,
    /// The latest that is known to be stored.
    last: CommitHeader,
    /// The net edits that are only in commits' rows.
    logged: BTreeMap<Bytes, Option<Bytes>>,
    has_inherited: bool,
    /// The last commit whose row this writer has removed.
    removed: i64,
}

impl Writer {
    /// A writer whose first commit, if it comes straight after `last`, takes the lead.
    pub fn new(store: &Store, last: CommitHeader, token: u64, format: u32) -> Writer {
        let (connection, logged) = (Connection::new(store), BTreeMap::new());
        Writer {
            store: store.clone(),
            connection,
            token,
            format,
            last,
            logged,
            has_inherited: false,
            removed: 0,
        }
    }

    pub fn last(&self) -> &CommitHeader {
        &self.last
    }

    /// Takes over the edits that earlier leaders left uncompacted. Until then it compacts nothing.
    pub fn inherit(&mut self, edits: Vec<Edit>) {
        self.logged = edits.into_iter().map(|edit| (edit.name, edit.record)).collect();
        self.has_inherited = true;
    }

    /// Begins to write at once, and gives itself back when the commit is durable.
    pub fn commit(mut self, commit: Commit) -> JoinHandle<Result<Writer>> {
        let is_heartbeat = commit.batch.is_empty() && commit.edits.is_empty();
        let purpose = if is_heartbeat { Purpose::Election } else { Purpose::Write };
        let Commit { batch, edits: Edits { entries, mut rows }, now, head, leadership } = commit;
        let number = self.last.number + 1;
        let term = if self.last.token == self.token { self.last.term } else { number };
        let (token, format, compacted) = (self.token, self.format, self.last.compacted);
        let mut header =
            CommitHeader { number, token, format, now, head, leadership, compacted, term };
        let logged = self.log_or_compact(entries, &mut header, &mut rows);
        let fence = Fence { row: header.row(logged), previous_token: self.last.token as i64 };

        let charset = self.store.charset();
        let rows = move || task_rows(&batch, charset, now).into_iter().chain(rows).collect();
        let connection = std::mem::replace(&mut self.connection, Connection::new(&self.store));
        connection.write(Some(fence), rows, move |written| {
            let trips;
            (self.connection, trips) = written?;
            self.store.count(purpose, trips);
            self.last = header;
            Ok::<_, StoreError>(self)
        })
    }

    /// Gives the edits for the commit's row, or else adds their compaction to `rows`.
    fn log_or_compact(
        &mut self,
        edits: Vec<Edit>,
        header: &mut CommitHeader,
        rows: &mut Vec<Rows>,
    ) -> Option<Vec<u8>> {
        let edits = records::Edits { edits };
        let is_small = edits.edits.len() <= LOGGED_EDITS && edits.encoded_len() <= LOGGED_BYTES;
        let is_due = self.has_inherited && header.number - header.compacted >= COMMITS_KEPT;
        self.logged.extend(edits.edits.iter().map(|edit| (edit.name.clone(), edit.record.clone())));
        if is_small && !is_due {
            return (!edits.edits.is_empty()).then(|| edits.encode_to_vec());
        }
        rows.extend(compaction(std::mem::take(&mut self.logged)));
        header.compacted = header.number;
        // Recent rows stay, so that a deposed leader's next number is always taken.
        let old = header.number - COMMITS_KEPT;
        if old >= self.removed + COMMITS_KEPT {
            let range = [std::mem::replace(&mut self.removed, old), old];
            rows.push(Rows::delete_ranges(&[commit::Column::Number], [range]));
        }
        None
    }

    /// Gives SQLite's unused pages back to the file system, some at a time.
    pub fn reclaim_space(mut self) -> JoinHandle<Result<Writer>> {
        tokio::task::spawn_blocking(move || self.connection.reclaim_space().map(|()| self))
    }
}

fn compaction(edits: BTreeMap<Bytes, Option<Bytes>>) -> [Rows; 2] {
    let (mut kept, mut removed) = (Vec::new(), Vec::new());
    for (name, record) in edits {
        match record {
            Some(record) => kept.push(metadata::Model { name: name.into(), record: record.into() }),
            None => removed.push([Vec::from(name)]),
        }
    }
    [Rows::upsert(kept), Rows::delete(&[metadata::Column::Name], removed)]
}

impl Edits {
    /// As rows of their tables, for filling those before there is a leader.
    pub fn into_rows(self) -> Vec<Rows> {
        let entries = self.entries.into_iter().map(|edit| (edit.name, edit.record));
        self.rows.into_iter().chain(compaction(entries.collect())).collect()
    }
}
