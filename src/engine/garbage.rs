//! Deletes the result files of attempts that failed, and of tasks that were removed.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Engine, Result};
use crate::model::{Core, Refusal, decide::files};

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
    let (sweep, store) = (engine.inspect(files::begin_sweep).await?, &engine.node.files);
    if sweep.attempts.is_empty() || store.is_being_backed_up() {
        return Ok(false);
    }
    let attempts = stream::iter(sweep.attempts.clone()).map(Ok);
    attempts.try_for_each_concurrent(8, |it| store.delete_all(it)).await?;
    let forget = move |core: &mut Core| {
        files::end_sweep(core, &sweep);
        Ok(true)
    };
    engine.decide(forget).await
}
