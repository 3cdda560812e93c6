//! What process 1 must do in a container: collect the orphans that commands leave behind.
//!
//! A process that waits for any child would also take the exit statuses of the commands that the
//! executor waits for. So process 1 does nothing else, and runs the real work as its child.

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

const SIGNALS: [Signal; 5] = [Signal::CHILD, Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// Whether this is process 1, and is asked for a subcommand that runs commands.
pub fn is_needed(arguments: &[OsString]) -> bool {
    getpid().is_init() && arguments.first().is_some_and(|word| word == "serve" || word == "worker")
}

/// Runs the command line again as a child, passes signals on to it, and gives its exit status.
#[tokio::main(flavor = "current_thread")]
pub async fn run(launcher: &[OsString], arguments: &[OsString]) -> Result<u8> {
    let mut signals = stream::SelectAll::new();
    for name in SIGNALS {
        let mut signal = signal(SignalKind::from_raw(name.as_raw()))?;
        signals.push(stream::poll_fn(move |task| signal.poll_recv(task).map(|_| Some(name))));
    }
    let (program, first_arguments) =
        launcher.split_first().context("cannot find this program's file; is /proc mounted?")?;
    let mut command = Command::new(program);
    // In this process's group it would get a terminal's Ctrl-C twice, and so stop without draining.
    command.args(first_arguments).args(arguments).process_group(0);
    let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let child = Pid::from_child(&child);

    loop {
        match signals.select_next_some().await {
            Signal::CHILD => {
                while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
                    if ended == child {
                        let as_killed = status.terminating_signal().map(|number| 128 + number);
                        return Ok(status.exit_status().or(as_killed).unwrap_or(1) as u8);
                    }
                }
            }
            other => kill_process(child, other)?,
        }
    }
}
