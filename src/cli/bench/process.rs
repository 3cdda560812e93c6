//! A server or worker that the benchmark started, and what it uses, as Linux reports it.

use std::{
    cell::Cell, env, ffi::OsString, fs, path::Path, process::Stdio, sync::OnceLock, time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    sync::Mutex,
};

/// The words that run the command line in a new process.
pub static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

/// The unit of CPU time in /proc.
const TICK: Duration = Duration::from_millis(10);

pub struct Process {
    child: Child,
    output: Mutex<Lines<BufReader<ChildStdout>>>,
    /// The workload has stopped it on purpose.
    is_signalled: Cell<bool>,
    /// The last word of the line that it printed once ready: a server's address.
    pub address: String,
}

impl Process {
    /// Runs one of the roles in `folder`, with none of the caller's `TASKYARD_*` settings, and
    /// waits until it is ready.
    pub async fn start(
        folder: &Path,
        arguments: &[&str],
        settings: &[(&str, &str)],
    ) -> Result<Self> {
        let launcher = LAUNCHER.get().and_then(|words| words.split_first());
        let (program, first) = launcher.context("cannot find this program's own file")?;
        let mut command = Command::new(program);
        command.args(first);
        let inherited =
            env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"TASKYARD_"));
        command.env_clear().env("RUST_LOG", "warn").envs(inherited).envs(settings.iter().copied());
        // No load balancer stands before these servers.
        command.env("TASKYARD_SHUTDOWN_DELAY", "0s");
        // With this TMPDIR, a worker's own temporary files go when the folder does.
        command.env("TMPDIR", folder).current_dir(folder).arg(super::PROCESS).args(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).process_group(0);
        let mut child = command.spawn()?;
        let mut output = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let line = output.next_line().await?;
        let line = line.with_context(|| format!("`{}` did not start", arguments[0]))?;
        let address = line.rsplit(' ').next().unwrap_or_default().to_owned();
        Ok(Process { child, output: Mutex::new(output), is_signalled: Cell::new(false), address })
    }

    /// Completes if the process ends by itself.
    pub async fn ended(&self) {
        let _ = self.output.lock().await.next_line().await;
        if self.is_signalled.get() {
            std::future::pending().await
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        self.is_signalled.set(true);
        Ok(kill_process(pid.context("the process has ended")?, signal)?)
    }

    /// Sends SIGTERM, and waits until its output closes.
    pub async fn terminate(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.output.lock().await.next_line().await?;
        Ok(())
    }

    /// Ends it, and returns how many no-ops it ran.
    pub async fn stop(&mut self) -> Result<u64> {
        if self.is_signalled.get() {
            self.child.kill().await?;
            return Ok(0);
        }
        // Waiting closes its input.
        self.child.wait().await?;
        Ok(self.output.get_mut().next_line().await?.context("a process died")?.parse()?)
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let stat = self.read("stat")?;
        let user_and_system = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<_>>()?)
    }

    pub fn peak_resident_kib(&self) -> Option<u64> {
        self.kibibytes("status", "VmHWM:")
    }

    /// With each shared page divided among those who share it.
    pub fn resident_kib(&self) -> Option<u64> {
        self.kibibytes("smaps_rollup", "Pss:")
    }

    fn kibibytes(&self, file: &str, label: &str) -> Option<u64> {
        self.read(file)?.split_whitespace().skip_while(|word| *word != label).nth(1)?.parse().ok()
    }

    fn read(&self, file: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/{file}", self.child.id()?)).ok()
    }
}
