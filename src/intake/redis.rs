//! A Redis list, read in three steps. A script moves the oldest items to a batch with a random id;
//! one commit stores their tasks with a receipt for that batch; a second script closes the batch.
//!
//! A list has one batch at a time, which any node may carry on with: after a crash, one that finds
//! the batch's receipt in the ledger only closes it.

use std::{sync::LazyLock, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, RedisResult, Script, ScriptInvocation,
    aio::MultiplexedConnection,
};
use serde::{Deserialize, Serialize};

use super::{BATCH_BYTES, BATCH_ITEMS, Fault, Source, Tally, item};
use crate::{
    config::RedisIntake,
    engine::{Commit, Engine, Lane, Offer},
    grpc::convert,
    model::{Draft, Name, Refusal},
};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static CLOSE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("close.lua")));

/// What follows the list's name in each key that the scripts use.
const KEYS: [&str; 5] = ["", ":taskyard", ":taskyard:batch", ":dead", ":dead:reasons"];
/// How long one wait lasts, and so how soon a batch that a dead node left is found.
const WAIT: Duration = Duration::from_secs(1);
/// How long Redis may take to answer before it counts as away.
const PATIENCE: Duration = Duration::from_secs(5);

/// Unset if it is too large to fetch.
type Item = Option<Vec<u8>>;

pub struct RedisList {
    pub name: String,
    client: Client,
    connection: Option<MultiplexedConnection>,
    list: String,
    kind: Option<String>,
    /// How many items to claim next.
    appetite: usize,
    /// Where the list's oldest item found no room.
    blocked: Option<Lane>,
    /// The batch whose receipt the ledger held at this node's last commit.
    last_seen: Option<String>,
}

/// What became of a batch. The ledger keeps each list's latest, as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Receipt {
    batch: String,
    /// How many of its first items were stored or refused.
    dealt_with: usize,
    refused: Vec<RefusedItem>,
}

#[derive(Serialize, Deserialize)]
struct RefusedItem {
    index: usize,
    reason: String,
}

struct Batch {
    /// Names the list in the ledger, whatever each node's configuration calls it.
    list_id: Name,
    id: String,
    drafts: Vec<Result<Draft, Refusal>>,
}

#[derive(Default)]
struct Outcome {
    /// The list's latest, which may be of another batch.
    receipt: String,
    tally: Tally,
    blocked: Option<Lane>,
}

impl RedisList {
    pub fn new(name: &str, settings: &RedisIntake) -> Result<RedisList, Refusal> {
        settings.kind.iter().try_for_each(|kind| convert::name("kind", kind))?;
        // The library's error might quote the password.
        let client = Client::open(settings.url.expose()).map_err(|_| {
            Refusal::invalid("url", "must look like redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]")
        })?;
        Ok(RedisList {
            name: name.into(),
            client,
            connection: None,
            list: settings.list.clone(),
            kind: settings.kind.clone(),
            appetite: BATCH_ITEMS,
            blocked: None,
            last_seen: None,
        })
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let settings = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        self.client.get_multiplexed_async_connection_with_config(&settings).await
    }

    fn call(&self, script: &'static Script) -> ScriptInvocation<'static> {
        let mut call = script.prepare_invoke();
        call.key(&KEYS.map(|suffix| format!("{}{suffix}", self.list)));
        call
    }

    async fn claim(&self, redis: &mut MultiplexedConnection) -> RedisResult<Option<Batch>> {
        let mut claim = self.call(&CLAIM);
        claim.arg((uuid::Uuid::new_v4().to_string(), self.appetite, BATCH_BYTES, item::BYTES));
        let batch: Option<(String, String, Vec<Item>)> = claim.invoke_async(redis).await?;
        Ok(batch.map(|(list_id, id, items)| {
            let drafts = items.iter().map(|it| item::draft(it.as_deref(), self.kind.as_deref()));
            Batch { list_id: list_id.into(), id, drafts: drafts.collect() }
        }))
    }

    /// Moving the last item to the end changes nothing, but waits for there to be one.
    async fn wait_for_items(&self, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        let arguments = (&self.list, &self.list, "RIGHT", "RIGHT", WAIT.as_secs());
        redis::cmd("BLMOVE").arg(arguments).exec_async(redis).await
    }

    async fn read(
        &mut self,
        engine: &Engine,
        redis: &mut MultiplexedConnection,
    ) -> Result<Tally, Fault> {
        let Some(batch) = self.claim(redis).await? else {
            self.wait_for_items(redis).await?;
            return Ok(Tally::default());
        };
        let last_seen = self.last_seen.clone();
        let Outcome { receipt, tally, blocked } =
            engine.write(|commit| Box::pin(batch.store(commit, last_seen))).await?;
        self.call(&CLOSE).arg(&receipt).invoke_async::<()>(redis).await?;
        self.last_seen = Some(batch_of(&receipt));
        // Claiming much more than a full queue takes would only move items back and forth.
        let wanted = if blocked.is_some() { tally.submitted + 1 } else { self.appetite * 2 };
        (self.appetite, self.blocked) = (wanted.min(BATCH_ITEMS), blocked);
        Ok(tally)
    }
}

impl Source for RedisList {
    async fn step(&mut self, engine: &Engine) -> Result<Tally, Fault> {
        if let Some(lane) = self.blocked.take() {
            // Not for ever, since the item may be removed, or taken by another node.
            engine.wait_for_room(&[lane], WAIT * 5).await?;
        }
        let mut redis = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let tally = self.read(engine, &mut redis).await?;
        self.connection = Some(redis);
        Ok(tally)
    }
}

fn batch_of(receipt: &str) -> String {
    serde_json::from_str::<Receipt>(receipt).unwrap_or_default().batch
}

impl Batch {
    /// Stores the first tasks, as many as fit, unless that may have been done already.
    async fn store(
        self,
        commit: &mut Commit,
        last_seen: Option<String>,
    ) -> Result<Outcome, Refusal> {
        if let Some(receipt) = commit.board.ledger.receipts.get(&self.list_id) {
            // A receipt that this node knew of before it claimed is older than the batch. Any other
            // may be newer: while this node was slow, others closed the batch and went on.
            let latest = batch_of(receipt);
            if latest == self.id || Some(latest) != last_seen {
                return Ok(Outcome { receipt: receipt.clone(), ..Outcome::default() });
            }
        }
        commit.look_up(self.drafts.iter().flatten()).await?;
        let mut receipt = Receipt { batch: self.id, ..Receipt::default() };
        let mut blocked = None;
        for (index, draft) in self.drafts.into_iter().enumerate() {
            match commit.offer(draft, &|_| false).await? {
                Offer::Stored => {}
                Offer::Refused(refusal) => {
                    receipt.refused.push(RefusedItem { index, reason: item::reason(&refusal) });
                }
                Offer::NoRoom(lane) => {
                    blocked = Some(lane);
                    break;
                }
            }
            receipt.dealt_with += 1;
        }
        let set_aside = receipt.refused.len();
        let tally = Tally { submitted: receipt.dealt_with - set_aside, set_aside };
        let receipt = serde_json::to_string(&receipt).expect("it holds only text and numbers");
        commit.board.ledger.receipts.put(self.list_id, receipt.clone());
        Ok(Outcome { receipt, tally, blocked })
    }
}
