//! The folder through which one attempt of a command takes inputs and leaves results.
//!
//! Its small file operations block, which holds up only this kind's own threads.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use super::{children, files, scratch};
use crate::{
    executor::{Context, TaskError, spawn::Children},
    limits,
    proto::Payload,
};

/// Removed when dropped.
pub struct Workspace {
    folder: PathBuf,
}

/// Workspaces that their commands left as they found them. Making and removing four folders
/// costs a fifth of what a short command does, and renaming one almost nothing.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Workspace>>);

impl Spares {
    /// An empty workspace in `parent`, at a path that no attempt has had.
    pub fn take(&self, parent: &Path) -> io::Result<Workspace> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = COUNT.fetch_add(1, Ordering::Relaxed).to_string();
        let workspace = Workspace { folder: parent.join(name) };
        let spare = self.0.lock().pop();
        // A spare may have been cleaned away while it waited.
        if spare.is_none_or(|spare| fs::rename(&spare.folder, &workspace.folder).is_err()) {
            fs::create_dir(&workspace.folder)?;
        }
        workspace.subfolders().iter().try_for_each(fs::create_dir_all)?;
        Ok(workspace)
    }

    /// Keeps a workspace that no process is using, if it holds nothing but a result.
    pub fn offer(&self, workspace: Workspace) {
        let _ = fs::remove_file(workspace.result());
        let holds = |folder: &Path, entries| {
            let usable = |about: Metadata| about.is_dir() && about.mode() & 0o700 == 0o700;
            fs::symlink_metadata(folder).is_ok_and(usable)
                && fs::read_dir(folder).is_ok_and(|found| found.count() == entries)
        };
        let subfolders = workspace.subfolders();
        if holds(&workspace.folder, subfolders.len()) && subfolders.iter().all(|it| holds(it, 0)) {
            self.0.lock().push(workspace);
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        scratch::remove(&self.folder);
    }
}

impl Workspace {
    /// The folder that holds all the rest.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `$TASKYARD_RESULT`.
    pub fn result(&self) -> PathBuf {
        self.folder.join("result")
    }

    /// `$TASKYARD_FILES`.
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// `$TASKYARD_CHECKPOINT`.
    pub fn checkpoint(&self) -> PathBuf {
        self.folder.join("checkpoint")
    }

    /// `$TASKYARD_INPUTS`.
    pub fn inputs(&self) -> PathBuf {
        self.folder.join("inputs")
    }

    /// `$TASKYARD_CHILDREN`.
    pub fn children(&self) -> PathBuf {
        self.folder.join("children")
    }

    /// `$TMPDIR`.
    pub fn temporary(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    fn subfolders(&self) -> [PathBuf; 3] {
        [self.files(), self.inputs(), self.temporary()]
    }

    /// Whether the command has begun a list of children.
    pub fn has_children(&self) -> bool {
        self.children().exists()
    }

    /// Whether the command has begun a result or a result file.
    pub fn has_results(&self) -> bool {
        self.result().exists()
            || fs::read_dir(self.files()).is_ok_and(|mut files| files.next().is_some())
    }

    /// The last whole line of the checkpoint file, if it has one.
    pub fn last_checkpoint(&self) -> io::Result<Option<Vec<u8>>> {
        let Some((file, length)) = open(&self.checkpoint())? else { return Ok(None) };
        // Room for the longest line, with an unfinished one after it.
        let start = length.saturating_sub(2 * (limits::CHECKPOINT_BYTES as u64 + 2));
        let mut end = vec![0; (length - start) as usize];
        let read = file.read_at(&mut end, start)?;
        let mut lines = end[..read].rsplit(|byte| *byte == b'\n').skip(1);
        let line = lines.next().map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let is_cut = start > 0 && lines.next().is_none();
        if is_cut || line.is_some_and(|line| line.len() > limits::CHECKPOINT_BYTES) {
            let limit = limits::CHECKPOINT_BYTES;
            return Err(io::Error::other(format!("it is over the limit of {limit} bytes")));
        }
        if line.is_some_and(|line| line.contains(&0)) {
            return Err(io::Error::other("it holds a NUL, which no variable can"));
        }
        Ok(line.map(Vec::from))
    }

    /// Fails if the command wrote to `"$TASKYARD_RESULT"` or the like with a CR after it.
    pub fn check_names(&self) -> Result<(), TaskError> {
        if ["result\r", "children\r"].iter().any(|name| self.folder.join(name).exists()) {
            return Err(
                "the command wrote to a name that ends in a CR, so one of its scripts has \
                        Windows (CRLF) line endings; save it with LF"
                    .into(),
            );
        }
        Ok(())
    }

    /// The children that the command listed, if any.
    pub fn read_children(&self) -> Result<Option<Children>, TaskError> {
        let file = open(&self.children());
        let file = file.map_err(|error| format!("cannot read $TASKYARD_CHILDREN: {error}"))?;
        let children = file.map(|(file, _)| children::read(file)).transpose()?;
        let Some(children) = children.filter(|it| !it.is_empty()) else { return Ok(None) };
        let output = match files::names(&self.files())?.first() {
            Some(name) => format!("the result file {name:?}"),
            None if self.read_result()?.as_bytes().is_empty() => return Ok(Some(children)),
            None => "a result".into(),
        };
        Err(TaskError::permanent(format!(
            "the command left both children and {output}, which a spawn cannot keep"
        )))
    }

    /// Reads the result, and uploads the result files.
    pub async fn collect(&self, context: &Context) -> Result<Payload, TaskError> {
        let result = self.read_result()?;
        for name in files::names(&self.files())? {
            context.upload_file(&name, self.files().join(&name)).await?;
        }
        Ok(result)
    }

    fn read_result(&self) -> Result<Payload, TaskError> {
        let unreadable = |error| format!("cannot read $TASKYARD_RESULT: {error}");
        let Some((file, length)) = open(&self.result()).map_err(unreadable)? else {
            return Ok(Payload::default());
        };
        if length > limits::PAYLOAD_BYTES as u64 {
            return Err(TaskError::result_too_large());
        }
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(length).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(Payload::from_bytes(bytes, ""))
    }
}

/// Opens a file that may not exist, and gives its length.
fn open(path: &Path) -> io::Result<Option<(File, u64)>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(Some((File::open(path)?, metadata.len()))),
        // Opening a named pipe would block for ever.
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
