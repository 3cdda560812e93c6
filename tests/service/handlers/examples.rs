//! Runs everything in `examples/`.

#[path = "../../../examples/embedded.rs"]
#[expect(dead_code, reason = "its main only prints what the test checks")]
mod embedded;

use std::{fs, path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::*;

/// Copies an example to where the test's server runs commands, and returns its configuration.
fn install(example: &str, db: &Database) -> String {
    for file in fs::read_dir(Path::new("examples").join(example)).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            fs::copy(file.path(), db.dir().join(file.file_name())).unwrap();
        }
    }
    fs::read_to_string(db.dir().join("taskyard.toml")).unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_embedded_service_counts_primes() {
    assert_eq!(within("the example", embedded::run()).await.unwrap().count, 41_538);
}

#[tokio::test]
async fn the_export_turns_a_table_into_a_report_with_progress() {
    let db = Database::sqlite();
    let node = db.serve(&install("export", &db)).await;
    let ids =
        node.batch([once("export", r#"{"month": "2026-03"}"#).hold(), once("export", "")]).await;

    let halfway = |progress: &Progress| 0 < progress.done && progress.done < progress.total;
    node.after(&ids[0], node.release(&ids[0]), |task| task.progress.as_ref().is_some_and(halfway))
        .await;
    assert!(result(&node.finished(&ids[0]).await).contains(r#""orders": 3100,"#));
    let report = String::from_utf8(node.download(&ids[0], "orders.csv").await).unwrap();
    assert_eq!(report.lines().filter(|line| line.contains(",2026-03-")).count(), 3_100);

    assert!(result(&node.finished(&ids[1]).await).contains(r#""orders": 36500,"#));
    assert_failed(&node.run(thrice("export", r#"{"month": 3}"#)).await, 1, "must look like");
}

#[tokio::test]
async fn the_import_stores_every_row_once_through_a_busy_api() {
    let db = Database::sqlite();
    let config = install("import", &db);
    let python = |arguments: [&str; 2]| {
        let mut python = Command::new("python3");
        python.args(arguments).current_dir(db.dir()).stdout(Stdio::piped()).kill_on_drop(true);
        python.spawn().unwrap()
    };
    let mut api = python(["api.py", "0"]);
    let mut lines = BufReader::new(api.stdout.take().unwrap()).lines();
    let line = within("the API", lines.next_line()).await.unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap();
    let node = db.serve(&config.replace("127.0.0.1:8080", address)).await;

    node.submit(msg! {"id": "import", "kind": "group", "queue": "crm", "hold": true}).await;
    let mut rows = python(["rows.py", "import"]);
    let mut submit = taskyard();
    submit.args(["submit", "--server", &node.url(""), "--file", "-"]);
    submit.stdin::<Stdio>(rows.stdout.take().unwrap().try_into().unwrap());
    let output = within("the producer", submit.output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    node.release("import").await;

    let import = node.reaches("import", State::Succeeded).await;
    assert_eq!(import.children.unwrap().succeeded, 2_000);
    let counts = http_client().get(format!("http://{address}")).send().await.unwrap();
    let counts: serde_json::Value = serde_json::from_str(&counts.text().await.unwrap()).unwrap();
    let counts = ["contacts", "busy", "too_fast", "repeated"].map(|name| counts[name].as_u64());
    assert_eq!(counts, [2_000, 2, 0, 0].map(Some));
}

on_every_database!(the_nightly_pipeline_is_retried_from_the_step_that_failed);
async fn the_nightly_pipeline_is_retried_from_the_step_that_failed(db: Database) {
    let node = db.serve(&install("nightly", &db)).await;
    let firing = node.try_trigger(msg! {"name": "nightly"}).await.unwrap().task_id;
    let step = async |name: &str| node.get(&format!("{firing}:{name}")).await;

    node.reaches(&firing, State::Failed).await;
    let report = step("report").await;
    assert_eq!(result(&report), r#"{"failed": 2, "succeeded": 3}"#);
    let text = String::from_utf8(node.download(&report.id, "report.txt").await).unwrap();
    assert!(text.contains("the list of regions is not ready"), "{text}");

    node.retry(&firing).await;
    node.reaches(&firing, State::Succeeded).await;
    assert_eq!(result(&step("report").await), r#"{"succeeded": 5}"#);
    assert_eq!(result(&step("load").await), r#"{"rows": 31}"#);
    for (name, attempts) in [("extract", 1), ("by-hour", 1), ("by-region", 2), ("report", 2)] {
        assert_eq!(step(name).await.attempts.len(), attempts, "{name}");
    }
}

/// The command that runs the Python worker for `node`.
async fn python_worker(db: &Database, node: &Node) -> Command {
    install("python-worker", db);
    let mut protoc = Command::new(outside::python());
    protoc.args(["-m", "grpc_tools.protoc", "--proto_path=proto"]);
    protoc
        .args(["python", "grpc_python"].map(|what| format!("--{what}_out={}", db.dir().display())));
    protoc.args(["taskyard/v1/task.proto", "taskyard/v1/worker_service.proto"]);
    assert!(protoc.status().await.unwrap().success());

    let mut worker = Command::new(outside::python());
    worker.arg(db.dir().join("worker.py")).arg(node.address.to_string());
    worker.env_clear().kill_on_drop(true);
    worker
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_python_worker_runs_stops_and_rides_out_a_restart() {
    let db = Database::sqlite();
    let mut node = db.serve("lease = '5s'\nstop_grace = '1h'").await;
    let _worker = python_worker(&db, &node).await.spawn().unwrap();
    assert_eq!(result(&node.run(once("shout", "hello there")).await), "HELLO THERE");

    let words = "go ".repeat(20);
    let ids = node.batch([once("shout", &words), once("shout", &words.repeat(100))]).await;
    under_way(&node, &ids[0]).await;
    node.restart().await;
    assert_eq!(result(&node.finished(&ids[0]).await), words.trim().to_uppercase());
    node.cancel(&ids[1]).await;
    node.reaches(&ids[1], State::Cancelled).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_python_worker_sends_its_token_survives_a_huge_result_and_drains() {
    const TOKEN: &str = "admin-secret-for-tests";
    let db = Database::sqlite();
    let node = db.serve(&format!("tokens.all = {{ secret = '{TOKEN}', roles = ['admin'] }}")).await;
    let mut command = python_worker(&db, &node).await;
    let refused = within("the refusal", command.output()).await.unwrap();
    assert!(String::from_utf8(refused.stderr).unwrap().contains("refused the worker"));

    // Here a short payload can ask for a result that no request could carry.
    let source = fs::read_to_string(db.dir().join("worker.py")).unwrap();
    let huge = ".upper().replace('HUGE', 'x' * (17 << 20))";
    let source = source.replace(".upper()", huge).replace("_GRACE = 20", "_GRACE = 3");
    fs::write(db.dir().join("worker.py"), source).unwrap();
    let mut worker = command.env("TASKYARD_TOKEN", TOKEN).spawn().unwrap();
    let api = node.with_token(TOKEN);
    assert_failed(&api.run(thrice("shout", "huge")).await, 1, "1 MiB");

    let ids = api.batch([thrice("shout", &"go ".repeat(999)), once("shout", "a b c d e")]).await;
    under_way(&api, &ids[1]).await;
    kill_process(Pid::from_raw(worker.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(within("the worker to exit", worker.wait()).await.unwrap().success());
    assert_eq!(attempt_failures(&api.get(&ids[0]).await), [Some(FailureReason::Interrupted)]);
    assert_eq!(result(&api.get(&ids[1]).await), "A B C D E");
}
