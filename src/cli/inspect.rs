//! `taskyard get` and `taskyard list`.

use std::pin::pin;

use anyhow::{Result, bail};
use clap::Args;
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use indicatif::HumanBytes;

use super::{
    filter::FilterFlags,
    output,
    session::Session,
    view::{self, or_blank},
};
use crate::{
    Client,
    client::Error,
    proto::{Attempt, Counts, Filter, ListRequest, State, Task, TaskSpec, task::Outcome},
};

/// How many of a task's dependencies, and of its children, `get` shows.
const RELATIVES: usize = 20;
const PAGE: usize = 1_000;

#[derive(Args)]
#[command(after_help = "Examples:
  taskyard get export-2030-01
  taskyard get export-2030-01 --result > result.json")]
pub struct Get {
    /// The task
    id: String,
    /// Print only its result, byte for byte
    #[arg(long, conflicts_with = "json")]
    result: bool,
    /// Print only its payload, byte for byte
    #[arg(long, conflicts_with_all = ["json", "result"])]
    payload: bool,
}

impl Get {
    pub async fn run(self, session: &Session) -> Result<()> {
        let task = session.client.get(&self.id).await?;
        if self.payload {
            return view::spec(&task).payload.as_ref().map_or(Ok(()), output::payload);
        }
        match &task.outcome {
            Some(Outcome::Result(result)) if self.result => output::payload(result),
            _ if self.result && task.state() == State::Succeeded => Ok(()),
            _ if self.result => bail!("task {} has no result: {}", task.id, view::state(&task)),
            _ if session.json => output::json(&task),
            _ => describe(&session.client, &task).await,
        }
    }
}

async fn describe(client: &Client, task: &Task) -> Result<()> {
    summary(task)?;
    if let Some(Outcome::Failure(failure)) = &task.outcome {
        output::text(&format!("\nFailure\n{}\n", view::failure(failure)))?;
    }
    let header = ["#", "WORKER", "STARTED", "ENDED", "OUTCOME"];
    let attempts = task.attempts.iter().map(|attempt| attempt_row(task, attempt));
    section("Attempts", header, attempts.collect())?;
    let files = task.files.iter().map(|file| {
        [file.name.clone(), HumanBytes(file.size).to_string(), file.content_type.clone()]
    });
    section("Files", ["NAME", "SIZE", "TYPE"], files.collect())?;

    let header = ["ID", "KIND", "STATE", "PROGRESS", "AFTER"];
    let needed = &view::spec(task).depends_on;
    let rows =
        try_join_all(needed.iter().take(RELATIVES).map(|id| dependency_row(client, id))).await?;
    section(&heading("Depends on", rows.len(), needed.len() as u64), header, rows)?;
    if let Some(counts) = &task.children {
        let rows = children(client, &task.id, counts).await?;
        section(
            &heading("Children", rows.len(), view::numbers(counts).iter().sum()),
            header,
            rows,
        )?;
    }
    Ok(())
}

fn summary(task: &Task) -> Result<()> {
    let spec = view::spec(task);
    let result = match &task.outcome {
        Some(Outcome::Result(result)) => view::payload(result),
        _ => String::new(),
    };
    output::fields([
        ("Id", task.id.clone()),
        ("Title", spec.title.clone()),
        ("Kind", spec.kind.clone()),
        ("Queue", spec.queue.clone()),
        ("Key", spec.key.clone()),
        ("Unique", or_blank(spec.unique.as_ref(), view::unique)),
        ("Priority", or_blank((spec.priority != 0).then_some(spec.priority), |n| n.to_string())),
        ("Labels", view::labels(&spec.labels)),
        ("Parent", spec.parent_id.clone()),
        ("On finish", spec.on_finish.clone()),
        ("State", view::state(task)),
        ("Progress", or_blank(task.progress.as_ref(), view::progress)),
        ("Children", or_blank(task.children.as_ref(), view::counts)),
        ("Spawns", or_blank((task.spawns > 0).then_some(task.spawns), |n| n.to_string())),
        ("Created", view::time(task.create_time)),
        ("Due", view::time(task.next_run_time)),
        ("Expires", view::time(task.expire_time)),
        ("Started", view::time(task.start_time)),
        ("Ended", view::time(task.end_time)),
        ("Took", view::duration(task.run_duration)),
        ("Payload", or_blank(spec.payload.as_ref(), view::payload)),
        ("Result", result),
    ])
}

