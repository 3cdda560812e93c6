//! Makes sure that no command outlives this process, even one killed with SIGKILL.
//!
//! A small shell sleeps on a pipe that only this process holds open. When the pipe closes, for
//! whatever reason, it kills the process groups listed in a file that the two share, and their
//! strays, and removes their folders. A shell is used because the library may be part of any binary,
//! which cannot be asked to run itself again. Until then it never wakes, so a command costs two
//! small writes.

use std::{
    fs::File,
    io,
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{
    Pid, Signal, getpgid, kill_process, kill_process_group, test_kill_process_group,
};

use super::{scratch::Scratch, strays};

/// Its standard output is the list, open for reading too.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
while read -r group; do [ -n "$group" ] && kill -s KILL -- "-$group"; done <&1
for file in $(grep -lF "TASKYARD_FILES=$1/" /proc/[0-9]*/environ); do
    file=${file#/proc/}; kill -s KILL "${file%/environ}"
done
rm -rf -- "$1" || { find "$1" -type d -exec chmod u+rwx {} \; ; rm -rf -- "$1"; }
"#;
/// Digits in a line of the list. Lines of one length can be rewritten in place.
const WIDTH: usize = 15;
/// Too short a time for process ids to come full circle.
const RECENT: Duration = Duration::from_secs(2);

/// The shell, and the folder that it will remove.
pub struct Supervisor {
    /// Unset where there is no shell, as in a bare container, whose processes all end together.
    shell: Option<Mutex<Child>>,
    list: File,
    lines: Mutex<Lines>,
    folder: Scratch,
}

#[derive(Default)]
struct Lines {
    count: u64,
    free: Vec<u64>,
}

impl Supervisor {
    /// Starts the shell.
    pub fn start() -> io::Result<Self> {
        let folder = Scratch::new()?;
        let list = tempfile::tempfile()?;
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "taskyard-supervisor"])
            .arg(folder.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(list.try_clone()?)
            .stderr(Stdio::null())
            // Out of reach of a signal that is sent to this process's whole group.
            .process_group(0)
            .spawn();
        let shell = match shell {
            Ok(shell) => Some(Mutex::new(shell)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::warn!("there is no /bin/sh, so commands will outlive a killed worker");
                None
            }
            Err(error) => return Err(error),
        };
        Ok(Supervisor { shell, list, lines: Mutex::default(), folder })
    }

    /// False once someone has killed the shell or cleaned its folder away.
    pub fn is_intact(&self) -> bool {
        self.shell.as_ref().is_none_or(|shell| matches!(shell.lock().try_wait(), Ok(None)))
            && self.folder().exists()
    }

    /// Where attempts keep their files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Takes charge of the group that the process `leader` leads, whose workspace is `folder`.
    pub fn adopt(self: &Arc<Self>, leader: Pid, folder: &Path) -> io::Result<Group> {
        let line = {
            let mut lines = self.lines.lock();
            lines.free.pop().unwrap_or_else(|| {
                lines.count += 1;
                lines.count - 1
            })
        };
        let group = Group {
            leader,
            folder: folder.into(),
            start: Instant::now(),
            is_killed: false,
            line,
            supervisor: self.clone(),
        };
        self.write(line, &leader.as_raw_nonzero().to_string())?;
        Ok(group)
    }

    fn write(&self, line: u64, text: &str) -> io::Result<()> {
        self.list.write_all_at(format!("{text:WIDTH$}\n").as_bytes(), line * (WIDTH as u64 + 1))
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Every group holds the supervisor, so none is left for the shell to kill.
        if let Some(shell) = &mut self.shell {
            let _ = shell.get_mut().kill();
            let _ = shell.get_mut().wait();
        }
    }
}

/// A command and all that it starts. Dropping it kills whatever is left.
pub struct Group {
    leader: Pid,
    folder: PathBuf,
    start: Instant,
    is_killed: bool,
    line: u64,
    supervisor: Arc<Supervisor>,
}

impl Group {
    /// Sends SIGTERM.
    pub fn terminate(&self) {
        // Fails only when the group is already gone.
        let _ = kill_process_group(self.leader, Signal::TERM);
        for stray in strays::find(&self.folder, self.recent_leader()) {
            // A second signal tells many programs to stop without cleaning up.
            if getpgid(Some(stray)) != Ok(self.leader) {
                let _ = kill_process(stray, Signal::TERM);
            }
        }
    }

    /// Whether any of its processes is left.
    pub fn is_alive(&self) -> bool {
        test_kill_process_group(self.leader).is_ok()
            || !strays::find(&self.folder, self.recent_leader()).is_empty()
    }

    /// Kills whatever is left, and says whether there was anything.
    pub fn kill(&mut self) -> bool {
        self.is_killed = true;
        let had_members = kill_process_group(self.leader, Signal::KILL).is_ok();
        strays::kill(&self.folder, self.recent_leader()) || had_members
    }

    fn recent_leader(&self) -> Option<Pid> {
        (self.start.elapsed() < RECENT).then_some(self.leader)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.is_killed {
            self.kill();
        }
        let _ = self.supervisor.write(self.line, "");
        self.supervisor.lines.lock().free.push(self.line);
    }
}
