//! `taskyard release`, `update`, `cancel`, `retry`, `delete` and `share`.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use prost_types::{Duration, Timestamp};

use super::{filter::FilterFlags, output, parse, payload, session::Session, view};
use crate::proto::{
    CancelRequest, DeleteRequest, Filter, RetryRequest, ShareRequest, Task, UpdateRequest,
    cancel_request, delete_request, retry_request, share_request, update_request,
};

/// Tasks named by id, or by a filter.
#[derive(Args)]
#[command(about = None, long_about = None)]
struct Chosen {
    /// The tasks; leave this out to use a filter
    #[arg(value_name = "ID", conflicts_with = "filter")]
    ids: Vec<String>,
    /// Only count the tasks that would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Chosen {
    /// A request's target for each id, or the one for the filter.
    fn targets<T>(self, by_id: fn(String) -> T, by_filter: fn(Filter) -> T) -> Result<Vec<T>> {
        if !self.ids.is_empty() {
            return Ok(self.ids.into_iter().map(by_id).collect());
        }
        Ok(vec![by_filter(required(self.filter)?)])
    }
}

fn required(flags: FilterFlags) -> Result<Filter> {
    let filter = Filter::from(flags);
    ensure!(
        filter != Filter::default(),
        "give a task's id, or a filter such as --label or --state"
    );
    // These would match every task that has no key, no parent or no dependency.
    for (flag, value) in [
        ("--key", &filter.key),
        ("--parent", &filter.parent_id),
        ("--depends-on", &filter.depends_on),
    ] {
        ensure!(value.as_deref() != Some(""), "{flag} is empty; is a variable unset?");
    }
    Ok(filter)
}

fn state_line(task: &Task) -> Result<()> {
    output::line(format_args!("{} {}", task.id, view::state(task)))
}

