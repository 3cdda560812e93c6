//! Runs a task as a program, in a process group of its own and never through a shell.

mod arguments;
mod inputs;
mod output;
mod recorder;
mod supervisor;
mod workspace;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::{sleep, timeout},
};

use self::{
    arguments::CommandLine,
    recorder::Recorder,
    supervisor::{Group, Supervisor},
    workspace::{Spares, Workspace},
};
use super::{Context, TaskError};
use crate::{
    config::CommandKind,
    proto::{FailureReason, Payload},
    trace,
};

/// All that a command is given of this process's environment.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "TMPDIR"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How long a process that the command left behind may go on writing to its log.
const LINGER: Duration = Duration::from_secs(1);
/// A process group has no event for its end.
const GROUP_POLL: Duration = Duration::from_millis(20);

/// One kind's command.
pub struct CommandHandler {
    line: CommandLine,
    dir: PathBuf,
    env: BTreeMap<OsString, OsString>,
    permanent_exit_codes: Vec<i32>,
    /// Started by the first task.
    supervisor: Mutex<Option<Arc<Supervisor>>>,
    spares: Spares,
}

impl CommandHandler {
    /// The error names the setting at fault.
    pub fn new(kind: &CommandKind) -> Result<Self, String> {
        let mut env = BTreeMap::from([
            ("PATH".into(), DEFAULT_PATH.into()),
            ("PYTHONUNBUFFERED".into(), "1".into()),
        ]);
        env.extend(
            INHERITED.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
        );
        for (name, value) in &kind.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.expose().contains('\0') {
                return Err(format!("env: {name:?} is not a valid variable"));
            }
            env.insert(name.into(), value.expose().into());
        }
        let dir = std::path::absolute(Path::new(".").join(&kind.dir));
        Ok(CommandHandler {
            line: CommandLine::parse(&kind.command)?,
            dir: dir.map_err(|error| format!("dir: {error}"))?,
            env,
            permanent_exit_codes: kind.permanent_exit_codes.clone(),
            supervisor: Mutex::default(),
            spares: Spares::default(),
        })
    }

    /// Runs the command once. Dropping the future kills its process group.
    pub async fn run(
        self: Arc<Self>,
        context: Context,
        input: Payload,
    ) -> Result<Payload, TaskError> {
        let arguments = self.line.fill(&input)?;
        let no_room = |error| format!("cannot prepare a temporary folder for the command: {error}");
        let supervisor = self.supervisor().map_err(no_room)?;
        let workspace = self.spares.take(supervisor.folder()).map_err(no_room)?;
        context.until_stopped(inputs::fetch(&context, &workspace.inputs())).await??;

        let recorder = Recorder::new(&context, &workspace);
        let child = self.spawn(arguments, &context, &workspace, input.as_bytes())?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        let group = supervisor.adopt(leader.expect("the child has not been waited for"))?;
        let status = attend(child, &group, input.as_bytes(), &recorder, &context).await?;
        let left_processes = group.is_alive();
        drop(group);
        if !status.success() {
            return Err(self.failure(status, &recorder.last_lines()));
        }
        drop(recorder);
        let result = workspace.collect(&context).await?;
        if !left_processes {
            self.spares.offer(workspace);
        }
        Ok(result)
    }

    fn supervisor(&self) -> io::Result<Arc<Supervisor>> {
        let mut current = self.supervisor.lock();
        match &*current {
            Some(supervisor) if supervisor.is_intact() => Ok(supervisor.clone()),
            _ => Ok(current.insert(Arc::new(Supervisor::start()?)).clone()),
        }
    }

    fn spawn(
        &self,
        arguments: Vec<String>,
        context: &Context,
        workspace: &Workspace,
        input: &[u8],
    ) -> Result<Child, TaskError> {
        let name = &self.line.program;
        let program = self.line.locate(&self.dir, &self.env[OsStr::new("PATH")]);
        let program = program.ok_or_else(|| format!("cannot run {name:?}: it is not on PATH"))?;
        let traceparent = trace::outgoing(&context.attempt.assignment.traceparent);
        Command::new(program)
            .args(arguments)
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .envs(traceparent.map(|value| ("TRACEPARENT", value)))
            .env("TASKYARD_TASK_ID", context.task_id())
            .env("TASKYARD_ATTEMPT", context.attempt().to_string())
            .env("TASKYARD_KEY", context.key())
            .env("TASKYARD_LABELS", serde_json::to_string(context.labels())?)
            .env("TASKYARD_RESULT", workspace.result())
            .env("TASKYARD_FILES", workspace.files())
            .env("TASKYARD_CHECKPOINT", workspace.checkpoint())
            .env("TASKYARD_RESUME", OsStr::from_bytes(context.resume_bytes()))
            .env("TASKYARD_INPUTS", workspace.inputs())
            .stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                let message = format!("cannot run {name:?} in {}: {error}", self.dir.display());
                match error.kind() {
                    io::ErrorKind::ArgumentListTooLong => TaskError::permanent(message),
                    _ => message.into(),
                }
            })
    }

    fn failure(&self, status: ExitStatus, last_lines: &str) -> TaskError {
        let (reason, ending) = match status.code() {
            Some(code) => (FailureReason::Error, format!("exited with status {code}")),
            None => (FailureReason::Crashed, format!("died of {status}")),
        };
        let separator = if last_lines.is_empty() { "" } else { ":\n" };
        let error = TaskError::new(reason, format!("the command {ending}{separator}{last_lines}"));
        let permanent = status.code().is_some_and(|code| self.permanent_exit_codes.contains(&code));
        if permanent { TaskError::permanent(error) } else { error }
    }
}

/// Feeds the command and records its output until it exits.
/// Fails if it was asked to stop, whatever its status.
async fn attend(
    mut child: Child,
    group: &Group,
    input: &[u8],
    recorder: &Recorder<'_>,
    context: &Context,
) -> Result<ExitStatus, TaskError> {
    let stdin = child.stdin.take();
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(input).await;
        }
    };
    let record = async { tokio::join!(recorder.follow(stdout), recorder.follow(stderr)) };
    let mut record = pin!(futures::future::maybe_done(record));
    let exit = async {
        if let Ok(status) = context.until_stopped(child.wait()).await {
            return Ok(status?);
        }
        group.terminate();
        child.wait().await?;
        // The whole group has `stop_grace`, after which the monitor drops this future.
        while group.is_alive() {
            sleep(GROUP_POLL).await;
        }
        Err("asked to stop".into())
    };
    let pipes = async { tokio::join!(feed, &mut record) }.then(|_| std::future::pending());
    let status = tokio::select! {
        status = exit => status,
        never = pipes => never,
    };
    let _ = timeout(LINGER, record).await;
    status
}
