//! `taskyard key`.

use anyhow::Result;
use clap::{Args, Subcommand, value_parser};
use futures::TryStreamExt;

use super::{
    output, parse,
    session::Session,
    settings::{self, Setting, rate, value, with_burst},
    view::{self, or_blank},
};
use crate::proto::{Key, KeySettings, Rate, UpdateKeyRequest};

#[derive(Args)]
#[command(after_help = "Examples:
  taskyard key list exports
  taskyard key set exports acme --weight 3 --concurrency 10
  taskyard key pause exports spammer")]
pub struct Keys {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List a queue's keys that have settings, or queued or running tasks
    List {
        /// The queue
        queue: String,
    },
    /// Give one key its own share and limits, in place of the queue's limits for each key
    #[command(after_help = "Settings that are not named stay as they are.

Examples:
  taskyard key set exports acme --weight 3 --rate 100/m
  taskyard key set exports acme --unset weight,rate")]
    Set {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        settings: Settings,
    },
    /// Start no more of its tasks; running ones carry on
    Pause(Named),
    /// Start its tasks again
    Resume(Named),
}

#[derive(Args)]
#[command(about = None, long_about = None)]
struct Named {
    /// The queue
    queue: String,
    /// The key
    key: String,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
struct Settings {
    /// Its share: a key of weight 3 gets three starts for each of a key of weight 1 [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    weight: Option<u32>,
    /// Its tasks running at once
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// Its attempts started, such as 10/s or 100/15m
    #[arg(long, value_parser = parse::rate)]
    rate: Option<Rate>,
    /// How many may start together within --rate [default: 1]
    #[arg(long, value_name = "N", requires = "rate")]
    burst: Option<u32>,
    /// Its queued tasks
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,
    /// Remove these settings, named as their flags are
    #[arg(long, value_name = "SETTING", value_delimiter = ',')]
    unset: Vec<String>,
}

impl Keys {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self.action {
            Action::List { queue } => list(session, &queue).await,
            Action::Set { named, settings: flags } => {
                let settings = KeySettings {
                    weight: flags.weight,
                    concurrency: flags.concurrency,
                    rate: with_burst(flags.rate, flags.burst),
                    capacity: flags.capacity,
                    paused: None,
                };
                update(session, named, settings, &flags.unset).await
            }
            Action::Pause(named) => {
                let settings = KeySettings { paused: Some(true), ..KeySettings::default() };
                update(session, named, settings, &[]).await
            }
            // Removed rather than set to false, so that a key with no other setting is forgotten.
            Action::Resume(named) => {
                update(session, named, KeySettings::default(), &["paused".into()]).await
            }
        }
    }
}

async fn update(
    session: &Session,
    named: Named,
    settings: KeySettings,
    unset: &[String],
) -> Result<()> {
    let request = UpdateKeyRequest {
        queue: named.queue,
        key: named.key,
        update_mask: Some(settings::mask(&describe(&settings), unset)?),
        settings: Some(settings),
    };
    let reply = session.client.queues().update_key(request).await?;
    session.show(&reply.into_inner().key.unwrap_or_default(), |key| {
        let tasks = or_blank(key.counts.as_ref(), view::counts);
        let status = [("key", key.key.clone()), ("tasks", tasks)];
        output::fields(status.into_iter().chain(describe(&key.settings.unwrap_or_default())))
    })
}

async fn list(session: &Session, queue: &str) -> Result<()> {
    let keys: Vec<Key> = session.client.keys(queue).try_collect().await?;
    session.show_all(&keys, ["KEY", "QUEUED", "RUNNING", "SETTINGS"], |key| {
        let counts = key.counts.unwrap_or_default();
        let settings = settings::summary(&describe(&key.settings.unwrap_or_default()));
        [key.key.clone(), counts.queued.to_string(), counts.running.to_string(), settings]
    })
}

fn describe(settings: &KeySettings) -> [Setting; 5] {
    [
        ("paused", value(settings.paused)),
        ("weight", value(settings.weight)),
        ("concurrency", value(settings.concurrency)),
        ("rate", rate(settings.rate)),
        ("capacity", value(settings.capacity)),
    ]
}
