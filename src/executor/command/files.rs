//! Lists what a command left in `$TASKYARD_FILES`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{executor::TaskError, limits};

/// The name of each file under `root`, with its folders. Fails over anything that cannot be kept.
pub fn names(root: &Path) -> Result<Vec<String>, TaskError> {
    let mut names = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let unreadable =
            |error| format!("cannot read $TASKYARD_FILES/{}: {error}", folder.display());
        for entry in fs::read_dir(root.join(&folder)).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let path = folder.join(entry.file_name());
            let file_type = entry.file_type().map_err(unreadable)?;
            let problem = match path.to_str() {
                _ if path.as_os_str().len() > limits::TEXT_BYTES => {
                    format!("its name is over the limit of {} bytes", limits::TEXT_BYTES)
                }
                _ if file_type.is_dir() => {
                    folders.push(path);
                    continue;
                }
                // One from an unpacked archive could lead to any file of this machine.
                _ if file_type.is_symlink() => "it is a symbolic link; copy the file".into(),
                _ if !file_type.is_file() => "it is not a regular file".into(),
                _ if names.len() == limits::FILES => {
                    format!("a task may leave {} files at most", limits::FILES)
                }
                None => "its name is not UTF-8".into(),
                Some(name) => {
                    names.push(name.to_owned());
                    continue;
                }
            };
            return Err(TaskError::permanent(format!(
                "cannot keep {path:?} from $TASKYARD_FILES: {problem}"
            )));
        }
    }
    names.sort();
    Ok(names)
}
