//! The commands that the manual shows, run as they stand.

use std::path::Path;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// A page's blocks in one language, pointed at `server`, as one script.
fn script(page: &str, language: &str, server: &str) -> String {
    let text = std::fs::read_to_string(in_checkout(page)).unwrap();
    let fence = format!("```{language}\n");
    let blocks = text.split(&fence).skip(1).filter_map(|rest| rest.split("```").next());
    // Those that build, or install packages, lead up to examples that are started in other ways.
    let script: String = blocks.filter(|block| !block.contains("examples/")).collect();
    script.replace("localhost:50051", server)
}

async fn run_commands(page: &str, server: &str, folder: &Path) -> String {
    let programs = [env!("CARGO_BIN_EXE_taskyard").into(), outside::grpcurl()];
    let folders = programs.map(|program| program.parent().unwrap().display().to_string());
    let mut shell = Command::new("bash");
    shell
        .args(["-euxo", "pipefail", "-c", &script(page, "sh", server)])
        .env_clear()
        .current_dir(folder);
    shell.env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()));
    output(shell.env("TASKYARD_SERVER", server)).await
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_api_page_runs() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let printed = run_commands("docs/api.md", &node.address.to_string(), db.dir()).await;
    assert!(printed.contains("\"done\": true") && !node.exists("second").await, "{printed}");
    assert_eq!(result(&node.finished("first").await), r#"{"approved":true}"#);
    assert_eq!(node.finished("reindex").await.spec.unwrap().priority, 10);
    let mut python = python_in(db.dir()).await;
    python.args(["-c", &script("docs/api.md", "python", &node.address.to_string())]);
    assert_eq!(output(&mut python).await, "{\"to\":\"world\"}\n");
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_orchestration_page_runs() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let printed = run_commands("docs/orchestration.md", &node.address.to_string(), db.dir()).await;
    assert!(printed.contains("publish failed unstarted"), "{printed}");
    assert_eq!(node.get("import").await.children.unwrap().succeeded, 1_000);
    assert_eq!(node.get("publish").await.state(), State::Succeeded);
    assert_eq!(node.list(msg! {"kind": "notify"}).await.len(), 1);
    assert_eq!(result(&node.get("approval").await), r#"{"approved": true}"#);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_eight_everyday_jobs_run() {
    let (page, db) = ("docs/recipes/patterns.md", Database::sqlite());
    std::fs::write(db.dir().join("words.py"), script(page, "python", "")).unwrap();
    let node = db.serve(&script(page, "toml", "")).await;
    run_commands(page, &node.address.to_string(), db.dir()).await;
    let ran_before = async |first, second| {
        time(node.get(first).await.end_time) <= time(node.get(second).await.start_time)
    };

    assert_eq!(result(&node.get("count").await), "7");
    let reindexed = node.list(msg! {"labels": {"job": "reindex"}}).await;
    assert_eq!(reindexed.iter().map(result).collect::<Vec<_>>(), [r#"{"user": 42, "version": 3}"#]);
    assert_eq!(failure(&node.get("late-code").await).reason(), FailureReason::Expired);
    assert_eq!(result(&node.get("approval-7").await), r#"{"approved": true}"#);
    assert_eq!(result(&node.get("transcript-7").await), r#"{"text": "hello"}"#);
    assert!(ran_before("export-acme", "export-globex").await);
    assert_eq!(node.get("render-spam").await.wait_reason(), WaitReason::KeyPaused);
    let mails = node.list(msg! {"labels": {"job": "mail"}, "states": ["STATE_SUCCEEDED"]}).await;
    assert!(mails.len() == 4 && most_at_once(&mails) <= 2, "{mails:#?}");
    assert!(ran_before("deposit", "withdrawal").await);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_readme_runs() {
    let readme = std::fs::read_to_string(in_checkout("README.md")).unwrap();
    let (_, serve) = readme.split_once("cargo run --release -- ").unwrap();
    let arguments = serve.split_once('#').unwrap().0.split_whitespace();
    let db = Database::sqlite();
    let mut command = taskyard();
    command.args(arguments).current_dir(in_checkout("")).stdout(std::process::Stdio::piped());
    command.env("TASKYARD_LISTEN", "127.0.0.1:0").env("TASKYARD_DATA_DIR", db.dir());
    let mut server = command.spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.as_mut().unwrap()).lines();
    let line = within("the server to listen", lines.next_line()).await.unwrap().unwrap();

    let printed =
        run_commands("README.md", line.strip_prefix("listening on ").unwrap(), db.dir()).await;
    for expected in ["orders up to 2026-03", "STATE_SUCCEEDED", "revenue_cents", "orders.csv"] {
        assert!(printed.contains(expected), "{printed}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_first_tour_runs() {
    let (page, db) = ("docs/getting-started.md", Database::sqlite());
    std::fs::write(db.dir().join("greet.py"), script(page, "python", "")).unwrap();
    let node = db.serve(&script(page, "toml", "")).await;
    let printed = run_commands(page, &node.address.to_string(), db.dir()).await;
    assert!(printed.contains("Hello, Grace!") && printed.contains("KeyError"), "{printed}");
    assert_eq!(result(&node.get("second").await), r#"{"greeted": 1}"#);
}
