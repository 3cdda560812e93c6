//! `taskyard copy`.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{output, parse, view};
use crate::config::address::check_password;

const BAR: &str = "[{bar:30}] {human_pos}/{human_len} tasks, {eta} left";

#[derive(Args)]
#[command(
    after_help = "Stop every node first. The target must hold no tasks. Result files are not moved.

Examples:
  taskyard copy --from sqlite://taskyard-data/taskyard.db --to postgres://taskyard@db/app
  TASKYARD_COPY_TO=mysql://user:password@db/app taskyard copy --from sqlite://old.db"
)]
pub struct CopyService {
    /// The database to read, as sqlite://FILE, postgres://… or mysql://…
    #[arg(long, env = "TASKYARD_COPY_FROM", hide_env_values = true, value_name = "URL")]
    #[arg(value_parser = parse::line)]
    from: String,
    /// The database to fill; the variables keep passwords out of the process list
    #[arg(long, env = "TASKYARD_COPY_TO", hide_env_values = true, value_name = "URL")]
    #[arg(value_parser = parse::line)]
    to: String,
    /// Taken only so that clap does not quote a URL whose flag was left out.
    #[arg(hide = true)]
    stray: Vec<String>,
}

impl CopyService {
    pub fn run(self) -> Result<()> {
        ensure!(self.stray.is_empty(), "give one URL after --from, and one after --to");
        for (flag, url) in [("--from", &self.from), ("--to", &self.to)] {
            ensure!(!url.is_empty(), "{flag} is empty; is a variable unset?");
            check_password(url).map_err(|why| anyhow!("{flag} {why}"))?;
        }
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(BAR)?.progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        let progress = move |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        let copying = crate::copy::copy(&self.from, &self.to, progress);
        let copied = tokio::runtime::Runtime::new()?.block_on(copying)?;
        output::line(format_args!(
            "copied {}; result files were not moved, so start the new service with the same \
             `files`, or the same data directory if that is unset",
            view::tasks(copied)
        ))
    }
}