/// Says what became of a task that was named, or else how many changed.
fn report(
    [verb, done]: [&str; 2],
    dry_run: bool,
    [count, relatives, spared]: [u64; 3],
    task: Option<&Task>,
) -> Result<()> {
    let mut others = String::new();
    if relatives > 0 {
        others += &format!(
            ", with {relatives} related {}",
            if relatives == 1 { "task" } else { "tasks" }
        );
    }
    if spared > 0 {
        others +=
            &format!(", sparing {spared} that {}", if spared == 1 { "matches" } else { "match" });
    }
    match task {
        _ if dry_run => output::line(format_args!("would {verb} {}{others}", view::tasks(count))),
        Some(task) if count > 0 => {
            output::line(format_args!("{} {}{others}", task.id, view::state(task)))
        }
        Some(task) => output::line(format_args!("{} {}, unchanged", task.id, view::state(task))),
        None => output::line(format_args!("{done} {}{others}", view::tasks(count))),
    }
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  taskyard release approval-7 --payload '{"approved": true}'
  taskyard submit group --id import --hold
  taskyard submit --file rows.jsonl --parent import
  taskyard release import"#)]
pub struct Release {
    /// The tasks
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Replace the payload; - is standard input
    #[arg(long, allow_negative_numbers = true)]
    payload: Option<String>,
    /// The new payload's type
    #[arg(long, value_name = "TYPE", requires = "payload")]
    content_type: Option<String>,
}

impl Release {
    pub async fn run(self, session: &Session) -> Result<()> {
        let payload =
            self.payload.map(|given| payload::read(given, self.content_type)).transpose()?;
        for id in &self.ids {
            let task = match &payload {
                Some(payload) => session.client.release_with(id, payload.clone()).await?,
                None => session.client.release(id).await?,
            };
            session.show(&task, state_line)?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "Only waiting and queued tasks change.

Examples:
  taskyard update export-2030-01 --now
  taskyard update --queue exports --key acme --priority 10 --dry-run")]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Update {
    /// The new priority; within a queue, higher starts first
    #[arg(long, value_name = "N", allow_negative_numbers = true, group = "change")]
    priority: Option<i32>,
    /// Start no sooner than this time, in place of any delay or backoff
    #[arg(long, value_name = "TIME", value_parser = parse::time, group = "change")]
    run_time: Option<Timestamp>,
    /// End any delay or backoff
    #[arg(long, conflicts_with = "run_time", group = "change")]
    now: bool,
    #[command(flatten)]
    tasks: Chosen,
}

impl Update {
    pub async fn run(self, session: &Session) -> Result<()> {
        use update_request::Target;
        let (dry_run, priority) = (self.tasks.dry_run, self.priority);
        let run_time = self.now.then(|| SystemTime::now().into()).or(self.run_time);
        for target in self.tasks.targets(Target::Id, Target::Filter)? {
            let request = UpdateRequest { target: Some(target), dry_run, priority, run_time };
            session.show(session.client.tasks().update(request).await?.get_ref(), |reply| {
                report(
                    ["update", "updated"],
                    dry_run,
                    [reply.count, 0, reply.spared],
                    reply.task.as_ref(),
                )
            })?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  taskyard cancel export-2030-01
  taskyard cancel --label user=42 --dry-run")]
pub struct Cancel {
    #[command(flatten)]
    tasks: Chosen,
}

impl Cancel {
    pub async fn run(self, session: &Session) -> Result<()> {
        use cancel_request::Target;
        let dry_run = self.tasks.dry_run;
        for target in self.tasks.targets(Target::Id, Target::Filter)? {
            cancel(session, target, dry_run).await?;
        }
        Ok(())
    }
}

pub async fn cancel(
    session: &Session,
    target: cancel_request::Target,
    dry_run: bool,
) -> Result<()> {
    let request = CancelRequest { target: Some(target), dry_run };
    session.show(session.client.tasks().cancel(request).await?.get_ref(), |reply| {
        report(
            ["cancel", "cancelled"],
            dry_run,
            [reply.count, reply.relatives, reply.spared],
            reply.task.as_ref(),
        )
    })
}

#[derive(Args)]
#[command(after_help = r#"A pipeline runs again from the steps that failed.

Examples:
  taskyard retry export-2030-01 --payload '{"month": "2030-02"}'
  taskyard retry --queue exports --state failed"#)]
pub struct Retry {
    /// Replace the payload, and drop the checkpoint; - is standard input
    #[arg(long, requires = "ids", conflicts_with = "filter", allow_negative_numbers = true)]
    payload: Option<String>,
    /// The new payload's type
    #[arg(long, value_name = "TYPE", requires = "payload")]
    content_type: Option<String>,
    #[command(flatten)]
    tasks: Chosen,
}

impl Retry {
    pub async fn run(self, session: &Session) -> Result<()> {
        use retry_request::Target;
        let payload =
            self.payload.map(|given| payload::read(given, self.content_type)).transpose()?;
        let dry_run = self.tasks.dry_run;
        for target in self.tasks.targets(Target::Id, Target::Filter)? {
            let request = RetryRequest { target: Some(target), dry_run, payload: payload.clone() };
            session.show(session.client.tasks().retry(request).await?.get_ref(), |reply| {
                report(
                    ["retry", "retried"],
                    dry_run,
                    [reply.count, reply.relatives, reply.spared],
                    reply.task.as_ref(),
                )
            })?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = r#"Examples:
  taskyard delete export-2030-01
  taskyard delete --state succeeded --created-before "7d ago" --dry-run"#)]
pub struct Delete {
    #[command(flatten)]
    tasks: Chosen,
}

impl Delete {
    pub async fn run(self, session: &Session) -> Result<()> {
        use delete_request::Target;
        let dry_run = self.tasks.dry_run;
        for target in self.tasks.targets(Target::Id, Target::Filter)? {
            let request = DeleteRequest { target: Some(target), dry_run };
            session.show(session.client.tasks().delete(request).await?.get_ref(), |reply| {
                report(
                    ["delete", "deleted"],
                    dry_run,
                    [reply.count, reply.relatives, reply.spared],
                    None,
                )
            })?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "A filter covers later tasks too, and must name a key, a label or a parent.

Examples:
  taskyard share export-2030-01
  taskyard share --label user=42 --ttl 7d
  curl --json '{}' $(taskyard share approval-7 --may-release)")]
pub struct Share {
    /// The task; leave this out to use a filter
    #[arg(conflicts_with = "filter")]
    id: Option<String>,
    /// How long the link works, up to 30d [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse::span)]
    ttl: Option<Duration>,
    /// Print a URL that releases the held task, with a POST's body as its payload. Without --ttl it
    /// works until the task's expiry, and 30d at most
    #[arg(long, requires = "id", conflicts_with = "filter")]
    may_release: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Share {
    pub async fn run(self, session: &Session) -> Result<()> {
        let target = match self.id {
            Some(id) => share_request::Target::Id(id),
            None => share_request::Target::Filter(required(self.filter)?),
        };
        let request =
            ShareRequest { target: Some(target), ttl: self.ttl, may_release: self.may_release };
        session.show(session.client.tasks().share(request).await?.get_ref(), |link| {
            let page = format!("{}{}", session.origin, link.path);
            let expires = view::time(link.expire_time);
            if self.may_release {
                ensure!(
                    !link.release_path.is_empty(),
                    "the server made no release URL; upgrade it"
                );
                output::line(format_args!("{}{}", session.origin, link.release_path))?;
                output::note(format_args!("its page is {page}, which expires {expires}"));
            } else {
                output::line(page)?;
                output::note(format_args!("expires {expires}"));
            }
            Ok(())
        })
    }
}
