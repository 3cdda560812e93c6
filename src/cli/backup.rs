//! `taskyard backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{output, serve::Storage};

#[derive(Args)]
#[command(after_help = "Run it on the server's machine, with the settings that `serve` has.

Examples:
  taskyard backup monday.tar
  mkdir restored && tar -xf monday.tar -C restored && taskyard serve -c taskyard.toml --data-dir restored")]
pub struct Backup {
    /// The tar archive to create
    file: PathBuf,
    #[command(flatten)]
    storage: Storage,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let config = self.storage.settings()?;
        let saved = tokio::runtime::Runtime::new()?.block_on(crate::backup(&config, &self.file))?;
        let files = saved.files.map_or("left in S3".into(), |files| files.to_string());
        let (name, tasks) = (self.file.display(), saved.tasks);
        output::line(format_args!("wrote {name} (tasks: {tasks}, result files: {files})"))
    }
}
