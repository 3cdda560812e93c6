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
    /// Which of its files [default: all]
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
            let saved = save(session, &task, file, &path).await;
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
        let find = |name: &String| {
            let file = task.files.iter().find(|file| file.name == *name);
            file.with_context(|| {
                format!("task {} has no file {name:?}, only {}", task.id, names(task))
            })
        };
        self.names.iter().map(find).collect()
    }

    fn path(&self, file: &File) -> Result<PathBuf> {
        let is_bare = Path::new(&file.name).file_name().is_some_and(|name| *name == *file.name);
        ensure!(is_bare, "the server sent {:?}, which is not a file's name", file.name);
        let path = self.output.clone().unwrap_or_else(|| self.dir.join(&file.name));
        match path.symlink_metadata() {
            Ok(found) if !found.is_file() => bail!("{} is not a regular file", path.display()),
            Ok(_) if !self.force => bail!("{} exists; --force replaces it", path.display()),
            _ => Ok(path),
        }
    }
}

fn names(task: &Task) -> String {
    view::excerpt(&task.files.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", "))
}

async fn save(session: &Session, task: &Task, file: &File, path: &Path) -> Result<()> {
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
    Ok(partial_path.persist(path).map_err(|error| error.error)?)
}
