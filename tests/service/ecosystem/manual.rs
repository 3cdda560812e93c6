//! The commands that the manual shows, run as they stand.

use super::*;

/// A page's blocks in one language, pointed at `node`, as one script.
fn script(page: &str, language: &str, node: &Node) -> String {
    let text = std::fs::read_to_string(in_checkout(page)).unwrap();
    let fence = format!("```{language}\n");
    let blocks = text.split(&fence).skip(1).filter_map(|rest| rest.split("```").next());
    // Those that install packages lead up to the example callers, which have tests of their own.
    let script: String = blocks.filter(|block| !block.contains("examples/")).collect();
    script.replace("localhost:50051", &node.address.to_string())
}

async fn run_commands(page: &str, node: &Node) -> String {
    let programs = [env!("CARGO_BIN_EXE_taskyard").into(), outside::grpcurl()];
    let folders = programs.map(|program| program.parent().unwrap().display().to_string());
    let mut shell = Command::new("bash");
    shell.args(["-euxo", "pipefail", "-c", &script(page, "sh", node)]).env_clear();
    shell.env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()));
    output(shell.env("TASKYARD_SERVER", node.address.to_string())).await
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_api_page_runs() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let printed = run_commands("docs/api.md", &node).await;
    assert!(printed.contains("\"done\": true") && !node.exists("second").await, "{printed}");
    let mut python = python_in(db.dir()).await;
    python.args(["-c", &script("docs/api.md", "python", &node)]);
    assert_eq!(output(&mut python).await, "{\"to\":\"world\"}\n");
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_orchestration_page_runs() {
    let node = Database::sqlite().serve("").await;
    let printed = run_commands("docs/orchestration.md", &node).await;
    assert!(printed.contains("publish failed unstarted"), "{printed}");
    assert_eq!(node.get("import").await.children.unwrap().succeeded, 1_000);
    assert_eq!(node.get("publish").await.state(), State::Succeeded);
    assert_eq!(node.list(msg! {"kind": "notify"}).await.len(), 1);
}
