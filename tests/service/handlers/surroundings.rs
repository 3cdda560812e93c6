//! A command starts as it would under cron or systemd, and its temporary files never outlive it.

use std::{fs, path::Path};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[tokio::test]
async fn a_command_keeps_the_limit_on_open_files_that_the_server_was_given() {
    let launch = Database::sqlite().launch(&script("job", "ulimit -Sn", &[]));
    let node = launch.under(&["sh", "-c", r#"ulimit -Sn 500; exec "$@""#, "sh"]).start().await;
    let task = node.run(once("job", "")).await;
    assert_eq!(node.log(&task.id, 0).await, "500\n");
}

#[tokio::test]
async fn a_command_inherits_no_ignored_or_blocked_signal() {
    let config = "kinds.job.command = ['grep', '-E', '^Sig(Ign|Blk)', '/proc/self/status']";
    for start in ["--ignore-signal=HUP,QUIT", "--block-signal=USR1", "--default-signal"] {
        // With no limit left to raise, the signals alone call for a reset.
        let wrapper = ["sh", "-c", r#"ulimit -n 500; exec env "$@""#, "sh", start];
        let node = Database::sqlite().launch(config).under(&wrapper).start().await;
        let log = node.log(&node.run(once("job", "")).await.id, 0).await;
        // The C library keeps the signals above 31 to itself.
        let standard = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & 0x7fff_ffff;
        assert_eq!(log.lines().map(standard).collect::<Vec<_>>(), [0, 0], "{start}: {log}");
    }
}

/// Leaves a temporary file in a read-only folder, and notes the file and its own process id.
const UNTIDY: &str = r#"folder=$(mktemp -d); mktemp -p "$folder" > "$TASKYARD_TASK_ID.file"
    chmod 500 "$folder"; echo $$ > "$TASKYARD_TASK_ID.pid"; echo ::progress 1; exec sleep 120"#;

fn noted(db: &Database, name: &str) -> String {
    fs::read_to_string(db.dir().join(name)).unwrap().trim().into()
}

#[tokio::test]
async fn the_temporary_files_of_a_command_that_is_stopped_go_with_it() {
    let db = Database::sqlite();
    let node = db.serve(&script("job", UNTIDY, &[])).await;
    node.submit(once("job", "").id("a")).await;
    under_way(&node, "a").await;
    assert!(Path::new(&noted(&db, "a.file")).exists());
    node.cancel("a").await;
    node.finished("a").await;
    assert!(!Path::new(&noted(&db, "a.file")).exists());
}

#[tokio::test]
async fn a_start_reclaims_what_a_kill_left_and_nothing_else() {
    let temporary = tempfile::tempdir().unwrap();
    let unrelated = temporary.path().join("taskyard-backup");
    fs::create_dir(&unrelated).unwrap();
    let start = async |db: &Database| {
        let launch = db.launch(&script("job", UNTIDY, &[]));
        let node = launch.env([("TMPDIR", temporary.path().display())]).start().await;
        node.submit(once("job", "").id("a")).await;
        under_way(&node, "a").await;
        node
    };
    let (db, neighbours_db) = (Database::sqlite(), Database::sqlite());
    let (mut node, _neighbour) = (start(&db).await, start(&neighbours_db).await);

    // The shell that would clean up dies first, and the command is left running.
    let command = noted(&db, "a.pid");
    for thread in fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap() {
        let children = fs::read_to_string(thread.unwrap().path().join("children"));
        for child in children.unwrap_or_default().split_whitespace().filter(|it| *it != command) {
            kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
    }
    node.kill().await;
    let file = noted(&db, "a.file");
    assert!(Path::new(&file).exists() && is_running(&command));

    node.restart().await;
    eventually("the command to die", async || !is_running(&command)).await;
    eventually("its folder to go", async || fs::read_dir(&temporary).unwrap().count() == 2).await;
    assert!(!Path::new(&file).exists() && unrelated.exists());
    assert!(Path::new(&noted(&neighbours_db, "a.file")).exists());
    assert!(is_running(&noted(&neighbours_db, "a.pid")));
}
