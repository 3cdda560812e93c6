//! Runs a task as a program, in a process group of its own and never through a shell.

mod arguments;
mod cause;
mod children;
mod files;
mod inputs;
mod output;
mod program;
mod recorder;
mod scratch;
mod strays;
mod supervisor;
mod surroundings;
mod terminal;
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
    net::unix::pipe::Receiver,
    process::{Child, Command},
    time::{sleep, timeout},
};

pub use self::scratch::reclaim;
#[cfg(feature = "server")]
pub use self::surroundings::keep_open_file_limit;
use self::{
    arguments::CommandLine,
    program::Place,
    recorder::Recorder,
    supervisor::{Group, Supervisor},
    workspace::{Spares, Workspace},
};
use super::{Context, TaskError};
use crate::{
    config::CommandKind,
    limits,
    proto::{FailureReason, Payload},
    trace,
};

/// How long a process that the command left behind may go on writing to its log.
const LINGER: Duration = Duration::from_secs(1);
/// A process group has no event for its end.
const GROUP_POLL: Duration = Duration::from_millis(20);
/// How much of the line that names a failure's cause leads its message.
const CAUSE_BYTES: usize = 512;

/// One kind's command.
pub struct CommandHandler {
    line: CommandLine,
    place: Place,
    env: BTreeMap<OsString, OsString>,
    permanent_exit_codes: Vec<i32>,
    /// Started by the first task.
    supervisor: Mutex<Option<Arc<Supervisor>>>,
    spares: Spares,
}

