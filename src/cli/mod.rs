//! The command line.

mod backup;
mod bench;
mod control;
mod copy;
mod download;
mod failures;
mod filter;
mod follow;
mod history;
mod init;
mod inspect;
mod key;
mod lines;
mod members;
mod output;
mod parse;
mod payload;
mod process;
mod queue;
mod schedule;
mod serve;
mod session;
mod settings;
mod spec;
mod submit;
mod telemetry;
mod view;

use std::{env, ffi::OsString, io, iter, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use self::session::Remote;

/// Stores slow work, runs it within each queue's limits, streams its progress and keeps its result.
#[derive(Parser)]
#[command(
    name = "taskyard",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  taskyard serve
  taskyard submit sleep '{\"seconds\": 3}' --watch
  taskyard failures
  taskyard queue set exports --concurrency 5

`taskyard COMMAND --help` has more."
)]
enum Command {
    /// Run a server
    Serve(serve::Serve),
    /// Run a configuration's kinds for a server elsewhere
    Worker(serve::Work),
    /// Check a configuration file, and start nothing
    Check(serve::Check),
    /// Save a SQLite service, running or not, with its result files
    Backup(backup::Backup),
    /// Move a stopped service, with its history, to another database
    Copy(copy::CopyService),
    /// Submit one task, or a file of them
    Submit(Box<Remote<submit::Submit>>),
    /// Show a task, with its attempts, dependencies and children
    Get(Remote<inspect::Get>),
    /// List tasks, newest first
    List(Remote<inspect::List>),
    /// Count failed tasks by their cause
    Failures(Remote<failures::Failures>),
    /// Show how many tasks finished, and how long they waited and ran, period by period
    History(Remote<history::History>),
    /// Follow a task to its end and print its result; exits 0 only if it succeeded
    Watch(Remote<follow::Watch>),
    /// Print a task's log
    Logs(Remote<follow::Logs>),
    /// Save a task's result files
    Download(Remote<download::Download>),
    /// Let held tasks start
    Release(Remote<control::Release>),
    /// Change the priority or run time of tasks that have yet to run, by id or by filter
    Update(Remote<control::Update>),
    /// Cancel tasks, by id or by filter
    Cancel(Remote<control::Cancel>),
    /// Run failed or cancelled tasks again, by id or by filter
    Retry(Remote<control::Retry>),
    /// Remove finished tasks with their logs and files, by id or by filter
    Delete(Remote<control::Delete>),
    /// Make an expiring link that shows tasks to an end user
    Share(Remote<control::Share>),
    /// See and change queues
    Queue(Remote<queue::Queues>),
    /// See and change the limits of single keys in a queue
    Key(Remote<key::Keys>),
    /// See and change recurring work
    Schedule(Remote<schedule::Schedules>),
    /// List the connected workers
    Workers(Remote<members::Workers>),
    /// List the servers, and say which one leads
    Nodes(Remote<members::Nodes>),
    /// Measure a workload on a throwaway server and worker
    Bench(bench::Options),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(taskyard completions bash)")]
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let program = env::current_exe().map(|program| program.into_os_string());
    main_with(program.into_iter().collect(), env::args_os().skip(1).collect()).into()
}

/// Runs the command that `arguments` name, and gives its exit status. `launcher` is the program,
/// with any first arguments, that runs the command line in a new process.
pub fn main_with(launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    if init::is_needed(&arguments) {
        return init::run(&launcher, &arguments).unwrap_or_else(|error| report(&error));
    }
    bench::LAUNCHER.get_or_init(|| launcher);
    // Outside `Command`, since completions would offer even a hidden subcommand.
    let outcome = if arguments.first().is_some_and(|word| word == bench::PROCESS) {
        bench::Role::parse_from(arguments).run()
    } else {
        run(Command::parse_from(iter::once("taskyard".into()).chain(arguments)))
    };
    outcome.map_or_else(|error| report(&error), |()| 0)
}

/// Prints an error, and gives the exit status for it.
fn report(error: &anyhow::Error) -> u8 {
    if is_broken_pipe(error) {
        // The status that a shell gives a program killed by SIGPIPE, as in `taskyard list | head`.
        return 141;
    }
    output::note(format_args!("error: {}", one_line(error)));
    1
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(serve) => serve.run(),
        Command::Worker(work) => work.run(),
        Command::Check(check) => check.run(),
        Command::Backup(backup) => backup.run(),
        Command::Copy(copy) => copy.run(),
        Command::Submit(call) => call.run(submit::Submit::run),
        Command::Get(call) => call.run(inspect::Get::run),
        Command::List(call) => call.run(inspect::List::run),
        Command::Failures(call) => call.run(failures::Failures::run),
        Command::History(call) => call.run(history::History::run),
        Command::Watch(call) => call.run(follow::Watch::run),
        Command::Logs(call) => call.run(follow::Logs::run),
        Command::Download(call) => call.run(download::Download::run),
        Command::Release(call) => call.run(control::Release::run),
        Command::Update(call) => call.run(control::Update::run),
        Command::Cancel(call) => call.run(control::Cancel::run),
        Command::Retry(call) => call.run(control::Retry::run),
        Command::Delete(call) => call.run(control::Delete::run),
        Command::Share(call) => call.run(control::Share::run),
        Command::Queue(call) => call.run(queue::Queues::run),
        Command::Key(call) => call.run(key::Keys::run),
        Command::Schedule(call) => call.run(schedule::Schedules::run),
        Command::Workers(call) => call.run(members::Workers::run),
        Command::Nodes(call) => call.run(members::Nodes::run),
        Command::Bench(options) => bench::run(options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "taskyard", &mut script);
            output::bytes(&script)
        }
    }
}

/// The error and its causes, less those that an outer message already quotes.
fn one_line(error: &anyhow::Error) -> String {
    let mut line = String::new();
    for cause in error.chain() {
        if let Some(status) = cause.downcast_ref::<tonic::Status>() {
            return line + &crate::client::Error::from(status.clone()).to_string();
        }
        let text = cause.to_string();
        if !line.contains(&text) {
            line += &(text + ": ");
        }
    }
    line.trim_end_matches(": ").into()
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io = match error.downcast_ref() {
        Some(crate::client::Error::Write(io)) => Some(io),
        _ => error.downcast_ref::<io::Error>(),
    };
    io.is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
}
