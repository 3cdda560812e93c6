//! The leader's part in reading a Redis list: it stores a batch's tasks with a receipt for them.

use serde::{Deserialize, Serialize};

use super::{
    item,
    submit::{Outcome, try_submit},
};
use crate::{
    cluster::proto::{TakeItemsRequest, TakeItemsResponse, WaitForRoomRequest},
    engine::Engine,
    model::{
        Core, Refusal,
        decide::{Origin, submit},
    },
};

/// What became of a batch. The metadata keeps each list's latest, as JSON.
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

pub(super) fn batch_of(receipt: &str) -> String {
    serde_json::from_str::<Receipt>(receipt).unwrap_or_default().batch
}

/// Stores the first tasks, as many as fit, unless that may have been done already.
pub async fn take_items(
    engine: &Engine,
    request: TakeItemsRequest,
    by: Origin,
) -> Result<TakeItemsResponse, Refusal> {
    let TakeItemsRequest { list_id, batch_id, last_seen, kind, items } = request;
    let drafts: Vec<_> =
        items.into_iter().map(|it| item::draft(it.data.as_deref(), kind.as_deref())).collect();
    let store = move |core: &mut Core| {
        if let Some(receipt) = core.metadata.receipts.get(&*list_id) {
            // Only a receipt that the node saw before it claimed this batch is sure to be older. Any
            // other may mean that, while that node was slow, others stored the batch and went on.
            let latest = batch_of(receipt);
            if latest == batch_id || Some(latest) != last_seen {
                return Ok(TakeItemsResponse { receipt: receipt.clone(), ..Default::default() });
            }
        }
        submit::prepare(core, drafts.iter().flatten(), &by)?;
        let (mut receipt, mut full) =
            (Receipt { batch: batch_id.clone(), ..Receipt::default() }, None);
        for (index, draft) in drafts.iter().enumerate() {
            match try_submit(core, draft, &by, &|_| false) {
                Ok(Outcome::Stored) => {}
                Ok(Outcome::Refused(refusal)) => {
                    receipt.refused.push(RefusedItem { index, reason: item::reason(&refusal) });
                }
                Ok(Outcome::NoRoom(need)) => {
                    full = Some(WaitForRoomRequest {
                        queue: need.queue.to_string(),
                        key: need.key.to_string(),
                    });
                    break;
                }
                Err(missing) if index == 0 => return Err(missing.into()),
                Err(_) => break,
            }
            receipt.dealt_with += 1;
        }
        let set_aside = receipt.refused.len() as u32;
        let submitted = receipt.dealt_with as u32 - set_aside;
        let receipt = serde_json::to_string(&receipt).expect("it holds only text and numbers");
        core.metadata.receipts.put(list_id.as_str().into(), receipt.clone());
        Ok(TakeItemsResponse { receipt, submitted, set_aside, full })
    };
    engine.decide(store).await
}
