//! Nodes that stop without their callers noticing.

use std::{
    fs,
    net::SocketAddr,
    process::Stdio,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures::{StreamExt, future::join_all};
use rustix::process::Signal;
use taskyard::{Client, Config, Context, Handlers, TaskError, Worker};
use tokio::{
    process::{Child, Command},
    time::interval,
};
use tokio_stream::wrappers::IntervalStream;

use super::*;

async fn serve(db: &Database, delay: &str) -> Node {
    db.launch("").env([("TASKYARD_SHUTDOWN_DELAY", delay)]).start().await
}

on_server_databases!(a_leader_hands_over_and_then_serves_on_while_not_ready);
async fn a_leader_hands_over_and_then_serves_on_while_not_ready(db: Database) {
    let (mut first, second) = (serve(&db, "1h").await, serve(&db, "0s").await);
    first.submit(job("a")).await;
    let watch = first.try_watch(msg! {"id": "a"}).await.unwrap();
    first.signal(Signal::TERM);
    first.becomes_ready(false).await;
    assert!(second.leads().await && !first.leads().await);

    assert_eq!(first.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
    first.cancel("a").await;
    assert_eq!(rest(watch).await.unwrap().pop().unwrap().task.unwrap().state(), State::Cancelled);
    first.signal(Signal::TERM);
    assert_eq!(first.exited().await.code(), Some(1));
}

on_databases!(a_stopping_node_leads_when_no_other_will: postgres Postgres);
async fn a_stopping_node_leads_when_no_other_will(db: Database) {
    let nodes = [serve(&db, "1h").await, serve(&db, "1h").await];
    for node in nodes.iter().rev() {
        node.signal(Signal::TERM);
        node.becomes_ready(false).await;
    }
    for node in &nodes {
        node.submit(job(&unique())).await;
    }
}

on_databases!(by_default_a_node_on_a_shared_database_serves_on_for_five_seconds: postgres Postgres);
async fn by_default_a_node_on_a_shared_database_serves_on_for_five_seconds(db: Database) {
    let launch = db.launch("").under(&["env", "-u", "TASKYARD_SHUTDOWN_DELAY"]);
    let (mut node, asked) = (launch.start().await, std::time::Instant::now());
    node.terminate().await;
    assert!(asked.elapsed() >= Duration::from_secs(5));
}

#[tokio::test]
async fn the_file_can_give_sqlite_a_delay() {
    let launch = Database::sqlite().launch("shutdown_delay = '1h'");
    let node = launch.under(&["env", "-u", "TASKYARD_SHUTDOWN_DELAY"]).start().await;
    node.signal(Signal::TERM);
    node.becomes_ready(false).await;
    node.submit(job("a")).await;
}

on_databases!(a_busy_stream_through_a_follower_ends_with_a_status: postgres Postgres);
async fn a_busy_stream_through_a_follower_ends_with_a_status(db: Database) {
    let (_leader, follower) = (serve(&db, "0s").await, serve(&db, "0s").await);
    let request = |_| SubmitStreamRequest { task: Some(TaskSpec::new("job")) };
    let requests = IntervalStream::new(interval(ms(10))).map(request);
    let mut answers = follower.client.tasks().submit_stream(requests).await.unwrap().into_inner();
    next(&mut answers).await;
    follower.signal(Signal::TERM);
    refused(rest(answers).await, Code::Unavailable, "NO_LEADER");
}

/// A plain nginx, which asks no node whether it is ready.
async fn nginx(db: &Database, nodes: &[Node]) -> (Child, SocketAddr) {
    let address = SocketAddr::from(([127, 0, 0, 1], lasting_port()));
    let servers: String =
        nodes.iter().map(|it| format!("server {} max_fails=0;", it.address)).collect();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|it| format!("{it}_temp_path temp;")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; {folders}
            upstream nodes {{ {servers} }}
            server {{
                listen {address} http2;
                client_max_body_size 0;
                location / {{ grpc_pass grpc://nodes; grpc_set_header Host $http_host; }}
            }}
        }}"
    );
    fs::write(db.dir().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.env("PATH", outside::variable("TEST_PATH")).arg("-p").arg(db.dir());
    command.args(["-c", "nginx.conf", "-e", "stderr"]).stderr(Stdio::null()).kill_on_drop(true);
    let child = command.spawn().unwrap();
    eventually("nginx", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;
    (child, address)
}

on_databases!(a_client_outlasts_the_error_page_of_a_proxy: sqlite Sqlite);
async fn a_client_outlasts_the_error_page_of_a_proxy(db: Database) {
    let mut nodes = [db.serve("").await];
    let (_nginx, address) = nginx(&db, &nodes).await;
    let client = Client::connect(address.to_string()).await.unwrap();
    nodes[0].kill().await;
    let error = client.clone().retry_for(Duration::ZERO).submit(job("a")).await.unwrap_err();
    assert_eq!(error.code(), Some(Code::Unavailable), "{error}");
    tokio::join!(client.submit(job("a")), nodes[0].restart()).0.unwrap();
}

on_databases!(three_nodes_restart_behind_nginx_and_no_caller_notices: postgres Postgres, mariadb MariaDb);
async fn three_nodes_restart_behind_nginx_and_no_caller_notices(db: Database) {
    let mut nodes =
        [serve(&db, "300ms").await, serve(&db, "300ms").await, serve(&db, "300ms").await];
    let (_nginx, address) = nginx(&db, &nodes).await;
    let client = Client::connect(address.to_string()).await.unwrap();
    let double = async |_: Context, number: u64| Ok::<_, TaskError>(2 * number);
    let handlers = Handlers::new().add("double", double);
    let worker = Worker::new(client.clone(), handlers, &Config::default()).unwrap().start();

    let (is_over, submitted) = (AtomicBool::new(false), AtomicU64::new(0));
    // Half of these run on the worker behind nginx, and half in the nodes themselves.
    let caller = async |(kind, factor): (&str, u64)| {
        while !is_over.load(Relaxed) {
            let number = submitted.fetch_add(1, Relaxed);
            let task = client.submit(TaskSpec::new(kind).json(&number).unwrap()).await.unwrap();
            assert_eq!(client.wait::<u64>(&task.id).await.unwrap(), factor * number);
        }
    };
    let callers = join_all([("double", 2), ("echo", 1)].repeat(4).into_iter().map(caller));
    let streamer = async {
        let ticks = IntervalStream::new(interval(ms(10)));
        let ticks = ticks.take_while(|_| std::future::ready(!is_over.load(Relaxed)));
        let mut answers = Box::pin(client.submit_stream(ticks.map(|_| TaskSpec::new("echo"))));
        while let Some(answer) = answers.next().await {
            assert_eq!(answer.unwrap().refusal, None);
            submitted.fetch_add(1, Relaxed);
        }
    };
    let restarts = async {
        let under_load = async || {
            let enough = submitted.load(Relaxed) + 100;
            eventually("more submits", async || submitted.load(Relaxed) >= enough).await;
        };
        for node in &mut nodes {
            under_load().await;
            node.terminate().await;
            node.restart().await;
        }
        under_load().await;
        is_over.store(true, Relaxed);
    };
    tokio::join!(callers, streamer, restarts);

    assert_eq!(nodes[0].drained("default").await, msg! {"succeeded": submitted.into_inner()});
    for task in nodes[0].list(msg! {}).await {
        assert_eq!(attempt_failures(&task), [None], "{task:#?}");
    }
    worker.shutdown().await;
}
