//! Deletes the result files of attempts that failed, and of tasks that were removed.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Engine, Result};
use crate::model::{AttemptKey, Core, Refusal};

pub async fn collect(engine: Engine) {
    loop {
        let pause = match collect_some(&engine).await {
            Ok(true) => continue,
            Err(Refusal::FileStoreFailed(cause)) => {
                tracing::warn!("cannot delete unwanted result files: {cause}");
                30_000
            }
            _ => 500,
        };
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}

/// Deletes the files of some attempts. Returns false if there were none to delete.
async fn collect_some(engine: &Engine) -> Result<bool> {
    let attempts: Vec<AttemptKey> =
        engine.inspect(|core| core.metadata.garbage.keys().take(256).copied().collect()).await?;
    let files = &engine.node.files;
    if attempts.is_empty() || files.is_being_backed_up() {
        return Ok(false);
    }
    stream::iter(attempts.clone())
        .map(Ok)
        .try_for_each_concurrent(8, |it| files.delete_all(it))
        .await?;
    let forget = move |core: &mut Core| {
        attempts.iter().for_each(|attempt| _ = core.metadata.garbage.remove(attempt));
        Ok(true)
    };
    engine.decide(forget).await
}
