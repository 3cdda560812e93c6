//! Connections that are idle, too many, or in the way of a shutdown.

use std::process::Stdio;

use futures::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
};

use super::*;

async fn connect(node: &Node) -> TcpStream {
    TcpStream::connect(node.address).await.unwrap()
}

#[tokio::test]
async fn a_connection_that_sends_nothing_is_closed_and_a_quiet_watch_is_not() {
    let node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "echo", "hold": true}).await;
    let watch = node.try_watch(msg! {"id": "a"}).await.unwrap();

    let mut silent = connect(&node).await;
    assert_eq!(within("the server to hang up", silent.read(&mut [0])).await.unwrap(), 0);
    node.release("a").await;
    let last = rest(watch).await.unwrap().pop().unwrap();
    assert_eq!(last.task.unwrap().state(), State::Succeeded);
}

#[tokio::test]
async fn one_connection_holds_thousands_of_streams() {
    let node = open_server().await;
    node.submit(msg! {"id": "a", "kind": "echo", "hold": true}).await;
    let watches = join_all((0..2_000).map(|_| node.try_watch(msg! {"id": "a"}))).await;
    node.release("a").await;
    for watch in watches {
        let last = rest(watch.unwrap()).await.unwrap().pop().unwrap();
        assert_eq!(last.task.unwrap().state(), State::Succeeded);
    }
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_and_leave_descriptors_for_tasks() {
    let db = Database::sqlite();
    let script = "ulimit -n 200; exec \"$0\" serve --listen 127.0.0.1:0";
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_taskyard")]).env_clear().current_dir(db.dir());
    let mut server =
        shell.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    let line = within("the server to listen", lines.next_line()).await.unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap().parse().unwrap();
    let api = Api::new(address);
    api.queue("default").await;

    let (mut crowd, mut answered) = (Vec::new(), 0);
    for _ in 0..200 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        let sent = stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
        answered += usize::from(sent.and(within("an answer", stream.read_u8()).await).is_ok());
        crowd.push(stream);
    }
    assert_eq!(answered + 1, 150, "with the gRPC connection, three quarters of 200");
    assert_eq!(api.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
}

#[tokio::test]
async fn endless_headers_are_refused() {
    let node = open_server().await;
    let mut stream = connect(&node).await;
    let start = format!("GET / HTTP/1.1\r\nHost: localhost\r\nFiller: {}", "x".repeat(70_000));
    stream.write_all(start.as_bytes()).await.unwrap();
    let line = within("the refusal", BufReader::new(stream).lines().next_line()).await;
    assert!(line.unwrap().unwrap().starts_with("HTTP/1.1 431"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_harms_no_open_connection_and_passes() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let node = open_server().await;
    node.run(msg! {"kind": "echo"}).await;
    let limit = Rlimit { current: Some(100), maximum: Some(100) };
    prlimit(Pid::from_raw(node.pid() as i32), Resource::Nofile, limit).unwrap();

    let crowd = join_all((0..150).map(|_| connect(&node))).await;
    let warnings = || node.server_log().matches("not accepting connections").count();
    eventually("a warning", async || warnings() > 0).await;
    assert_eq!(node.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
    assert_eq!(warnings(), 1);

    drop(crowd);
    answer(post(&node, "TaskService/List", "{}"), 200).await;
}

#[tokio::test]
async fn a_client_that_stalls_does_not_hold_up_a_shutdown() {
    let mut node = open_server().await;
    let mut stalled = connect(&node).await;
    let request = "POST /taskyard.v1.TaskService/List HTTP/1.1\r\nHost: localhost\r\n\
        Content-Type: application/json\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n";
    stalled.write_all(request.as_bytes()).await.unwrap();
    within("the server to ask for the body", stalled.read_u8()).await.unwrap();
    node.terminate().await;
}
