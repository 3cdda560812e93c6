//! 0.1.0's ledger, and the journal in front of it, to which each commit on a shared database appended.

use std::time::Duration;

use sea_orm::DbBackend;
use tokio::time::{Instant, sleep};

use super::first_commit;
use crate::{
    migrations::{
        MigrationError, Result, query,
        v1_records::{Converted, Entry, Ledger, decode},
    },
    model::{Seq, Time},
    store::{
        Detail, Purpose, Store,
        entities::secret,
        metadata::Edits,
        write::{Connection, Rows},
    },
};

/// The ledger's and the journal's names, before and after they are taken from 0.1.0.
pub const LIVE: [&str; 2] = ["taskyard_ledger", "taskyard_journal"];
pub const RETIRED: [&str; 2] = ["taskyard_v1_ledger", "taskyard_v1_journal"];

/// A node of 0.1.0 appended a record at least every ten seconds.
const SILENCE: Duration = Duration::from_secs(11);
const RECORDS_PER_PAGE: usize = 256;

pub async fn refuse_live_nodes(store: &Store) -> Result<()> {
    let latest = async || -> Result<Option<(i64, i64)>> {
        let sql = "SELECT number, commit_time FROM taskyard_journal ORDER BY number DESC LIMIT 1";
        let rows = query(store, sql).await?;
        Ok(rows.first().map(|row| row.try_get_many_by_index()).transpose()?)
    };
    let Some(first) = latest().await?.filter(|_| store.is_shared()) else { return Ok(()) };
    let age = store.db(Purpose::Election).clock().await?.since(Time(first.1));
    let is_quiet = age >= SILENCE || !read(store, LIVE).await?.0.has_nodes();
    let wait = if is_quiet { Duration::ZERO } else { SILENCE - age };
    if !is_quiet {
        tracing::info!(
            "waiting up to {wait:.0?} to see whether a node of the last release is live"
        );
    }
    let end = Instant::now() + wait;
    while latest().await? == Some(first) {
        if Instant::now() >= end {
            return Ok(());
        }
        sleep(Duration::from_millis(200)).await;
    }
    Err(MigrationError::OldNodeIsLive)
}

/// Every commit of 0.1.0 uses one of the two, so this waits for any that is open and fails all later.
pub fn retire(backend: DbBackend) -> Vec<String> {
    let ([ledger, journal], [old_ledger, old_journal]) = (LIVE, RETIRED);
    match backend {
        DbBackend::MySql => {
            vec![format!("RENAME TABLE {journal} TO {old_journal}, {ledger} TO {old_ledger}")]
        }
        _ => vec![
            format!("ALTER TABLE {journal} RENAME TO {old_journal}"),
            format!("ALTER TABLE {ledger} RENAME TO {old_ledger}"),
        ],
    }
}

/// The ledger as of the last commit, and whether a record of the journal was damaged. A record was
/// deleted as it was folded into the ledger, so all that are left apply.
async fn read(store: &Store, [ledger, journal]: [&str; 2]) -> Result<(Ledger, bool)> {
    let (mut all, mut is_damaged, mut after) = (Ledger::default(), false, 0_i64);
    for row in query(store, format!("SELECT name, body FROM {ledger}")).await? {
        let bytes = |index| row.try_get_by_index::<Vec<u8>>(index).unwrap_or_default().into();
        all.apply((bytes(0), Some(bytes(1))));
    }
    loop {
        let sql = format!(
            "SELECT number, entries FROM {journal} WHERE number > {after} \
             ORDER BY number LIMIT {RECORDS_PER_PAGE}"
        );
        let rows = query(store, sql).await?;
        for row in &rows {
            after = row.try_get_by_index(0)?;
            let entries = decode::<Vec<Entry>>(&row.try_get_by_index::<Vec<u8>>(1)?);
            if entries.is_none() {
                tracing::error!(record = after, "a record of 0.1.0's journal is damaged");
                is_damaged = true;
            }
            entries.into_iter().flatten().for_each(|entry| all.apply(entry));
        }
        if rows.len() < RECORDS_PER_PAGE {
            return Ok((all, is_damaged));
        }
    }
}

pub async fn read_retired(store: &Store) -> Result<Converted> {
    let (ledger, is_damaged) = read(store, RETIRED).await?;
    let mut converted = ledger.convert();
    converted.lacks_counts |= is_damaged;
    Ok(converted)
}

/// Writes the metadata and the first commit, once the tasks are in place.
pub async fn write(store: &Store, converted: Converted, now: Time) -> Result<()> {
    let Converted { mut metadata, mut head, lacks_counts } = converted;
    let db = store.db(Purpose::Load);
    if lacks_counts {
        db.recount(&mut metadata).await?;
    }
    // In case the head was damaged.
    head.last_seq = head.last_seq.max(Seq(super::tasks::last_moved(store).await?));
    head.latest_id_time = super::tasks::latest_id_time(store).await?;
    for (name, firings) in metadata.firings.clone() {
        let Some((_, group)) = firings.last else { continue };
        if let Some(group) = db.tasks(&[group], Detail::Brief).await?.pop().map(|it| it.task) {
            let firings = metadata.firings.open(name);
            firings.last_id = group.id().clone();
            firings.last_outcome = group.is_final().then(|| group.state());
        }
    }
    let share = metadata.constants.remove("share");
    let share = share.map(|value| secret::Model { name: "share".into(), value });
    let mut rows = Edits::take(&mut metadata).into_rows();
    rows.extend([Rows::insert(share), Rows::insert([first_commit(head, now)])]);
    match Connection::new(store).fill(|| rows).await {
        // The same write, from a process that was killed, may have gone through meanwhile.
        Err(error) if db.last_commit().await?.is_none() => Err(error.into()),
        _ => Ok(()),
    }
}
