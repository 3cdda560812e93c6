//! Takes tasks from places other than the API: Redis lists and the inbox table.
//!
//! Each source has a loop on every node. An item is marked as taken in the very commit that stores
//! its task, and commits never overlap, so neither a crash nor another node loses or doubles one.

mod inbox;
mod item;
mod parked;
mod redis;

use std::time::Duration;

use self::{inbox::Inbox, redis::RedisList};
use crate::{Config, engine::Engine, model::Refusal};

/// The most items, and roughly the most bytes, that one commit takes in.
const BATCH_ITEMS: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;
/// How soon a source is tried again after a fault.
const RETRY: Duration = Duration::from_millis(500);

/// The sources that a configuration names.
pub struct Intake {
    inbox: bool,
    lists: Vec<RedisList>,
}

impl Intake {
    /// Checks the sources, and connects to none.
    pub fn new(config: &Config) -> Result<Intake, Refusal> {
        let lists = config.redis.iter().map(|(name, list)| {
            RedisList::new(name, list).map_err(|refusal| refusal.within(format!("redis.{name}")))
        });
        Ok(Intake { inbox: config.inbox, lists: lists.collect::<Result<_, _>>()? })
    }

    /// Reads each source until the engine closes.
    pub fn start(self, engine: &Engine) {
        if self.inbox {
            engine.spawn(|engine| read("inbox".into(), Inbox::default(), engine));
        }
        for list in self.lists {
            engine.spawn(|engine| read(format!("redis.{}", list.name), list, engine));
        }
    }
}

trait Source {
    /// Takes in some items, or waits a little for there to be some.
    fn step(&mut self, engine: &Engine) -> impl Future<Output = Result<Tally, Fault>> + Send;
}

/// What one step did.
#[derive(Default)]
struct Tally {
    submitted: usize,
    set_aside: usize,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("Redis failed: {0}")]
    Redis(#[from] ::redis::RedisError),
    #[error(transparent)]
    Engine(#[from] Refusal),
}

async fn read(name: String, mut source: impl Source, engine: Engine) {
    let mut was_up = true;
    engine.meters.intake(&name, |_| ());
    loop {
        let step = source.step(&engine).await;
        let is_up = step.is_ok();
        match &step {
            Err(fault) if was_up => tracing::warn!(source = name, "intake must wait: {fault}"),
            Ok(_) if !was_up => tracing::info!(source = name, "intake has resumed"),
            _ => {}
        }
        let Tally { submitted, set_aside } = step.unwrap_or_default();
        if set_aside > 0 {
            // Their reasons may quote payloads, and so are kept with them.
            tracing::warn!(source = name, count = set_aside, "intake has set bad items aside");
        }
        engine.meters.intake(&name, |source| {
            source.is_down = !is_up;
            source.submitted += submitted as u64;
            source.set_aside += set_aside as u64;
        });
        was_up = is_up;
        if !is_up {
            tokio::time::sleep(RETRY).await;
        }
    }
}
