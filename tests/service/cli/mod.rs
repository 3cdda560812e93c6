//! The command line.

mod bench;
mod failures;
mod input;
mod management;
mod patterns;
mod processes;
mod tasks;

use std::{path::PathBuf, process::Stdio};

use prost::Name;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::*;

/// What a finished command left.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    /// Runs a command to its end, with `input` on its standard input.
    async fn of(command: &mut Command, input: &[u8]) -> Ran {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { stdin.write_all(input).await };
        let (_, output) = tokio::join!(feed, within("the command", child.wait_with_output()));
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.out
    }

    #[track_caller]
    fn message<M: Name + Default>(self) -> M {
        json::from_slice(self.ok().as_bytes()).unwrap()
    }

    /// Checks that it failed with one line that holds `expected`.
    #[track_caller]
    fn fails_with(self, expected: &str) {
        assert_eq!((self.code, self.err.lines().count()), (Some(1), 1), "{self:#?}");
        assert!(self.err.starts_with("error: ") && self.err.contains(expected), "{self:#?}");
    }
}

/// A server, and a shell that is pointed at it.
struct Shell {
    node: Node,
    dir: PathBuf,
}

impl Shell {
    async fn new(config: &str) -> Self {
        let db = Database::sqlite();
        Shell { node: db.serve(config).await, dir: db.dir().into() }
    }

    /// The command with these arguments, which are split at spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = taskyard();
        command.args(line.split(' ')).current_dir(&self.dir);
        command.env("TASKYARD_SERVER", self.node.address.to_string());
        command
    }

    async fn run(&self, line: &str) -> Ran {
        self.pipe(line, "").await
    }

    /// What a command that must succeed prints, with single spaces between its words.
    async fn words(&self, line: &str) -> String {
        self.run(line).await.ok().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    async fn pipe(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.command(line), input.as_ref()).await
    }
}
