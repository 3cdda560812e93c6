//! `serve`, `worker` and `check`.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc,
};

use super::*;

/// Starts a long-lived command, and returns the line that says it is ready.
async fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = within("the first line", lines.next_line()).await.unwrap().unwrap();
    (child, line)
}

async fn interrupt(mut child: Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(within("the exit", child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn flags_beat_variables_which_beat_the_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.toml"), "listen = '127.0.0.1:0'\ndata_dir = 'file'").unwrap();
    let (flag, variable) = (["--data-dir", "flag"], [("TASKYARD_DATA_DIR", "variable")]);
    for (flags, variables, winner) in
        [(&flag[..], &variable[..], "flag"), (&[], &variable, "variable"), (&[], &[], "file")]
    {
        assert!(!folder.path().join(winner).exists());
        let mut serve = taskyard();
        serve.arg("serve").args(flags).envs(variables.to_vec()).env("TASKYARD_CONFIG", "c.toml");
        let (server, line) = start(serve.current_dir(&folder)).await;
        assert!(line.starts_with("listening on 127.0.0.1:") && !line.ends_with(":0"), "{line}");
        assert!(folder.path().join(winner).exists());
        interrupt(server).await;
    }
}

#[tokio::test]
async fn a_start_with_no_file_undoes_nothing_of_the_last_one() {
    let config = "retention = '1ms'\nqueues.kept.retention = '1h'
        schedules.filed = { cron = '@yearly', paused = true, tasks = [{ kind = 'echo' }] }";
    let mut node = Database::sqlite().serve(config).await;
    node.run(msg! {"id": "kept", "kind": "echo", "queue": "kept"}).await;
    node.terminate().await;

    let mut serve = taskyard();
    serve.args(["serve", "--listen", &node.address.to_string(), "--data-dir"]).arg(node.data_dir());
    let _server = start(&mut serve).await;
    let api = Api::new(node.address);
    assert!(api.try_get_schedule(msg! {"name": "filed"}).await.unwrap().schedule.unwrap().paused());
    api.submit(msg! {"id": "pruned", "kind": "echo"}).await;
    eventually("the file's retention", async || !api.exists("pruned").await).await;
    assert!(api.exists("kept").await);
}

#[tokio::test]
async fn check_refuses_what_serve_would() {
    let folder = tempfile::tempdir().unwrap();
    let check = async |text: &str| {
        fs::write(folder.path().join("c.toml"), text).unwrap();
        Ran::of(taskyard().args(["check", "--config", "c.toml"]).current_dir(&folder), b"").await
    };
    assert_eq!(check("[queues.q]").await.ok(), "c.toml is valid\n");
    check("\n[queus.q]").await.fails_with("c.toml:2: queus: unknown key");
    check("schedules.s = { cron = '0 0 30 2 *', tasks = [{ kind = 'a' }] }")
        .await
        .fails_with("cron");
    check("queues.q.max_concurrency = 5").await.fails_with("max_concurrency");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[tokio::test]
async fn a_worker_runs_its_files_kinds_over_tls_with_a_token() {
    let db = Database::sqlite();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(db.dir().join("cert.pem"), made.cert.pem()).unwrap();
    fs::write(db.dir().join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    let kind =
        r#"kinds.greet.command = ['sh', '-c', 'printf %s "$0" > "$TASKYARD_RESULT"', '${WORD}']"#;
    fs::write(db.dir().join("worker.toml"), kind).unwrap();
    let config = "tls = { cert = 'cert.pem', key = 'key.pem', client_ca = 'cert.pem' }
                  tokens.all = { secret = 'sesame', roles = ['admin'] }";
    let shell = Shell { node: db.serve(config).await, dir: db.dir().into() };
    let secure = "--tls-ca cert.pem --tls-cert cert.pem --tls-key key.pem";

    shell.run("list --token sesame").await.fails_with("does it need https://");
    shell.run("list --token sesame --tls-ca cert.pem").await.fails_with("cannot reach a server");
    shell.run(&format!("list {secure}")).await.fails_with("token");
    let worker = |token| {
        let mut worker = shell.command(&format!("worker --config worker.toml {secure}"));
        worker.env("TASKYARD_TOKEN", token).env("WORD", "{hello}");
        worker
    };
    assert_eq!(Ran::of(&mut worker("wrong"), b"").await.code, Some(1));
    let (worker, _) = start(&mut worker("sesame")).await;
    assert_eq!(
        shell.run(&format!("submit greet --watch --token sesame {secure}")).await.ok(),
        "{hello}"
    );
    interrupt(worker).await;
}

#[tokio::test]
async fn json_logs_hold_no_payload_even_at_the_finest_level() {
    let settings = [("TASKYARD_LOG_FORMAT", "json"), ("RUST_LOG", "trace")];
    let mut node = Database::sqlite().launch("").env(settings).start().await;
    node.run(TaskSpec::new("echo").id("logged").json("private-payload").unwrap()).await;
    node.terminate().await;
    let log = node.server_log();
    assert!(log.contains("logged") && !log.contains("private-payload"));
    for line in log.lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).expect(line)["level"].is_string());
    }
}

#[tokio::test]
async fn a_callers_trace_is_exported_by_otlp() {
    let (sender, mut exports) = mpsc::unbounded_channel();
    let collect = async move |body: bytes::Bytes| sender.send(body).unwrap();
    let collector = axum::Router::new().route("/v1/traces", axum::routing::post(collect));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, collector).into_future());

    let launch = Database::sqlite().launch("").env([("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)]);
    let mut node = launch.start().await;
    let traceparent = format!("00-{}-00000000000000aa-01", hex::encode("a-trace-to-find!"));
    let mut submit = taskyard();
    submit.args(["submit", "echo", "--watch", "--server", &node.url("")]);
    Ran::of(submit.env("TRACEPARENT", traceparent), b"").await.ok();
    node.terminate().await;

    let mut exported = String::new();
    while let Ok(body) = exports.try_recv() {
        exported += &String::from_utf8_lossy(&body);
    }
    for part in ["a-trace-to-find!", "attempt", "service.name"] {
        assert!(exported.contains(part), "{part} is not in {exported:?}");
    }
}
