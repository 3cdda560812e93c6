//! Workers in Python and Node, which join the long runs.
//!
//! `TEST_PACKAGES` names a folder with the packages installed, in `venv` and `node_modules`.

use std::path::{Path, PathBuf};

use tokio::process::Command;

const PYTHON: &str = r#"
import taskyard
app = taskyard.App()

@app.task
def python():
    task = taskyard.current()
    print("working")
    return f"{task.id}/{task.attempt}"
"#;

const NODE: &str = r#"
const app = new (require("taskyard").App)();
app.task("node", async (_, task) => {
  task.progress(1, 2);
  await require("node:timers/promises").setTimeout(Math.random() * 20);
  return `${task.id}/${task.attempt}`;
});
app.startWorker();
"#;

fn folder() -> Option<PathBuf> {
    std::env::var_os("TEST_PACKAGES").map(PathBuf::from)
}

/// The kinds that the workers run. A result says which attempt made it, as a JSON string.
pub fn kinds() -> &'static [&'static str] {
    if folder().is_some() { &["python", "node"] } else { &[] }
}

/// The commands that start the workers, with their files in `dir`.
pub fn workers(dir: &Path) -> Vec<Command> {
    let Some(folder) = folder() else { return Vec::new() };
    std::fs::write(dir.join("jobs.py"), PYTHON).unwrap();
    let mut python = Command::new(folder.join("venv/bin/taskyard"));
    python.args(["worker", "jobs:app", "--processes", "2", "--prefetch", "50"]).current_dir(dir);
    let mut node = Command::new("node");
    node.args(["--eval", NODE]).current_dir(folder);
    vec![python, node]
}
