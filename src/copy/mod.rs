//! Moves a stopped service from one database to another, row by row.
//!
//! From the first write until the last, the target has no commit and is marked as an unfinished copy.
//! So no server starts on it, and the next copy knows that it may empty it.

mod inbox;
mod pages;
mod tables;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sea_orm::{
    ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect,
    TransactionTrait,
};
use tokio::time::{Instant, sleep};

use crate::{
    migrations::{self, Lock, Stage, UNFINISHED_COPY, applied},
    store::{
        CommitHeader, FORMAT, Leadership, Location, OpenError, Purpose, Store,
        entities::{self, commit, task_spec},
        write::{Connection, Rows},
    },
};

/// A leader commits every half second, and another node takes over after three seconds without that.
const SILENCE: Duration = Duration::from_millis(3_500);
/// Another node takes over from one that has resigned as soon as it looks.
const SILENCE_AFTER_RESIGNING: Duration = Duration::from_secs(1);

/// Gives the number of tasks. `progress` is told how many are done, and of how many.
pub async fn copy(from: &str, to: &str, progress: impl Fn(u64, u64) + Send + Sync) -> Result<u64> {
    let locate = |url| Location::new(Some(url), Path::new(""));
    let (from, to) = (locate(from).context("the source")?, locate(to).context("the target")?);
    if let Some(file) = from.file() {
        ensure!(file.exists(), "the source {} does not exist", file.display());
        let is_same =
            to.file().is_some_and(|to| to.canonicalize().ok() == file.canonicalize().ok());
        ensure!(!is_same, "the source and the target are the same database");
    }
    let source = open(from, "source").await?;
    let copied = async {
        let last = check_source(&source).await?;
        let target = open(to, "target").await?;
        let lock = Lock::take(&target).await?;
        let copied = fill(&Source { store: &source, last }, &target, &lock, &progress).await;
        lock.release().await;
        target.close().await;
        copied
    };
    let copied = copied.await;
    source.close().await;
    copied
}

async fn open(location: Location, role: &str) -> Result<Store> {
    Store::open(location).await.map_err(|error| match error {
        OpenError::InUse(_) => in_use(role),
        error => anyhow!("the {role}: {error}"),
    })
}

fn in_use(role: &str) -> anyhow::Error {
    anyhow!("the {role} is in use; stop every node that serves from it")
}

/// The database to read, which must stay as its last commit left it.
struct Source<'a> {
    store: &'a Store,
    last: CommitHeader,
}

impl Source<'_> {
    async fn check_unchanged(&self) -> Result<()> {
        ensure!(
            last_commit(self.store).await?.as_ref() == Some(&self.last),
            "the source is in use: a node started on it during the copy; stop it, and copy again"
        );
        Ok(())
    }
}

async fn last_commit(store: &Store) -> Result<Option<CommitHeader>> {
    Ok(store.db(Purpose::Election).last_commit().await?)
}

async fn check_source(source: &Store) -> Result<CommitHeader> {
    match migrations::stage(source).await? {
        Stage::Empty => bail!("the source holds no Taskyard service"),
        Stage::FirstRelease => bail!(
            "the source is still in the format of release 0.1.0; start this release's server on it \
             once, stop it, and then copy"
        ),
        Stage::UnfinishedCopy => bail!("the source is itself an unfinished copy"),
        stage => check_stopped(source, stage, "source").await,
    }
}

/// Refuses a service that is newer or running, and gives its last commit.
async fn check_stopped(store: &Store, stage: Stage, role: &str) -> Result<CommitHeader> {
    let last = last_commit(store).await?.with_context(|| format!("the {role} has no commit"))?;
    ensure!(
        stage != Stage::Newer && last.format <= FORMAT,
        "the {role} is in a newer format; copy with the release that last served from it"
    );
    // On SQLite, holding the file's lock proves that no node runs. Token zero means that none ever
    // led.
    if store.is_shared() && last.token != 0 {
        let wait = if last.leadership.has_resigned { SILENCE_AFTER_RESIGNING } else { SILENCE };
        let end = Instant::now() + wait;
        while Instant::now() < end {
            sleep(Duration::from_millis(100)).await;
            if last_commit(store).await?.as_ref() != Some(&last) {
                return Err(in_use(role));
            }
        }
    }
    Ok(last)
}

async fn fill(
    source: &Source<'_>,
    target: &Store,
    lock: &Lock,
    progress: &(impl Fn(u64, u64) + Sync),
) -> Result<u64> {
    const HOLDS_TASKS: &str = "the target already holds tasks; copy to an empty database";
    ensure!(!migrations::has_old_tasks(target).await?, HOLDS_TASKS);
    let stage = migrations::migrate(target, lock).await?;
    if stage != Stage::UnfinishedCopy {
        let last = check_stopped(target, stage, "target").await?;
        ensure!(last != source.last, "the source and the target are the same database");
        let db = target.connection();
        let seqs = task_spec::Entity::find().select_only().column(task_spec::Column::Seq);
        ensure!(seqs.into_tuple::<i64>().one(&db).await?.is_none(), HOLDS_TASKS);
        ensure!(
            entities::inbox::Entity::find().count(&db).await? == 0,
            "the target already holds tasks, in its inbox; copy to an empty database"
        );
        mark_unfinished(target, &last).await?;
    }
    tables::empty(target).await?;
    let tasks = tables::copy(source, target, progress).await?;
    inbox::copy(source.store, target).await?;
    finish(source, target).await.map(|()| tasks)
}

/// With its commits gone, the fence refuses any node that was about to take the lead.
async fn mark_unfinished(target: &Store, last: &CommitHeader) -> Result<()> {
    let transaction = target.connection().begin().await?;
    applied::Entity::insert(applied::row(UNFINISHED_COPY))
        .exec_without_returning(&transaction)
        .await?;
    let seen = commit::Column::Number.lte(last.number);
    commit::Entity::delete_many().filter(seen).exec(&transaction).await?;
    if commit::Entity::find().one(&transaction).await?.is_some() {
        return Err(in_use("target"));
    }
    Ok(transaction.commit().await?)
}

/// Writes the commits whose edits are not yet compacted, and one after them that has resigned.
async fn finish(source: &Source<'_>, target: &Store) -> Result<()> {
    let last = &source.last;
    let uncompacted = commit::Entity::find()
        .filter(commit::Column::Number.gt(last.compacted))
        .filter(commit::Column::Edits.is_not_null());
    let mut commits =
        uncompacted.order_by_asc(commit::Column::Number).all(&source.store.connection()).await?;
    source.check_unchanged().await?;
    let (number, leadership) =
        (last.number + 1, Leadership { has_resigned: true, ..Leadership::default() });
    commits.push(
        CommitHeader { number, token: 0, term: number, leadership, ..last.clone() }.row(None),
    );
    let mark = Rows::delete(&[applied::Column::Version], [[UNFINISHED_COPY]]);
    Connection::new(target).fill(|| vec![Rows::insert(commits), mark]).await?;
    Ok(())
}
