//! `taskyard queue`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};

use super::{
    control, output, parse,
    session::{Session, all_pages},
    settings::{self, Setting, rate, value, with_burst},
    view::{self, or_blank},
};
use crate::proto::{
    self, DeleteQueueRequest, Filter, GetQueueRequest, ListQueuesRequest, Queue, QueueSettings,
    Rate, State, UpdateQueueRequest, cancel_request::Target,
};

#[derive(Args)]
#[command(after_help = "Examples:
  taskyard queue set exports --concurrency 5 --capacity 20
  taskyard queue set crm --rate 10/s
  taskyard queue pause exports && taskyard queue wait exports")]
pub struct Queues {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the queues with their counts
    List,
    /// Show a queue's settings and counts
    Get {
        /// The queue
        name: String,
    },
    /// Change a queue's settings, and create it if need be
    #[command(after_help = "Settings that are not named stay as they are.

Examples:
  taskyard queue set exports --concurrency 5 --max-concurrency 10 --capacity 20
  taskyard queue set crm --rate 600/m --burst 10 --key-concurrency 1
  taskyard queue set crm --unset rate")]
    Set {
        /// The queue
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Start no more of its tasks; running ones carry on
    Pause {
        /// The queue
        name: String,
    },
    /// Start its tasks again
    Resume {
        /// The queue
        name: String,
    },
    /// Cancel its waiting and queued tasks, sparing running ones and their parents
    Clear {
        /// The queue
        name: String,
        /// Only count the tasks that would be cancelled
        #[arg(long)]
        dry_run: bool,
    },
    /// Return when nothing runs and, unless it is paused, nothing is unfinished
    Wait {
        /// The queue
        name: String,
        /// Fail after this long
        #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
        timeout: Option<Duration>,
    },
    /// Remove a queue that holds no tasks
    Delete {
        /// The queue
        name: String,
    },
}

#[derive(Args)]
#[command(about = None, long_about = None)]
struct Settings {
    /// Tasks running at once
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// What that limit rises to while more than --capacity tasks are queued
    #[arg(long, value_name = "N")]
    max_concurrency: Option<u32>,
    /// How long a slot so added is kept unused [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse::span)]
    keep_alive: Option<prost_types::Duration>,
    /// Tasks that may queue beyond those running; needs --concurrency
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,
    /// What a submit to a full queue does [default: reject]
    #[arg(long, value_name = "ACTION")]
    when_full: Option<WhenFull>,
    /// Attempts started, such as 10/s or 100/15m
    #[arg(long, value_parser = parse::rate)]
    rate: Option<Rate>,
    /// How many may start together within --rate [default: 1]
    #[arg(long, value_name = "N", requires = "rate")]
    burst: Option<u32>,
    /// Tasks running at once for each key
    #[arg(long, value_name = "N")]
    key_concurrency: Option<u32>,
    /// Attempts started for each key
    #[arg(long, value_name = "RATE", value_parser = parse::rate)]
    key_rate: Option<Rate>,
    /// How many may start together within --key-rate [default: 1]
    #[arg(long, value_name = "N", requires = "key_rate")]
    key_burst: Option<u32>,
    /// Queued tasks for each key
    #[arg(long, value_name = "N")]
    key_capacity: Option<u64>,
    /// Run each key's tasks one at a time and in order, through retries
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    ordered: Option<bool>,
    /// Also keep within this other queue's concurrency, rate and pause
    #[arg(long, value_name = "QUEUE", value_parser = NonEmptyStringValueParser::new())]
    within: Option<String>,
    /// How long finished tasks are kept [default: the server's setting]
    #[arg(long, value_name = "DURATION", value_parser = parse::span)]
    retention: Option<prost_types::Duration>,
    /// Remove these settings, named as their flags are
    #[arg(long, value_name = "SETTING", value_delimiter = ',')]
    unset: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum WhenFull {
    Reject,
    Wait,
}

impl Settings {
    fn request(self, name: String) -> Result<UpdateQueueRequest> {
        let settings = QueueSettings {
            paused: None,
            concurrency: self.concurrency,
            max_concurrency: self.max_concurrency,
            keep_alive: self.keep_alive,
            capacity: self.capacity,
            when_full: i32::from(match self.when_full {
                None => proto::WhenFull::Unspecified,
                Some(WhenFull::Reject) => proto::WhenFull::Reject,
                Some(WhenFull::Wait) => proto::WhenFull::Wait,
            }),
            rate: with_burst(self.rate, self.burst),
            key_concurrency: self.key_concurrency,
            key_rate: with_burst(self.key_rate, self.key_burst),
            retention: self.retention,
            key_capacity: self.key_capacity,
            ordered: self.ordered,
            within: self.within,
        };
        Ok(UpdateQueueRequest {
            name,
            update_mask: Some(settings::mask(&describe(&settings), &self.unset)?),
            settings: Some(settings),
            allow_missing: true,
        })
    }
}

impl Queues {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut queues = session.client.queues();
        match self.action {
            Action::List => list(session).await,
            Action::Get { name } => {
                let reply = queues.get_queue(GetQueueRequest { name }).await?;
                session.show(&reply.into_inner().queue.unwrap_or_default(), show)
            }
            Action::Set { name, settings } => update(session, settings.request(name)?).await,
            Action::Pause { name } => update(session, pause(name, true)).await,
            Action::Resume { name } => update(session, pause(name, false)).await,
            Action::Clear { name, dry_run } => {
                // A filter on a mistyped name would match nothing, and look like success.
                queues.get_queue(GetQueueRequest { name: name.clone() }).await?;
                let states = vec![State::Waiting.into(), State::Queued.into()];
                let filter = Filter { queue: Some(name), states, ..Filter::default() };
                control::cancel(session, Target::Filter(filter), dry_run).await
            }
            Action::Wait { name, timeout } => {
                let drained = session.client.drained(&name);
                let drained = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), drained).await;
                let queue =
                    drained.ok().with_context(|| format!("queue {name} is still busy"))??;
                session.show(&queue, show)
            }
            Action::Delete { name } => {
                let reply = queues.delete_queue(DeleteQueueRequest { name: name.clone() }).await?;
                session
                    .show(reply.get_ref(), |_| output::line(format_args!("deleted queue {name}")))
            }
        }
    }
}

