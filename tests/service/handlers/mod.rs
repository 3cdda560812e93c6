//! Running attempts: the worker, Rust handlers, commands and HTTP calls.

mod batches;
mod commands;
mod context;
mod examples;
mod files;
mod http;
mod logs;
mod monitor;
mod processes;
mod programs;
mod spawning;
mod surroundings;
mod worker;

use taskyard::{Client, Config, Handlers, Worker, executor::RunningWorker};
use tokio::sync::mpsc;

use crate::support::*;

/// A worker's settings, with a grace short enough to wait out.
fn impatient() -> Config {
    Config { stop_grace: ms(100), shutdown_grace: ms(100), ..Config::default() }
}

/// Starts the library's worker in this process, and waits until the server has accepted it.
async fn work(client: &Client, handlers: Handlers, config: &Config) -> RunningWorker {
    let worker = Worker::new(client.clone(), handlers, config).unwrap().start();
    within("the worker to connect", worker.ready()).await.unwrap();
    worker
}

/// A server on SQLite, with a remote worker for `handlers`.
async fn service(handlers: Handlers) -> (Node, RunningWorker) {
    let node = Database::sqlite().serve("").await;
    let worker = work(&node.client, handlers, &impatient()).await;
    (node, worker)
}

/// The configuration of a kind that runs a shell script, with `arguments` as `$1` and so on.
fn script(kind: &str, script: &str, arguments: &[&str]) -> String {
    let script = script.replace('{', "{{").replace('}', "}}");
    let words = [&["sh", "-c", &script, "sh"], arguments].concat();
    format!("[kinds.{kind}]\ncommand = {}\n", serde_json::json!(words))
}

/// A task with text as its payload, which is tried once.
fn once(kind: &str, payload: &str) -> TaskSpec {
    msg! {"kind": kind, "payload": {"text": payload}, "retry": {"max_attempts": 1}}
}

/// As [`once`], but tried up to three times in quick succession.
fn thrice(kind: &str, payload: &str) -> TaskSpec {
    once(kind, payload).max_attempts(3).backoff(ms(1), Duration::from_secs(60))
}

/// Waits until the task's handler has reported progress.
async fn under_way(api: &Api, id: &str) {
    api.wait_for(id, |task| task.progress.as_ref().is_some_and(|progress| progress.done > 0)).await;
}

/// Whether the process runs. One that waits to be reaped does not.
fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The next thing that a handler tells its test.
async fn told<T>(events: &mut mpsc::UnboundedReceiver<T>) -> T {
    within("word from the handler", events.recv()).await.unwrap()
}

/// Checks that the task failed after `attempts`, saying `text`.
#[track_caller]
fn assert_failed(task: &Task, attempts: usize, text: &str) {
    assert_eq!((task.state(), task.attempts.len()), (State::Failed, attempts), "{task:#?}");
    assert!(failure(task).message.contains(text), "{text:?} is not in {:#?}", failure(task));
}

const TRACEPARENT: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

/// Submits a task within the trace [`TRACEPARENT`], and waits until it is final.
async fn run_traced(api: &Api, spec: TaskSpec) -> Task {
    let mut request = tonic::Request::new(SubmitRequest { task: Some(spec) });
    request.metadata_mut().insert("traceparent", TRACEPARENT.parse().unwrap());
    let task = api.client.tasks().submit(request).await.unwrap().into_inner().task.unwrap();
    api.finished(&task.id).await
}