fn section<const N: usize>(title: &str, header: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    output::text(&format!("\n{title}\n"))?;
    output::table(Some(header), rows)
}

fn heading(title: &str, shown: usize, total: u64) -> String {
    if (shown as u64) < total { format!("{title} ({shown} of {total})") } else { title.into() }
}

fn attempt_row(task: &Task, attempt: &Attempt) -> [String; 5] {
    let gave_result = task.state() == State::Succeeded && task.attempts.last() == Some(attempt);
    let outcome = match (&attempt.failure, attempt.end_time) {
        (Some(failure), _) => view::headline(&view::failure(failure)),
        (None, Some(_)) if task.spawns > 0 && !gave_result => "spawned".into(),
        (None, Some(_)) => "succeeded".into(),
        (None, None) => "running".into(),
    };
    let (started, ended) = (view::time(attempt.start_time), view::time(attempt.end_time));
    [attempt.number.to_string(), attempt.worker.clone(), started, ended, outcome]
}

fn relative_row(task: &Task) -> [String; 5] {
    let TaskSpec { kind, depends_on, .. } = view::spec(task);
    let progress = or_blank(task.progress.as_ref(), view::amount);
    [
        task.id.clone(),
        kind.clone(),
        view::state(task),
        progress,
        view::excerpt(&depends_on.join(", ")),
    ]
}

async fn dependency_row(client: &Client, id: &str) -> Result<[String; 5], Error> {
    match client.get(id).await {
        Err(error) if error.code() == Some(tonic::Code::NotFound) => {
            Ok([id, "", "removed", "", ""].map(String::from))
        }
        found => found.map(|task| relative_row(&task)),
    }
}

/// All the children in order or, of too many to show, those that failed or run if there are any.
async fn children(client: &Client, id: &str, counts: &Counts) -> Result<Vec<[String; 5]>, Error> {
    let mut filter = Filter { parent_id: Some(id.into()), ..Filter::default() };
    let total: u64 = view::numbers(counts).iter().sum();
    if total > RELATIVES as u64 && counts.failed + counts.running > 0 {
        filter.states = vec![State::Failed.into(), State::Running.into()];
    }
    let request = ListRequest { page_size: RELATIVES as i32, ..filter.into() };
    let newest: Vec<_> = client.list(request).take(RELATIVES).try_collect().await?;
    Ok(newest.iter().rev().map(relative_row).collect())
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  taskyard list --state failed --created-after "1h ago"
  taskyard list --label user=42 --all --json"#)]
pub struct List {
    /// Stop after this many
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    limit: usize,
    /// List every match
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Include payloads and results in the JSON
    #[arg(long, requires = "json")]
    full: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl List {
    pub async fn run(self, session: &Session) -> Result<()> {
        let limit = if self.all { usize::MAX } else { self.limit };
        // One more than is shown tells whether there are more.
        let page_size = (limit.min(PAGE - 1) + 1) as i32;
        let request =
            ListRequest { page_size, full: self.full, ..Filter::from(self.filter).into() };
        let mut tasks = pin!(session.client.list(request));
        let header =
            ["ID", "KIND", "QUEUE", "STATE", "PROGRESS", "CREATED", "TOOK", "TITLE", "CAUSE"];
        let mut pages = tasks.as_mut().take(limit).try_chunks(if session.json { 1 } else { PAGE });
        let mut shown = 0;
        while let Some(page) = pages.try_next().await.map_err(|error| error.1)? {
            shown += page.len();
            session.show_all(&page, header, task_row)?;
        }
        if shown == limit && tasks.try_next().await?.is_some() {
            output::note("there are more; use --limit or --all");
        } else if shown == 0 && !session.json {
            output::note("no tasks match");
        }
        Ok(())
    }
}

fn task_row(task: &Task) -> [String; 9] {
    let spec = view::spec(task);
    let cause = match &task.outcome {
        Some(Outcome::Failure(failure)) if task.state() == State::Failed => {
            view::headline(&view::failure(failure))
        }
        _ => String::new(),
    };
    [
        task.id.clone(),
        spec.kind.clone(),
        spec.queue.clone(),
        view::state(task),
        or_blank(task.progress.as_ref(), view::amount),
        view::time(task.create_time),
        view::duration(task.run_duration),
        spec.title.clone(),
        cause,
    ]
}
