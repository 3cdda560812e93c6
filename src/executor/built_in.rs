//! The kinds that every server runs, for trying the service out.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Context, TaskError, payload};
use crate::{limits, proto::Payload};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Returns its payload.
pub async fn echo(_: Context, input: Payload) -> Result<Payload, TaskError> {
    Ok(input)
}

#[derive(Deserialize)]
#[serde(expecting = r#"an object such as {"seconds": 2.5}"#)]
struct Sleep {
    seconds: f64,
}

/// Waits for `seconds`, reporting progress in milliseconds.
pub async fn sleep(context: Context, input: Payload) -> Result<Payload, TaskError> {
    let Sleep { seconds } = payload::decode(&input, "payload")?;
    let total = Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|total| *total <= limits::DURATION)
        .ok_or_else(|| TaskError::permanent("invalid payload: seconds must be 0 to 10 years"))?;
    let start = Instant::now();
    loop {
        let done = start.elapsed().min(total);
        context.progress(done.as_millis() as u64, total.as_millis() as u64, "");
        if done == total {
            return Ok(Payload::default());
        }
        context.until_stopped(tokio::time::sleep(PROGRESS_EVERY.min(total - done))).await?;
    }
}
