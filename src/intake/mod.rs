//! Takes tasks from places other than the API: Redis lists and the inbox table.
//!
//! An item is marked as taken in the very commit that stores its task, so neither a crash nor another
//! node loses or doubles one. Each node reads the lists that it knows, and the leader reads the inbox.

mod batch;
mod inbox;
mod item;
mod parked;
mod redis;
mod submit;

use std::{sync::Arc, time::Duration};

pub use batch::take_items;

use self::{inbox::Inbox, redis::RedisList};
use crate::{
    Config,
    client::Transport,
    cluster::proto::leader_service_client::LeaderServiceClient,
    engine::{Engine, Node},
    model::Refusal,
    store::StoreError,
};

type Leader = LeaderServiceClient<Transport>;

const INBOX: &str = "inbox";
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

    /// Reads the Redis lists, for as long as this is awaited.
    pub fn run(self, node: &Arc<Node>, leader: Leader) -> impl Future<Output = ()> + use<> {
        if self.inbox {
            node.counters.intake(INBOX, |_| ());
        }
        let lists = self.lists.into_iter().map(|list| {
            let name = format!("redis.{}", list.name);
            node.counters.intake(&name, |_| ());
            read(name, (list, leader.clone()), node.clone())
        });
        futures::FutureExt::map(futures::future::join_all(lists), drop)
    }
}

/// Reads the inbox for the rest of this term, from when any node wants that.
pub fn read_inbox(engine: &Engine) {
    engine.spawn(async |engine| {
        let (kinds, node) = (engine.members.inbox_reader().await.kinds.get(), engine.node.clone());
        read(INBOX.into(), Inbox::new(engine, kinds), node).await
    });
}

trait Source {
    /// Takes in some items, or waits a little for there to be some.
    fn step(&mut self) -> impl Future<Output = Result<Counts, Fault>> + Send;
}

/// What one step did.
#[derive(Default)]
struct Counts {
    submitted: usize,
    set_aside: usize,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("Redis failed: {0}")]
    Redis(#[from] ::redis::RedisError),
    #[error(transparent)]
    Engine(#[from] Refusal),
    #[error("{}", .0.message())]
    Leader(#[from] tonic::Status),
    #[error("the database failed: {0}")]
    Store(#[from] StoreError),
}

async fn read(name: String, mut source: impl Source, node: Arc<Node>) {
    let mut was_up = true;
    loop {
        let step = source.step().await;
        let is_up = step.is_ok();
        match &step {
            Err(fault) if was_up => tracing::warn!(source = name, "intake must wait: {fault}"),
            Ok(_) if !was_up => tracing::info!(source = name, "intake has resumed"),
            _ => {}
        }
        let Counts { submitted, set_aside } = step.unwrap_or_default();
        if set_aside > 0 {
            // Their reasons may quote payloads, and so are kept with them.
            tracing::warn!(source = name, count = set_aside, "intake has set bad items aside");
        }
        node.counters.intake(&name, |source| {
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