impl CommandHandler {
    /// The error names the setting at fault.
    pub fn new(kind: &CommandKind) -> Result<Self, String> {
        let mut env = surroundings::environment();
        for (name, value) in &kind.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.expose().contains('\0') {
                return Err(format!("env: {name:?} is not a valid variable"));
            }
            env.insert(name.into(), value.expose().into());
        }
        let dir = std::path::absolute(Path::new(".").join(&kind.dir));
        let dir = dir.map_err(|error| format!("dir: {error}"))?;
        Ok(CommandHandler {
            line: CommandLine::parse(&kind.command)?,
            place: Place { dir, search_path: env[OsStr::new("PATH")].clone() },
            env,
            permanent_exit_codes: kind.permanent_exit_codes.clone(),
            supervisor: Mutex::default(),
            spares: Spares::default(),
        })
    }

    /// Gives the program's path, or says what this machine lacks to run the command.
    pub fn check_machine(&self) -> Result<PathBuf, String> {
        tempfile::tempfile().map_err(no_room)?;
        self.locate()
    }

    /// As [`check_machine`](Self::check_machine), and also refuses a script that cannot work.
    pub fn check_all(&self) -> Result<(), String> {
        self.place.check_script(&self.check_machine()?, self.line.first_argument())
    }

    /// Runs the command once. Dropping the future kills its processes.
    pub async fn run(
        self: Arc<Self>,
        context: Context,
        input: Payload,
    ) -> Result<Payload, TaskError> {
        let arguments = self.line.fill(&input)?;
        let program = self.locate().map_err(TaskError::decline)?;
        self.place.check_script(&program, self.line.first_argument())?;
        let no_room = |error| self.not_started(no_room(error));
        let supervisor = self.supervisor().map_err(no_room)?;
        let workspace = self.spares.take(supervisor.folder()).map_err(no_room)?;
        context.until_stopped(inputs::fetch(&context, &workspace.inputs())).await??;

        let mut recorder = Recorder::new(&context, &workspace);
        let command = self.command(&program, arguments, &context, &workspace)?;
        let (child, output) = self.start(command, input.as_bytes())?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        let leader = leader.expect("the child has not been waited for");
        let mut group = supervisor.adopt(leader, workspace.folder())?;
        let record = recorder.follow(output);
        let status = attend(child, &group, input.as_bytes(), record, &context).await?;
        let left_processes = group.kill();
        drop(group);
        workspace.check_names()?;
        if !status.success() {
            return Err(self.failure(status, recorder.last_lines()));
        }
        if let Some(children) = workspace.read_children()? {
            recorder.spawned();
            return Err(children.into_ending());
        }
        drop(recorder);
        let result = workspace.collect(&context).await?;
        if !left_processes {
            self.spares.offer(workspace);
        }
        Ok(result)
    }

    fn locate(&self) -> Result<PathBuf, String> {
        let name = &self.line.program;
        self.place.locate(name).map_err(|why| format!("cannot run {name:?}: {why}"))
    }

    /// Declines the attempt if this machine is at fault, and otherwise fails it.
    fn not_started(&self, message: String) -> TaskError {
        self.check_machine().map_or_else(TaskError::decline, |_| message.into())
    }

    fn supervisor(&self) -> io::Result<Arc<Supervisor>> {
        let mut current = self.supervisor.lock();
        match &*current {
            Some(supervisor) if supervisor.is_intact() => Ok(supervisor.clone()),
            _ => Ok(current.insert(Arc::new(Supervisor::start()?)).clone()),
        }
    }

    fn command(
        &self,
        program: &Path,
        arguments: Vec<String>,
        context: &Context,
        workspace: &Workspace,
    ) -> Result<Command, TaskError> {
        let traceparent = trace::outgoing(&context.attempt.assignment.traceparent);
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.place.dir)
            .env_clear()
            .env("TMPDIR", workspace.temporary())
            .envs(&self.env)
            .envs(traceparent.map(|value| ("TRACEPARENT", value)))
            .env("TASKYARD_TASK_ID", context.task_id())
            .env("TASKYARD_ATTEMPT", context.attempt().to_string())
            .env("TASKYARD_SPAWNS", context.spawns().to_string())
            .env("TASKYARD_KEY", context.key())
            .env("TASKYARD_LABELS", serde_json::to_string(context.labels())?)
            .env("TASKYARD_RESULT", workspace.result())
            .env("TASKYARD_FILES", workspace.files())
            .env("TASKYARD_CHILDREN", workspace.children())
            .env("TASKYARD_CHECKPOINT", workspace.checkpoint())
            .env("TASKYARD_RESUME", OsStr::from_bytes(context.resume_bytes()))
            .env("TASKYARD_INPUTS", workspace.inputs());
        surroundings::isolate(&mut command);
        Ok(command)
    }

    /// Starts the command with one pipe for both its output streams, which keeps their order.
    fn start(&self, mut command: Command, input: &[u8]) -> Result<(Child, Receiver), TaskError> {
        let started = io::pipe().and_then(|(reader, writer)| {
            let output = Receiver::from_owned_fd(reader.into())?;
            command.stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() });
            Ok((command.stdout(writer.try_clone()?).stderr(writer).spawn()?, output))
        });
        started.map_err(|error| {
            let (name, dir) = (&self.line.program, self.place.dir.display());
            let message = format!("cannot run {name:?} in {dir}: {error}");
            match error.kind() {
                io::ErrorKind::ArgumentListTooLong => TaskError::permanent(message),
                _ => self.not_started(message),
            }
        })
    }

    /// The message's first line, which is all that a list shows, is the cause.
    fn failure(&self, status: ExitStatus, last_lines: &str) -> TaskError {
        let (reason, mut message) = match status.code() {
            Some(code) => (FailureReason::Error, format!("the command exited with status {code}")),
            None => (FailureReason::Crashed, format!("the command died of {status}")),
        };
        let cause = status.code().and(cause::find(last_lines));
        let cause = cause.map(|line| limits::cut(line.into(), CAUSE_BYTES));
        if last_lines != cause.as_deref().unwrap_or_default() {
            message = format!("{message}:\n{last_lines}");
        }
        if let Some(cause) = cause {
            message = format!("{cause}\n{message}");
        }
        let error = TaskError::new(reason, message);
        let permanent = status.code().is_some_and(|code| self.permanent_exit_codes.contains(&code));
        if permanent { TaskError::permanent(error) } else { error }
    }
}

fn no_room(error: io::Error) -> String {
    format!("cannot make a temporary folder in {}: {error}", std::env::temp_dir().display())
}

/// Feeds the command, and runs `record` on its output, until it exits.
/// Fails if it was asked to stop, whatever its status.
async fn attend(
    mut child: Child,
    group: &Group,
    input: &[u8],
    record: impl Future<Output = ()>,
    context: &Context,
) -> Result<ExitStatus, TaskError> {
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its input.
            let _ = stdin.write_all(input).await;
        }
    };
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
