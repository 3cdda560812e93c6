//! Finds the processes that have left a command's group, as those under `setsid` or `timeout` do.
//!
//! They still carry its `$TASKYARD_FILES`, which no other attempt has. Only Linux shows that.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use rustix::process::{Pid, Signal, kill_process};

/// How often to look again, for processes that the killed ones had just started.
const ROUNDS: usize = 10;

/// The processes whose `$TASKYARD_FILES` is within `folder`.
///
/// With `after`, only those started after that process are looked at, which spares a short command
/// a look at every process. It must have started so lately that ids cannot have come full circle.
pub fn find(folder: &Path, after: Option<Pid>) -> Vec<Pid> {
    let marker = [b"TASKYARD_FILES=", folder.as_os_str().as_bytes(), b"/"].concat();
    let is_marked = |id: &i32| {
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable.starts_with(&marker))
    };
    let candidates = after.and_then(started_after).unwrap_or_else(all);
    candidates.into_iter().filter(is_marked).filter_map(Pid::from_raw).collect()
}

/// Kills what [`find`] finds, and says whether there was anything.
pub fn kill(folder: &Path, after: Option<Pid>) -> bool {
    let mut killed = Vec::new();
    for _ in 0..ROUNDS {
        let mut strays = find(folder, after);
        strays.retain(|stray| !killed.contains(stray));
        if strays.is_empty() {
            break;
        }
        for stray in strays {
            // Fails only when it is already gone.
            let _ = kill_process(stray, Signal::KILL);
            killed.push(stray);
        }
    }
    !killed.is_empty()
}

fn started_after(process: Pid) -> Option<Vec<i32>> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let newest: i32 = load.split_whitespace().next_back()?.parse().ok()?;
    let process = process.as_raw_nonzero().get();
    (newest >= process).then(|| (process + 1..=newest).collect())
}

fn all() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
