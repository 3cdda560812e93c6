//! Starts a command as cron or systemd would, however this process was started.

use std::{
    collections::BTreeMap,
    ffi::{OsString, c_int},
    fs::File,
    io, mem,
    ops::RangeInclusive,
    ptr,
    sync::{LazyLock, OnceLock},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::process::Command;

/// With those that begin with `LC_`, all that a command is given of this process's environment.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Calls fail harmlessly for the numbers that a system lacks or reserves.
const SIGNALS: RangeInclusive<c_int> = 1..=64;

static OPEN_FILE_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Has commands keep the present limit on open files, which this process is about to raise.
/// Under a high one `select` fails, and a program that closes every descriptor takes minutes.
#[cfg(feature = "server")]
pub fn keep_open_file_limit() {
    OPEN_FILE_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
}

/// The variables that every command starts from.
pub fn environment() -> BTreeMap<OsString, OsString> {
    let defaults = [("PATH", DEFAULT_PATH), ("PYTHONUNBUFFERED", "1")];
    let inherited = std::env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_"))
    });
    defaults.into_iter().map(|(name, value)| (name.into(), value.into())).chain(inherited).collect()
}

/// Has the command lead a process group, with no terminal, no signal ignored or blocked, and the
/// limit on open files that this process was given.
pub fn isolate(command: &mut Command) {
    // A reset takes a `fork`, which unlike `posix_spawn` costs more the larger this process is.
    static NEEDS_RESET: LazyLock<bool> = LazyLock::new(|| {
        OPEN_FILE_LIMIT.get().is_some_and(|limit| *limit != getrlimit(Resource::Nofile))
            || File::open("/dev/tty").is_ok()
            || SIGNALS.into_iter().any(is_ignored_or_blocked)
    });
    if *NEEDS_RESET {
        // SAFETY: `reset` makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(reset) };
    } else {
        command.process_group(0);
    }
}

fn is_ignored_or_blocked(signal: c_int) -> bool {
    // SAFETY: zero is a valid value of both types, and the calls only write to them.
    unsafe {
        let (mut action, mut mask): (libc::sigaction, libc::sigset_t) = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        // Every Rust program ignores SIGPIPE, and the standard library undoes that for a child.
        (action.sa_sigaction == libc::SIG_IGN && signal != libc::SIGPIPE)
            || libc::sigismember(&mask, signal) == 1
    }
}

fn reset() -> io::Result<()> {
    setsid()?;
    if let Some(limit) = OPEN_FILE_LIMIT.get() {
        // Fails only if the hard limit has since been lowered below it.
        let _ = setrlimit(Resource::Nofile, *limit);
    }
    // SAFETY: this is the child, whose one thread is about to become the command.
    unsafe {
        for signal in SIGNALS {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, ptr::null_mut());
    }
    Ok(())
}
