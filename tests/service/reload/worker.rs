//! `taskyard worker`: its reloads, probes and metrics.

use std::{net::SocketAddr, path::PathBuf, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;

use super::*;

struct WorkerProcess {
    child: Child,
    dir: PathBuf,
    address: SocketAddr,
}

impl WorkerProcess {
    async fn start(db: &Database, server: SocketAddr, config: &str, flags: &str) -> Self {
        let dir = db.dir().to_owned();
        fs::write(dir.join("worker.toml"), config).unwrap();
        let mut command = taskyard();
        command.args(["worker", "--config=worker.toml", "--listen=127.0.0.1:0"]).current_dir(&dir);
        command.args(flags.split_whitespace()).env("TASKYARD_SERVER", server.to_string());
        command.stdout(Stdio::piped()).stderr(fs::File::create(dir.join("worker.log")).unwrap());
        let mut child = command.spawn().unwrap();
        WorkerProcess { address: listening(&mut child).await.unwrap(), child, dir }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.join("worker.log")).unwrap()
    }

    async fn reload(&self, config: &str) -> String {
        fs::write(self.dir.join("worker.toml"), config).unwrap();
        hang_up(self.child.id().unwrap(), || self.log()).await
    }

    async fn get(&self, path: &str) -> (u16, String) {
        let response = http_client().get(format!("http://{}{path}", self.address)).send().await;
        let response = response.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn becomes(&self, status: u16, words: &str) {
        eventually(words, async || self.get("/readyz").await == (status, format!("{words}\n")))
            .await;
        assert_eq!(self.get("/healthz").await.0, 200);
    }

    async fn reports(&self, series: &str) {
        let line = format!("\ntaskyard_worker_{series}\n");
        eventually(series, async || self.get("/metrics").await.1.contains(&line)).await;
    }
}

#[tokio::test]
async fn a_worker_takes_new_kinds_and_survives_those_that_its_server_refuses() {
    let db = Database::sqlite();
    let tokens = "tokens.all = { secret = 'all', roles = ['admin'] }
        tokens.worker = { secret = 'worker', roles = ['work'], queues = ['default'] }";
    let node = db.serve(tokens).await;
    let api = node.with_token("all");
    let worker =
        WorkerProcess::start(&db, node.address, &gated("job", "old", 1), "--token=worker").await;
    api.submit(msg! {"id": "a", "kind": "job"}).await;
    api.reaches("a", State::Running).await;

    let foreign = "queues.theirs = {}\nkinds.job = { command = ['true'], queue = 'theirs' }";
    assert_refused(worker.reload(foreign).await, "theirs");
    assert_refused(
        worker.reload("kinds.job.command = 'true'").await,
        "worker.toml:1: kinds.job.command",
    );
    assert_refused(worker.reload("").await, "nothing to run");
    api.submit(msg! {"id": "b", "kind": "job"}).await;
    assert_eq!(finish(&db, &api, "a").await, "old");
    worker.reports(r#"attempts_total{pool="job",kind="job",outcome="succeeded"} 1"#).await;
    worker.reports(r#"running{pool="job",kind="job"} 1"#).await;

    let new = format!("stop_grace = '1s'\n{}{}", gated("job", "new", 1), gated("more", "added", 3));
    assert!(worker.reload(&new).await.contains("needs a restart: stop_grace"));
    api.batch([msg! {"id": "c", "kind": "job"}, msg! {"id": "d", "kind": "more"}]).await;
    for (id, word) in [("b", "old"), ("c", "new"), ("d", "added")] {
        assert_eq!(finish(&db, &api, id).await, word);
    }
    worker.reports(r#"capacity{pool="more"} 3"#).await;
}

#[tokio::test]
async fn a_worker_is_ready_only_while_it_can_take_tasks_and_healthy_until_it_has_drained() {
    let db = Database::sqlite();
    let (launch, job) = (db.launch(""), gated("job", "done", 1));
    let config = format!("{job}kinds.lost.command = ['./missing']");
    let mut worker = WorkerProcess::start(&db, launch.address(), &config, "").await;
    worker.becomes(503, "not connected to the server").await;
    let mut node = launch.start().await;
    worker.becomes(503, "a kind cannot run on this machine").await;
    worker.reports(r#"ready{pool="lost",kind="lost"} 0"#).await;
    worker.reports(r#"ready{pool="job",kind="job"} 1"#).await;
    assert_reloaded(worker.reload(&job).await);
    worker.becomes(200, "ready").await;
    node.kill().await;
    worker.becomes(503, "not connected to the server").await;
    node.restart().await;

    node.submit(msg! {"id": "a", "kind": "job"}).await;
    worker.reports(r#"running{pool="job",kind="job"} 1"#).await;
    let process = Pid::from_raw(worker.child.id().unwrap() as i32).unwrap();
    kill_process(process, Signal::TERM).unwrap();
    worker.becomes(503, "shutting down").await;
    kill_process(process, Signal::HUP).unwrap();
    assert_eq!(finish(&db, &node, "a").await, "done");
    assert!(within("the exit", worker.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_worker_whose_port_is_taken_does_not_start() {
    let db = Database::sqlite();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    fs::write(db.dir().join("worker.toml"), gated("job", "done", 1)).unwrap();
    let mut command = taskyard();
    command.args(["worker", "--config=worker.toml", "--listen", &address, "--server", &address]);
    let ran = within("the exit", command.current_dir(db.dir()).output()).await.unwrap();
    assert_eq!(ran.status.code(), Some(1));
    assert!(
        String::from_utf8(ran.stderr).unwrap().contains(&format!("cannot listen on {address}"))
    );
}

#[tokio::test]
async fn a_worker_reconnects_with_its_renewed_certificates() {
    let (db, old, new) = (Database::sqlite(), Authority::generate(), Authority::generate());
    old.write_to(db.dir());
    let mut node =
        db.serve("tls = { cert = 'server.pem', key = 'server.key', client_ca = 'ca.pem' }").await;
    let flags = "--tls-ca=ca.pem --tls-cert=server.pem --tls-key=server.key";
    let worker = WorkerProcess::start(&db, node.address, &gated("job", "done", 1), flags).await;
    worker.becomes(200, "ready").await;

    new.write_to(db.dir());
    node.restart().await;
    let api = new.caller(&node, Some(&new));
    api.submit(msg! {"id": "a", "kind": "job"}).await;
    assert_eq!(finish(&db, &api, "a").await, "done");
}
