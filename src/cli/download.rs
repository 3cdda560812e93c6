//! `taskyard download`.

use std::{
    fs::{self, Permissions},
    io::{self, IsTerminal},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio_util::io::InspectWriter;

use super::{output, session::Session, view};
use crate::proto::{File, Task};

const BAR: &str = "[{bar:30}] {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}";

#[derive(Args)]
#[command(
    after_help = "Prints the path of each file, which appears only once its SHA-256 has been checked.

Examples:
  taskyard download export-2030-01 --dir reports
  taskyard download export-2030-01 orders.csv --output - | head"
)]
pub struct Download {
    /// The task
    id: String,
    /// Which of its files, or folders of them [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The folder to save them in
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Save the one file under this path; - is standard output
    #[arg(long, short, value_name = "FILE", conflicts_with = "dir")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

impl Download {
    pub async fn run(self, session: &Session) -> Result<()> {
        let task = session.client.get(&self.id).await?;
        let files = self.chosen(&task)?;
        ensure!(
            self.output.is_none() || files.len() == 1,
            "--output takes one file; name one of {}",
            names(&task)
        );
        if self.output.as_ref().is_some_and(|path| path == Path::new("-")) {
            ensure!(!io::stdout().is_terminal(), "will not write a file to the terminal; pipe it");
            return Ok(session.client.download(&task, &files[0].name, tokio::io::stdout()).await?);
        }
        let paths: Vec<_> = files.iter().map(|file| self.path(file)).collect::<Result<_>>()?;
        for (file, path) in files.into_iter().zip(paths) {
            let saved = save(session, &task, file, &path, self.force).await;
            saved.with_context(|| format!("cannot save {}", path.display()))?;
            session.show(file, |_| output::line(path.display()))?;
        }
        Ok(())
    }

    fn chosen<'a>(&self, task: &'a Task) -> Result<Vec<&'a File>> {
        if task.files.is_empty() {
            bail!("task {} has no files; its state is {}", task.id, view::state(task));
        }
        if self.names.is_empty() {
            return Ok(task.files.iter().collect());
        }
        for name in &self.names {
            ensure!(
                task.files.iter().any(|file| is_named(file, name)),
                "task {} has no file {name:?}, only {}",
                task.id,
                names(task)
            );
        }
        let is_chosen = |file: &&File| self.names.iter().any(|name| is_named(file, name));
        Ok(task.files.iter().filter(is_chosen).collect())
    }

    fn path(&self, file: &File) -> Result<PathBuf> {
        let path = match &self.output {
            Some(path) => path.clone(),
            None => path_within(&self.dir, &file.name)?,
        };
        match path.symlink_metadata() {
            Ok(found) if !found.is_file() => bail!("{} is not a regular file", path.display()),
            Ok(_) if !self.force => bail!("{} exists; --force replaces it", path.display()),
            _ => Ok(path),
        }
    }
}

/// Whether `name` is the file's, or that of a folder which holds it.
fn is_named(file: &File, name: &str) -> bool {
    let rest = file.name.strip_prefix(name.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Where a file goes. A task chose its name, which must not lead out of `dir`.
fn path_within(dir: &Path, name: &str) -> Result<PathBuf> {
    ensure!(
        !name.split('/').any(|part| matches!(part, "" | "." | "..")),
        "the server sent {name:?}, which is not a file's name"
    );
    for (end, _) in name.match_indices('/') {
        let folder = dir.join(&name[..end]);
        ensure!(
            !folder.symlink_metadata().is_ok_and(|found| !found.is_dir()),
            "cannot save {name}: {} is a link or a file, and not a folder",
            folder.display()
        );
    }
    Ok(dir.join(name))
}

fn names(task: &Task) -> String {
    view::excerpt(&task.files.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", "))
}

async fn save(session: &Session, task: &Task, file: &File, path: &Path, force: bool) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // The mode that any new file gets, less the umask.
    let (partial, partial_path) = tempfile::Builder::new()
        .prefix(".taskyard-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?
        .into_parts();
    let bar = ProgressBar::new(file.size)
        .with_style(ProgressStyle::with_template(BAR)?.progress_chars("=> "))
        .with_message(output::plain(&file.name))
        .with_finish(ProgressFinish::AndClear);
    let writer =
        InspectWriter::new(tokio::fs::File::from(partial), |part| bar.inc(part.len() as u64));
    tokio::select! {
        downloaded = session.client.download(task, &file.name, writer) => downloaded?,
        // Caught so that the partial file is removed.
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
    // Checked again, since on some disks two names that differ only in case are one file.
    let saved =
        if force { partial_path.persist(path) } else { partial_path.persist_noclobber(path) };
    Ok(saved.map_err(|error| error.error)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_the_folder() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["../a", "a/../../b", "/etc/a", "a//b", "./a", "a/", "..", ""] {
            assert!(path_within(dir.path(), name).is_err(), "{name}");
        }
        assert_eq!(path_within(dir.path(), "a/..b").unwrap(), dir.path().join("a/..b"));
    }
}