fn pause(name: String, paused: bool) -> UpdateQueueRequest {
    let settings = QueueSettings { paused: Some(paused), ..QueueSettings::default() };
    UpdateQueueRequest { name, settings: Some(settings), ..UpdateQueueRequest::default() }
}

async fn update(session: &Session, request: UpdateQueueRequest) -> Result<()> {
    let reply = session.client.queues().update_queue(request).await?;
    session.show(&reply.into_inner().queue.unwrap_or_default(), show)
}

async fn list(session: &Session) -> Result<()> {
    let queues = all_pages(async |page_token| {
        let request = ListQueuesRequest { page_size: 0, page_token };
        let page = session.client.queues().list_queues(request).await?.into_inner();
        Ok((page.queues, page.next_page_token))
    });
    let header = [
        "NAME",
        "STATE",
        "WAITING",
        "QUEUED",
        "RUNNING",
        "SUCCEEDED",
        "FAILED",
        "CANCELLED",
        "OLDEST",
        "LIMITS",
    ];
    session.show_all(&queues.await?, header, |queue| {
        let [waiting, queued, running, succeeded, failed, cancelled] =
            view::numbers(&queue.counts.unwrap_or_default()).map(|count| count.to_string());
        let (name, state, oldest) =
            (queue.name.clone(), state(queue), view::duration(queue.oldest_queued_age));
        let limits = settings::summary(&describe(&queue.settings.clone().unwrap_or_default()));
        [name, state, waiting, queued, running, succeeded, failed, cancelled, oldest, limits]
    })
}

fn state(queue: &Queue) -> String {
    if queue.settings.as_ref().is_some_and(|settings| settings.paused()) {
        "paused"
    } else {
        "active"
    }
    .into()
}

fn show(queue: &Queue) -> Result<()> {
    let settings = queue.settings.clone().unwrap_or_default();
    let raised = queue.current_concurrency.filter(|now| Some(*now) != settings.concurrency);
    let status = [
        ("name", queue.name.clone()),
        ("state", state(queue)),
        ("tasks", or_blank(queue.counts.as_ref(), view::counts)),
        ("oldest_queued_age", view::duration(queue.oldest_queued_age)),
        ("current_concurrency", or_blank(raised, |limit| limit.to_string())),
    ];
    output::fields(status.into_iter().chain(describe(&settings)))
}

fn describe(settings: &QueueSettings) -> [Setting; 12] {
    let when_full = match settings.when_full() {
        proto::WhenFull::Unspecified => "",
        proto::WhenFull::Reject => "reject",
        proto::WhenFull::Wait => "wait",
    };
    [
        ("concurrency", value(settings.concurrency)),
        ("max_concurrency", value(settings.max_concurrency)),
        ("keep_alive", view::duration(settings.keep_alive)),
        ("capacity", value(settings.capacity)),
        ("when_full", when_full.into()),
        ("rate", rate(settings.rate)),
        ("key_concurrency", value(settings.key_concurrency)),
        ("key_rate", rate(settings.key_rate)),
        ("key_capacity", value(settings.key_capacity)),
        ("ordered", value(settings.ordered)),
        ("within", value(settings.within.as_ref())),
        ("retention", view::duration(settings.retention)),
    ]
}
