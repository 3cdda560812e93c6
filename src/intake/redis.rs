//! A Redis list, read in three steps. A script moves the oldest items to a batch with a random id;
//! one commit stores their tasks with a receipt for that batch; a second script closes the batch.
//!
//! A list has one batch at a time, which any node may carry on with: after a crash, one that finds
//! the batch's receipt in the metadata only closes it.

use std::{sync::LazyLock, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, RedisResult, Script, ScriptInvocation,
    aio::MultiplexedConnection,
};

use super::{BATCH_BYTES, BATCH_ITEMS, Counts, Fault, Leader, Source, batch::batch_of, item};
use crate::{
    cluster::proto::{Item, TakeItemsRequest, TakeItemsResponse, WaitForRoomRequest},
    config::RedisIntake,
    convert,
    model::Refusal,
};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static CLOSE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("close.lua")));

/// What follows the list's name in each key that the scripts use.
const KEYS: [&str; 5] = ["", ":taskyard", ":taskyard:batch", ":dead", ":dead:reasons"];
/// How long one wait lasts, and so how soon a batch that a dead node left is found.
const WAIT: Duration = Duration::from_secs(1);
/// How long Redis may take to answer before it counts as away.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Unset if it is too large to fetch.
type Data = Option<Vec<u8>>;

pub struct RedisList {
    pub name: String,
    client: Client,
    connection: Option<MultiplexedConnection>,
    list: String,
    kind: Option<String>,
    /// How many items to claim next.
    claim_size: usize,
    /// Where the list's oldest item found no room.
    blocked: Option<WaitForRoomRequest>,
    /// The batch whose receipt the leader held at this node's last commit.
    last_seen: Option<String>,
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
            claim_size: BATCH_ITEMS,
            blocked: None,
            last_seen: None,
        })
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let settings = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        self.client.get_multiplexed_async_connection_with_config(&settings).await
    }

    fn call(&self, script: &'static Script) -> ScriptInvocation<'static> {
        let mut call = script.prepare_invoke();
        call.key(&KEYS.map(|suffix| format!("{}{suffix}", self.list)));
        call
    }

    async fn claim(
        &self,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<Option<TakeItemsRequest>> {
        let mut claim = self.call(&CLAIM);
        claim.arg((uuid::Uuid::new_v4().to_string(), self.claim_size, BATCH_BYTES, item::BYTES));
        let batch: Option<(String, String, Vec<Data>)> = claim.invoke_async(redis).await?;
        Ok(batch.map(|(list_id, batch_id, items)| TakeItemsRequest {
            list_id,
            batch_id,
            last_seen: self.last_seen.clone(),
            kind: self.kind.clone(),
            items: items.into_iter().map(|data| Item { data: data.map(Into::into) }).collect(),
        }))
    }

    /// Moving the last item to the end changes nothing, but waits for there to be one.
    async fn wait_for_items(&self, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        let arguments = (&self.list, &self.list, "RIGHT", "RIGHT", WAIT.as_secs());
        redis::cmd("BLMOVE").arg(arguments).exec_async(redis).await
    }

    async fn read(
        &mut self,
        leader: &mut Leader,
        redis: &mut MultiplexedConnection,
    ) -> Result<Counts, Fault> {
        let Some(batch) = self.claim(redis).await? else {
            self.wait_for_items(redis).await?;
            return Ok(Counts::default());
        };
        let TakeItemsResponse { receipt, submitted, set_aside, full } =
            leader.take_items(batch).await?.into_inner();
        self.call(&CLOSE).arg(&receipt).invoke_async::<()>(redis).await?;
        self.last_seen = Some(batch_of(&receipt));
        // Claiming much more than a full queue takes would only move items back and forth.
        let wanted = if full.is_some() { submitted as usize + 1 } else { self.claim_size * 2 };
        (self.claim_size, self.blocked) = (wanted.min(BATCH_ITEMS), full);
        Ok(Counts { submitted: submitted as usize, set_aside: set_aside as usize })
    }
}

impl Source for (RedisList, Leader) {
    async fn step(&mut self) -> Result<Counts, Fault> {
        let (list, leader) = self;
        if let Some(full) = list.blocked.take() {
            leader.wait_for_room(full).await?;
        }
        let mut redis = match list.connection.take() {
            Some(connection) => connection,
            None => list.connect().await?,
        };
        let counts = list.read(leader, &mut redis).await?;
        list.connection = Some(redis);
        Ok(counts)
    }
}
