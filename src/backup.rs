//! Packs a SQLite service, running or not, into a tar archive that unpacks as a data directory.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    Config, ServerError,
    config::{FileStore, Secret},
    files::FILE_STORE_MARKER,
    migrations,
    model::{Seq, Task},
    store::{self, Detail, Location, Order, Search, Store},
};

const TASKS_PER_QUERY: usize = 2_000;

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Backup {
    /// Tasks, in any state.
    pub tasks: u64,
    /// Result files. Unset when they are in S3, and so were left out.
    pub files: Option<u64>,
}

/// Writes the SQLite database that `config` names, as of one moment, and every result file that it
/// then named, to the new file `to`. To restore, unpack that into an empty data directory.
///
/// A server that is using the database carries on, but deletes no result file meanwhile.
pub async fn backup(config: &Config, to: &Path) -> Result<Backup, ServerError> {
    let (config, to, runtime) = (config.clone(), to.to_owned(), tokio::runtime::Handle::current());
    // On a thread of its own, since most of it is plain file copying.
    let packed = tokio::task::spawn_blocking(move || runtime.block_on(pack(&config, &to))).await;
    let packed = packed.unwrap_or_else(|panic| Err(panic.into()));
    packed.map_err(|error| crate::server::failed(format!("{error:#}")))
}

async fn pack(config: &Config, to: &Path) -> Result<Backup> {
    let location = Location::new(config.database.as_ref().map(Secret::expose), &config.data_dir)?;
    let Some(database) = location.file() else {
        bail!("this backs up only SQLite; use pg_dump or mysqldump, and copy the result files");
    };
    ensure!(database.is_file(), "there is no database at {}; see --data-dir", database.display());
    ensure!(!to.exists(), "{} exists already", to.display());
    let folder = match config.file_store() {
        FileStore::Folder(path) => Some(path),
        FileStore::S3 { .. } => None,
    };
    // Before the database is copied, so that no file which the copy names can have gone.
    let _kept = folder.as_deref().map(keep_files).transpose()?;

    let cannot_write = || format!("cannot write {}", to.display());
    let beside = path::absolute(to)?.parent().with_context(cannot_write)?.to_owned();
    let scratch =
        TempDir::with_prefix_in(".taskyard-backup-", &beside).with_context(cannot_write)?;
    // Payloads are private.
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o700))?;
    let copy = Location::new(None, scratch.path())?;
    let copy_path = copy.file().expect("the default is SQLite").to_owned();
    let copied = store::copy_sqlite(database, &copy_path).await;
    copied.with_context(|| format!("cannot copy {}", database.display()))?;
    fs::set_permissions(&copy_path, fs::Permissions::from_mode(0o600))?;

    let output = NamedTempFile::new_in(&scratch)?;
    let tar = tar::Builder::new(BufWriter::with_capacity(256 << 10, output));
    let mut archive = Archive { tar, folder, files: 0 };
    let name = copy_path.strip_prefix(&scratch)?;
    archive.tar.append_path_with_name(&copy_path, name).with_context(cannot_write)?;
    archive.add_markers().with_context(cannot_write)?;
    let tasks = archive.add_tasks(copy).await?;
    let files = archive.folder.is_some().then_some(archive.files);

    let output = archive.tar.into_inner().and_then(|buffer| Ok(buffer.into_inner()?));
    let output = output.with_context(cannot_write)?;
    output.as_file().sync_all().with_context(cannot_write)?;
    output.persist_noclobber(to).map_err(|failed| failed.error).with_context(cannot_write)?;
    File::open(beside)?.sync_all()?;
    Ok(Backup { tasks, files })
}

/// A server deletes result files only while it can lock their folder.
fn keep_files(folder: &Path) -> Result<File> {
    let locked = File::open(folder).and_then(|folder| folder.lock_shared().map(|()| folder));
    locked.with_context(|| {
        format!("cannot read the result files in {}; see --config", folder.display())
    })
}

struct Archive<W: Write> {
    tar: tar::Builder<W>,
    /// Where result files come from, if they are to be included.
    folder: Option<PathBuf>,
    files: u64,
}

impl<W: Write> Archive<W> {
    /// Adds the folder itself, and what tells a server that it is the database's own.
    fn add_markers(&mut self) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        self.tar.append_dir("files", folder)?;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            if name.as_encoded_bytes().starts_with(FILE_STORE_MARKER.as_bytes()) {
                self.tar
                    .append_path_with_name(folder.join(&name), Path::new("files").join(name))?;
            }
        }
        Ok(())
    }

    /// Adds the files of every task in a database, and says how many tasks it has.
    async fn add_tasks(&mut self, database: Location) -> Result<u64> {
        let store = Store::open(database).await?;
        // The archive already has the copy as it was.
        migrations::run(&store).await?;
        let (db, mut from, mut count) = (store.reader(), Seq::default(), 0);
        while let seqs @ [.., last] = &db
            .find(&Search::Everywhere, from..Seq::MAX, Order::OldestFirst, TASKS_PER_QUERY)
            .await?[..]
        {
            db.tasks(seqs, Detail::Brief)
                .await?
                .iter()
                .try_for_each(|it| self.add_files(&it.task))?;
            (from, count) = (Seq(last.0 + 1), count + seqs.len() as u64);
        }
        store.close().await;
        Ok(count)
    }

    /// Also of a running attempt, whose worker may bring it to an end after a restore.
    fn add_files(&mut self, task: &Task) -> Result<()> {
        let Some((folder, attempt)) = self.folder.as_ref().zip(task.uploader()) else {
            return Ok(());
        };
        for file in task.uploaded() {
            let object = Path::new(&attempt.to_string()).join(&file.object);
            let name = Path::new("files").join(&object);
            self.tar.append_path_with_name(folder.join(object), name).with_context(|| {
                format!("cannot copy the result file {:?} of task {:?}", file.name, task.id())
            })?;
            self.files += 1;
        }
        Ok(())
    }
}
