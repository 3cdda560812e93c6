//! One of a pool's processes, as the worker sees it.

use std::{
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use taskyard_sdk::{Error, Outcome};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::Command,
    time::{sleep, timeout},
};

use crate::{
    attempt::{Attempt, Reply, malformed, number, text},
    channel::{decode, encode},
};

/// How long a process that has no more to do may take to exit.
const EXIT_GRACE: Duration = Duration::from_secs(5);
/// How long a dead process's socket is read, should something that it started hold it open.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// One call of a function.
pub struct Job {
    pub kind: usize,
    pub attempts: Vec<Attempt>,
}

/// How a job went.
pub struct Ran {
    /// One for each attempt.
    pub outcomes: Vec<Outcome>,
    /// The process can take another.
    pub is_reusable: bool,
}

/// Dropping it kills the process, and all that it started.
pub struct Child {
    process: tokio::process::Child,
    group: Pid,
    socket: UnixStream,
    unread: BytesMut,
}

impl Child {
    /// Starts a process, and waits until it can run tasks.
    pub async fn start(command: &[OsString], setup: &str) -> Result<Child, String> {
        let mut child = Child::spawn(command).map_err(|error| error.to_string())?;
        let answer = async {
            child.socket.write_all(&encode([setup.as_bytes()])).await?;
            child.read().await
        };
        match answer.await.as_deref() {
            Ok([word]) if word == "ready" => Ok(child),
            Ok([_, problem]) => Err(text(problem)),
            _ => Err(format!("it {}", child.death().await)),
        }
    }

    fn spawn(command: &[OsString]) -> io::Result<Child> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        // In a group of its own, so that Ctrl-C reaches only the worker, which then drains.
        let process = Command::new(program)
            .args(arguments)
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        let group = process.id().and_then(|id| Pid::from_raw(id as i32));
        let group = group.ok_or(io::ErrorKind::NotFound)?;
        Ok(Child { process, group, socket, unread: BytesMut::new() })
    }

    /// Runs a job. Once all its attempts are to stop, the function is interrupted, and after
    /// `stop_grace` the process is killed.
    pub async fn run(&mut self, job: &Job, stop_grace: Duration) -> Ran {
        let mut outcomes = vec![None; job.attempts.len()];
        let (pid, mut was_stopped) = (self.group, false);
        let overdue = async {
            join_all(job.attempts.iter().map(|it| it.inner.context.stopping())).await;
            was_stopped = true;
            let _ = kill_process(pid, Signal::USR1);
            sleep(stop_grace).await;
            let _ = kill_process_group(pid, Signal::KILL);
        };
        let served = tokio::select! {
            biased;
            served = self.serve(job, &mut outcomes) => served.ok(),
            () = overdue => None,
        };
        let crash = match served {
            Some(_) => String::new(),
            None => format!("the task's process {}", self.death().await),
        };
        let or_crash = |it: Option<Outcome>| it.unwrap_or_else(|| Outcome::Crash(crash.clone()));
        Ran {
            outcomes: outcomes.into_iter().map(or_crash).collect(),
            // An interrupted function may have left anything half done.
            is_reusable: served == Some(true) && !was_stopped,
        }
    }

    /// Answers the process until each attempt has an outcome. Returns false if it asked to retire.
    async fn serve(&mut self, job: &Job, outcomes: &mut [Option<Outcome>]) -> io::Result<bool> {
        let kind = job.kind.to_string();
        let words =
            job.attempts.iter().flat_map(|it| [it.inner.payload(), it.inner.context.traceparent()]);
        self.socket
            .write_all(&encode([&*kind].into_iter().chain(words).map(str::as_bytes)))
            .await?;
        let (mut left, mut carries_on) = (outcomes.len(), true);
        while left > 0 {
            let frame = self.read().await?;
            let [mode, place, request @ ..] = &frame[..] else {
                carries_on = false;
                continue;
            };
            let place: usize = number(place).map_err(io::Error::other)?;
            let attempt = job.attempts.get(place).ok_or_else(|| io::Error::other(malformed()))?;
            let answer = match attempt.perform(request) {
                Ok(Reply::End(outcome)) => {
                    left -= usize::from(outcomes[place].replace(outcome).is_none());
                    continue;
                }
                Ok(Reply::Now(answer)) => Ok(answer),
                Ok(Reply::Later(answer)) => answer.await,
                Err(error) => Err(error),
            };
            if mode == "ask" {
                let words = match answer {
                    Ok(answer) => vec![answer],
                    Err(Error { message, code, reason, .. }) => {
                        vec![message, code.to_string(), reason]
                    }
                };
                self.socket.write_all(&encode(words.iter().map(String::as_bytes))).await?;
            }
        }
        Ok(carries_on)
    }

    async fn read(&mut self) -> io::Result<Vec<Bytes>> {
        loop {
            let length = (&self.unread[..]).try_get_u64().ok().map(|length| length as usize);
            if let Some(length) = length.filter(|length| *length <= self.unread.len() - 8) {
                self.unread.advance(8);
                return decode(self.unread.split_to(length).freeze());
            }
            self.unread.reserve(4 << 10);
            let gone = async {
                let _ = self.process.wait().await;
                sleep(LAST_WORDS).await;
            };
            let count = tokio::select! {
                biased;
                count = self.socket.read_buf(&mut self.unread) => count?,
                () = gone => 0,
            };
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Waits until the process ends by itself.
    pub async fn ended(&mut self) {
        let _ = self.process.wait().await;
    }

    /// How it ended, as in "exited with status 3".
    pub async fn death(&mut self) -> String {
        let status = timeout(EXIT_GRACE, self.process.wait()).await.ok().and_then(Result::ok);
        match status.map(|it: ExitStatus| (it.code(), it.signal(), it)) {
            Some((Some(code), ..)) => format!("exited with status {code}"),
            Some((_, Some(_), status)) => format!("died of {status}"),
            _ => "stopped answering".into(),
        }
    }

    /// Lets the process exit in order, so that it flushes what it holds.
    pub async fn retire(mut self) {
        let _ = self.socket.shutdown().await;
        self.death().await;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}
