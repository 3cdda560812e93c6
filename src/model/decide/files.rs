//! Result files. The objects of one attempt share a folder, which is noted as garbage when the attempt
//! fails or its task is removed.

use super::Decision;
use crate::model::{AttemptId, AttemptKey, Core, File, Name, Refusal};

/// Keys in `Metadata::constants`: which store holds the files, and whether any was ever put there.
const STORE: &str = "files";
const STORE_IS_USED: &str = "files.used";
const SWEPT_AT_ONCE: usize = 256;

/// The id of the store that holds the files.
pub fn store(core: &Core) -> Option<&String> {
    core.metadata.constants.get(STORE)
}

/// Replaces the store `known` with `offered`, unless it holds files or other nodes run. Returns the id
/// of the store that is then in force.
pub fn offer_store(
    core: &mut Core,
    known: Option<&String>,
    offered: &str,
    is_alone: bool,
) -> String {
    let constants = &mut core.metadata.constants;
    let is_free = is_alone && !constants.contains_key(STORE_IS_USED);
    if constants.get(STORE) == known && (known.is_none() || is_free) {
        constants.put(STORE.into(), offered.to_owned());
    }
    constants.get(STORE).cloned().unwrap_or_default()
}

/// Notes that an attempt, which a worker with this token runs, is about to write to the store.
pub fn begin_upload(core: &mut Core, attempt: AttemptId, token: &str, name: &str) -> Decision<()> {
    let holder = core.cache.task(attempt.key.task)?.and_then(|task| task.holder(attempt));
    let worker = holder.and_then(|holder| core.metadata.workers.get(&holder));
    worker.filter(|worker| &*worker.token == token).ok_or(Refusal::AttemptEnded)?;
    core.change(attempt.key.task, |task| task.begin_upload(attempt, name))?;
    if !core.metadata.constants.contains_key(STORE_IS_USED) {
        core.metadata.constants.put(STORE_IS_USED.into(), String::new());
    }
    Ok(())
}

/// Adds the file, if it was written whole, and gives the id of its task.
pub fn end_upload(core: &mut Core, attempt: AttemptId, file: Option<&File>) -> Decision<Name> {
    let task = core.cache.task(attempt.key.task)?;
    let Some(task) = task.filter(|task| task.uploader() == Some(attempt.key)) else {
        // Its folder may have been swept while this was being written.
        core.metadata.garbage.put(attempt.key, ());
        core.late_uploads += 1;
        return Err(Refusal::AttemptEnded.into());
    };
    if let Some(file) = file {
        core.change(task.seq, |task| task.add_file(attempt, file.clone()))?;
    }
    Ok(task.id().clone())
}

/// Some attempts whose folders are to be deleted.
pub struct Sweep {
    pub attempts: Vec<AttemptKey>,
    late_uploads: u64,
}

pub fn begin_sweep(core: &Core) -> Sweep {
    let attempts = core.metadata.garbage.keys().take(SWEPT_AT_ONCE).copied().collect();
    Sweep { attempts, late_uploads: core.late_uploads }
}

/// Forgets the folders, unless an upload that ended meanwhile may have filled one again.
pub fn end_sweep(core: &mut Core, sweep: &Sweep) {
    if sweep.late_uploads == core.late_uploads {
        sweep.attempts.iter().for_each(|attempt| _ = core.metadata.garbage.remove(attempt));
    }
}
