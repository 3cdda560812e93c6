//! `taskyard watch` and `taskyard logs`.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use clap::Args;
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{output, session::Session, view};
use crate::proto::{FailureReason, State, Task, task::Outcome};

const BAR: &str = "{spinner} {prefix} [{bar:30}] {pos}/{len} {elapsed} {wide_msg}";
const SPINNER: &str = "{spinner} {prefix} {elapsed} {wide_msg}";
/// With no terminal, progress is a line at most this often.
const LINE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(after_help = "Progress goes to standard error. Leaving does not stop the task.

Example:
  taskyard watch export-2030-01 > result.json")]
pub struct Watch {
    /// The task
    id: String,
}

impl Watch {
    pub async fn run(self, session: &Session) -> Result<()> {
        to_the_end(session, &self.id).await
    }
}

/// Shows a task's progress and then its result. It is an error if the task does not succeed.
pub async fn to_the_end(session: &Session, id: &str) -> Result<()> {
    let mut updates = pin!(session.client.watch(id));
    let mut display = Display::new();
    let mut task = Task::default();
    while let Some(update) = updates.try_next().await? {
        task = update;
        session.show(&task, |task| display.update(task))?;
    }
    drop(display);
    if !session.json {
        conclude(&task)?;
    }
    match task.state() {
        State::Succeeded => Ok(()),
        State::Cancelled => bail!("task {} was cancelled", task.id),
        _ => bail!("task {} failed: {}", task.id, view::headline(&cause(&task))),
    }
}

fn cause(task: &Task) -> String {
    match &task.outcome {
        Some(Outcome::Failure(failure))
            if failure.message.is_empty() || failure.reason() == FailureReason::Expired =>
        {
            view::failure(failure)
        }
        Some(Outcome::Failure(failure)) => failure.message.clone(),
        _ => String::new(),
    }
}

fn conclude(task: &Task) -> Result<()> {
    if task.state() != State::Succeeded {
        // After its first line, a command's failure holds the end of its log.
        cause(task).lines().skip(1).for_each(|line| output::note(format_args!("  {line}")));
        return Ok(());
    }
    let took =
        view::or_blank(task.run_duration, |took| format!(" in {}", view::duration(Some(took))));
    output::note(format_args!("{} succeeded{took}", task.id));
    if !task.files.is_empty() {
        output::note(format_args!("save its files with: taskyard download {}", task.id));
    }
    match &task.outcome {
        Some(Outcome::Result(result)) => output::payload(result),
        _ => Ok(()),
    }
}

/// A live bar on a terminal, and otherwise occasional lines.
struct Display {
    bar: ProgressBar,
    /// The state that was last printed as a line, and when.
    printed: Option<(String, Instant)>,
}

impl Display {
    fn new() -> Self {
        Display {
            bar: ProgressBar::no_length().with_finish(ProgressFinish::AndClear),
            printed: None,
        }
    }

    fn update(&mut self, task: &Task) -> Result<()> {
        if task.state().is_final() {
            return Ok(());
        }
        let mut state = view::state(task);
        if let Some(attempt) = task.attempts.last().filter(|attempt| attempt.number > 1) {
            state += &format!(", attempt {}", attempt.number);
        }
        let progress = task.progress.clone().unwrap_or_default();
        let children = view::or_blank(task.children.as_ref(), view::counts);
        let detail = |text: String| format!("{text} {children}").trim().to_owned();

        if self.bar.is_hidden() {
            let is_fresh =
                |(last, at): &(String, Instant)| *last == state && at.elapsed() < LINE_INTERVAL;
            if !self.printed.as_ref().is_some_and(is_fresh) {
                let detail = detail(view::progress(&progress));
                output::note(format!("{} {state} {detail}", task.id).trim_end());
                self.printed = Some((state, Instant::now()));
            }
            return Ok(());
        }
        let (template, message) = match progress.total {
            0 => (SPINNER, view::progress(&progress)),
            _ => (BAR, progress.message),
        };
        self.bar.set_style(ProgressStyle::with_template(template)?.progress_chars("=> "));
        let is_first = self.bar.prefix().is_empty();
        if is_first {
            output::note(format_args!("watching {}", task.id));
        }
        self.bar.update(|bar| {
            bar.set_len(progress.total);
            bar.set_pos(progress.done);
        });
        self.bar.set_prefix(state);
        self.bar.set_message(output::plain(&detail(message)));
        if is_first {
            self.bar.enable_steady_tick(Duration::from_millis(100));
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  taskyard logs export-2030-01 --follow
  taskyard logs export-2030-01 --attempt 1")]
pub struct Logs {
    /// The task
    id: String,
    /// Which attempt, counting from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Keep printing until the task, or the chosen attempt, ends
    #[arg(long, short)]
    follow: bool,
    /// Pass control characters, such as colours, through as they are
    #[arg(long)]
    raw: bool,
}

impl Logs {
    pub async fn run(self, session: &Session) -> Result<()> {
        let log = session.client.logs(&self.id, self.attempt.unwrap_or(0), self.follow).await?;
        let mut log = pin!(log);
        let mut attempt = None;
        // A quiet stream sends empty parts, to keep proxies from closing it.
        while let Some(part) = log.try_next().await? {
            if part.text.is_empty() {
                continue;
            }
            session.show(&part, |part| {
                if attempt.replace(part.attempt).is_some_and(|last| last != part.attempt) {
                    output::note(format_args!("--- attempt {} ---", part.attempt));
                }
                if self.raw {
                    output::bytes(part.text.as_bytes())
                } else {
                    output::text(&part.text)
                }
            })?;
        }
        Ok(())
    }
}
