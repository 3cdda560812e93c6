//! The folder through which one attempt of a command takes inputs and leaves results.
//!
//! Its small file operations block, which holds up only this kind's own threads.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    executor::{Context, TaskError},
    limits,
    proto::Payload,
};

/// Removed when dropped.
pub struct Workspace {
    folder: PathBuf,
}

/// Workspaces that their commands left as they found them. Making and removing three folders
/// costs a fifth of what a short command does, and renaming one almost nothing.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Workspace>>);

impl Spares {
    /// An empty workspace in `parent`, at a path that no attempt has had.
    pub fn take(&self, parent: &Path) -> io::Result<Workspace> {
        let workspace = Workspace { folder: parent.join(Uuid::new_v4().to_string()) };
        let spare = self.0.lock().pop();
        // A spare may have been cleaned away while it waited.
        if spare.is_none_or(|spare| fs::rename(&spare.folder, &workspace.folder).is_err()) {
            fs::create_dir(&workspace.folder)?;
        }
        fs::create_dir_all(workspace.files())?;
        fs::create_dir_all(workspace.inputs())?;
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
        if holds(&workspace.folder, 2)
            && holds(&workspace.files(), 0)
            && holds(&workspace.inputs(), 0)
        {
            self.0.lock().push(workspace);
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // What cannot be removed now goes with the supervisor's folder.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl Workspace {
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

    /// Reads the result, and uploads the result files.
    pub async fn collect(&self, context: &Context) -> Result<Payload, TaskError> {
        let result = self.read_result()?;
        for name in self.file_names(context)? {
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

    fn file_names(&self, context: &Context) -> Result<Vec<String>, TaskError> {
        let unreadable = |error| format!("cannot read $TASKYARD_FILES: {error}");
        let mut names = Vec::new();
        for entry in fs::read_dir(self.files()).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name();
            if !entry.file_type().map_err(unreadable)?.is_file() {
                context
                    .log(format_args!("taskyard: {name:?} is not a regular file, and is not kept"));
                continue;
            }
            if names.len() == limits::FILES {
                let limit = limits::FILES;
                return Err(TaskError::permanent(format!(
                    "a task may leave {limit} files at most"
                )));
            }
            names.push(name.into_string().map_err(|name| {
                TaskError::permanent(format!("the file name {name:?} is not UTF-8"))
            })?);
        }
        names.sort();
        Ok(names)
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
