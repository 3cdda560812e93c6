//! Takes the lead, and reads the service's state.

use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::writing::{HEARTBEAT, joined};
use crate::{
    engine::{Node, clock},
    model::Core,
    store::{Commit, CommitHeader, Damaged, Purpose, Result, Writer},
};

/// Gives the state, the writer with when it last sent a commit, and the tasks that could not be read.
pub async fn take_over(
    node: &Arc<Node>,
    last: CommitHeader,
    token: u64,
) -> Result<(Core, (Writer, Instant), Damaged)> {
    let (mut writer, mut sent) =
        (Writer::new(&node.store, last.clone(), token, node.format), Instant::now());
    let heartbeat = async |writer: Writer| {
        let now = clock::after(writer.last().now, node.clock.now());
        joined(&mut writer.commit(Commit { now, head: last.head, ..Commit::default() })).await
    };
    // On SQLite the file's lock makes it the leader. It writes nothing here, so it can read on a
    // full disk.
    if node.store.is_shared() {
        writer = heartbeat(writer).await?;
    }

    let own = node.clone();
    let mut loading = AbortOnDropHandle::new(tokio::spawn(async move {
        let (metadata, logged) = own.store.db(Purpose::Load).metadata(last.compacted).await?;
        let mut core = Core::new((last.head, metadata), token, own.kinds.get(), own.describe);
        let damaged = own.store.load_unfinished(&mut core).await?;
        own.store.db(Purpose::Load).load_untagged(&mut core).await?;
        core.new_tags.gathers = !own.store.is_shared();
        Result::Ok((core, logged, damaged))
    }));
    let loaded = loop {
        match timeout(HEARTBEAT, &mut loading).await {
            Ok(loaded) => {
                break loaded.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
            }
            Err(_) if node.store.is_shared() => {
                sent = Instant::now();
                writer = heartbeat(writer).await?;
            }
            Err(_) => {}
        }
    };
    let (mut core, logged, damaged) = loaded?;
    core.now = clock::after(writer.last().now, node.clock.now());
    writer.inherit(logged);
    Ok((core, (writer, sent), damaged))
}
