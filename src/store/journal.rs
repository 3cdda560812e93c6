//! The ledger's table and, on a shared database, the journal in front of it.
//!
//! There each commit appends one numbered record, which is how other nodes learn of it. Records are
//! later folded into the ledger's table, so no row is updated commit after commit: on PostgreSQL
//! one old snapshot would make such a row slower each time.

use std::collections::BTreeMap;

use super::{Db, Result, bytes, integer, sql::Sql};
use crate::model::{Change, Entry, Ledger, NodeId, Time, codec};

/// What one commit did.
pub struct Record {
    pub number: i64,
    pub entries: Vec<Entry>,
    /// Unset when its node knew of no other that would need them.
    pub changes: Option<Vec<Change>>,
}

/// Few, since one may hold megabytes.
pub const RECORDS_PER_PAGE: usize = 32;

impl Db {
    /// The whole ledger, and the number of the latest record.
    pub async fn ledger(&self) -> Result<(Ledger, i64)> {
        let mut ledger = Ledger::default();
        for row in self.query(Sql::new("SELECT name, body FROM taskyard_ledger", [])).await? {
            ledger.restore(&Entry {
                name: bytes(&row, 0)?.into(),
                body: Some(bytes(&row, 1)?.into()),
            })?;
        }
        let mut number = ledger.head().folded;
        while let Some((last, entries)) = self.entries_after(number, Time(i64::MAX), 4096).await? {
            entries.iter().try_for_each(|entry| ledger.restore(entry))?;
            number = last;
        }
        Ok((ledger, number))
    }

    /// The net entries of up to `limit` records after `number` and before `time`, and the last one's number.
    async fn entries_after(
        &self,
        number: i64,
        time: Time,
        limit: usize,
    ) -> Result<Option<(i64, Vec<Entry>)>> {
        let text = format!(
            "SELECT number, commit_time, entries FROM taskyard_journal WHERE number > ? ORDER BY number LIMIT {limit}"
        );
        let (mut last, mut net) = (None, BTreeMap::new());
        for row in self.query(Sql::new(text, [number.into()])).await? {
            if integer(&row, 1)? >= time.0 {
                break;
            }
            let entries: Vec<Entry> = codec::decode(&bytes(&row, 2)?)?;
            net.extend(entries.into_iter().map(|entry| (entry.name.clone(), entry)));
            last = Some(integer(&row, 0)?);
        }
        Ok(last.map(|last| (last, net.into_values().collect())))
    }

    /// The next page of the records after `number`, in order.
    pub async fn records_after(&self, number: i64) -> Result<Vec<Record>> {
        let text = format!(
            "SELECT number, entries, changes FROM taskyard_journal WHERE number > ? ORDER BY number LIMIT {RECORDS_PER_PAGE}"
        );
        let record = |row| {
            let changes = bytes(&row, 2)?;
            let changes = (!changes.is_empty()).then(|| codec::decode(&changes)).transpose()?;
            Ok(Record {
                number: integer(&row, 0)?,
                entries: codec::decode(&bytes(&row, 1)?)?,
                changes,
            })
        };
        self.query(Sql::new(text, [number.into()])).await?.into_iter().map(record).collect()
    }

    /// Appends a commit's records after `number`, and gives the last one's. `changes` are for other nodes.
    pub async fn append(
        &self,
        mut number: i64,
        (node, time): (NodeId, Time),
        entries: &[Entry],
        changes: Option<&[Change]>,
    ) -> Result<i64> {
        let insert = |number: i64, entries: &[Entry], changes: Vec<u8>| {
            let values =
                [number.into(), time.0.into(), codec::encode(entries).into(), changes.into()];
            Sql::new(
                "INSERT INTO taskyard_journal (number, commit_time, entries, changes) VALUES (?,?,?,?)",
                values,
            )
        };
        let Some(mut changes) = changes else {
            self.execute(insert(number + 1, entries, Vec::new())).await?;
            return Ok(number + 1);
        };
        // A large commit takes several records, to stay within MySQL's packet limit.
        loop {
            number += 1;
            let mut weight = 0;
            let fitting = changes.iter().take_while(|change| {
                weight += change.task.weight();
                weight < 8 << 20
            });
            let part;
            (part, changes) = changes.split_at(fitting.count().max(1).min(changes.len()));
            if changes.is_empty() {
                self.execute(
                    self.dialect().announcing(insert(number, entries, codec::encode(part)), node),
                )
                .await?;
                return Ok(number);
            }
            self.execute(insert(number, &[], codec::encode(part))).await?;
        }
    }

    /// Folds some records after `number` and before `time` into the ledger's table, and gives the last one's number.
    pub async fn fold(&self, number: i64, time: Time, limit: usize) -> Result<i64> {
        let Some((last, entries)) = self.entries_after(number, time, limit).await? else {
            return Ok(number);
        };
        self.save_entries(&entries).await?;
        let text = "DELETE FROM taskyard_journal WHERE number > ? AND number <= ?";
        self.execute(Sql::new(text, [number.into(), last.into()])).await?;
        Ok(last)
    }

    /// Writes entries straight to the ledger's table.
    pub async fn save_entries(&self, entries: &[Entry]) -> Result<()> {
        let dialect = self.dialect();
        let kept = entries
            .iter()
            .filter_map(|entry| Some([entry.name[..].into(), entry.body.as_deref()?.into()]));
        self.execute_all(dialect.insert(
            "taskyard_ledger (name, body)",
            dialect.or_replace_body(),
            kept,
        ))
        .await?;
        let removed =
            entries.iter().filter(|entry| entry.body.is_none()).map(|entry| &entry.name[..]);
        self.execute_all(dialect.among("DELETE FROM taskyard_ledger WHERE name", removed)).await
    }
}
