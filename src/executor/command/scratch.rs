//! The temporary folder of one kind's commands, and the reclaiming of those that a kill left behind.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use super::strays;

/// Short, since a command's `$TMPDIR` is inside, and a socket's path may have only 107 bytes.
const PREFIX: &str = "taskyard-";
/// Marks a folder as one of these, and is locked for as long as its process lives.
const LOCK: &str = "taskyard-commands.lock";

/// Removed when dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Makes a folder that only this user can enter.
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private()).tempdir()?;
        // Locked before it has its name, or another process could take the folder for abandoned.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        let lock = lock.persist(folder.path().join(LOCK))?;
        Ok(Scratch { path: folder.keep(), _lock: lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

/// Removes this user's folders whose process is gone, and kills the commands that still use them.
pub fn reclaim() {
    let user = rustix::process::geteuid().as_raw();
    let Ok(entries) = std::path::absolute(std::env::temp_dir()).and_then(fs::read_dir) else {
        return;
    };
    for entry in entries.flatten() {
        let folder = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|about| about.is_dir() && about.uid() == user)
            && let Ok(lock) = File::options().write(true).open(folder.join(LOCK))
            && lock.try_lock().is_ok()
        {
            strays::kill(&folder, None);
            remove(&folder);
        }
    }
}

/// Removes a folder, even if a command left folders in it read-only.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        if fs::symlink_metadata(&folder).is_ok_and(|about| about.is_dir()) {
            let _ = fs::set_permissions(&folder, private());
            folders
                .extend(fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()));
        }
    }
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(%error, folder = %folder.display(), "cannot remove a command's folder");
    }
}

fn private() -> Permissions {
    Permissions::from_mode(0o700)
}
