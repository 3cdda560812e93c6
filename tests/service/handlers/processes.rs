//! A command's processes and pipes never outlive it or jam.

use std::{fs, path::Path};

use taskyard::limits;

use super::*;

/// A shell starts a shell that starts two sleepers that ignore SIGTERM, one in a session of its own.
/// Each notes its process id.
const FAMILY: &str = r#"echo $$ >> pids; echo "$TASKYARD_FILES" > folder
    sh -c 'echo $$ >> pids; trap "" TERM; sleep 120 & echo $! >> pids
           setsid sh -c "echo \$\$ >> pids; echo ::progress 1; exec sleep 120"; :'
    :"#;

/// Starts the family, and waits until all of it lives.
async fn start_family(db: &Database, settings: &str) -> (Node, String) {
    let node = db.serve(&format!("{settings}\n{}", script("job", FAMILY, &[]))).await;
    let id = node.submit(thrice("job", "")).await.id;
    under_way(&node, &id).await;
    assert_eq!(living(db), 4);
    (node, id)
}

/// How many of the noted processes run.
fn living(db: &Database) -> usize {
    let pids = fs::read_to_string(db.dir().join("pids")).unwrap();
    pids.lines().filter(|pid| is_running(pid)).count()
}

async fn all_gone(db: &Database) {
    eventually("the processes to die", async || living(db) == 0).await;
    let folder = fs::read_to_string(db.dir().join("folder")).unwrap();
    eventually("their folder to go", async || !Path::new(folder.trim()).exists()).await;
}

#[tokio::test]
async fn no_child_outlives_a_cancel() {
    let db = Database::sqlite();
    let (node, id) = start_family(&db, "stop_grace = '200ms'").await;
    node.cancel(&id).await;
    node.reaches(&id, State::Cancelled).await;
    all_gone(&db).await;
}

#[tokio::test]
async fn no_child_outlives_a_timeout() {
    let db = Database::sqlite();
    let node = db.serve(&format!("stop_grace = '200ms'\n{}", script("job", FAMILY, &[]))).await;
    let task = node.run(once("job", "").timeout(Duration::from_secs(5))).await;
    assert_eq!(failure(&task).reason(), FailureReason::TimedOut);
    all_gone(&db).await;
}

#[tokio::test]
async fn no_child_outlives_a_killed_server() {
    let db = Database::sqlite();
    let (mut node, _) = start_family(&db, "").await;
    node.kill().await;
    all_gone(&db).await;
}

#[tokio::test]
async fn no_child_outlives_a_shutdown_and_its_task_runs_again() {
    let db = Database::sqlite();
    let (mut node, id) = start_family(&db, "stop_grace = '200ms'\nshutdown_grace = '0s'").await;
    node.terminate().await;
    all_gone(&db).await;

    node.restart().await;
    let task = node.wait_for(&id, |task| task.attempts.len() == 2).await;
    assert_eq!(attempt_failures(&task), [Some(FailureReason::Interrupted), None]);
}

#[tokio::test]
async fn no_child_outlives_a_command_that_succeeds() {
    let db = Database::sqlite();
    let body = r#"sleep 120 & echo $! > pids
        setsid sh -c 'echo $$ >> pids; : > left; exec sleep 120' > /dev/null 2>&1 &
        until [ -e left ]; do sleep 0.02; done; echo done"#;
    let node = db.serve(&script("job", body, &[])).await;
    let task = node.run(once("job", "")).await;
    assert_eq!((task.state(), &*node.log(&task.id, 0).await), (State::Succeeded, "done\n"));
    eventually("the sleepers to die", async || living(&db) == 0).await;
}

async fn assert_cleans_up_when_cancelled(body: &str) {
    let node = Database::sqlite().serve(&script("job", body, &[])).await;
    let id = node.submit(once("job", "")).await.id;
    under_way(&node, &id).await;
    node.cancel(&id).await;
    node.reaches(&id, State::Cancelled).await;
    assert!(node.log(&id, 0).await.contains("cleaned up\n"));
}

#[tokio::test]
async fn the_whole_group_may_clean_up_and_exit_zero_is_then_no_success() {
    let body = r#"trap 'exit 0' TERM
        (trap 'sleep 0.2; echo cleaned up; exit' TERM; echo ::progress 1; while :; do sleep 0.05; done) &
        wait"#;
    assert_cleans_up_when_cancelled(body).await;
}

#[tokio::test]
async fn a_process_that_left_the_group_may_clean_up_too() {
    let body = r#"setsid sh -c 'trap "sleep 0.2; echo cleaned up; exit" TERM
        echo ::progress 1; while :; do sleep 0.05; done' & wait"#;
    assert_cleans_up_when_cancelled(body).await;
}

#[tokio::test]
async fn floods_on_both_pipes_with_input_unread_succeed_in_bounded_memory() {
    let body = "printf start; head -c 100000000 /dev/zero; head -c 100000000 /dev/zero >&2
                printf end >&2";
    let node = Database::sqlite().serve(&script("job", body, &[])).await;
    let peak_kib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    let before = peak_kib();
    let task = node.run(once("job", &"x".repeat(limits::PAYLOAD_BYTES))).await;
    assert_eq!(task.state(), State::Succeeded);

    let log = node.log(&task.id, 0).await;
    assert!(log.starts_with("start") && log.ends_with("end"));
    assert!(log.len().abs_diff(2 * limits::LOG_END_BYTES) < 200);
    assert!(peak_kib() - before < 100 << 10, "from {before} KiB to {}", peak_kib());
}
