//! A program that cannot run is named, and a worker's own fault is charged to no task.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use super::*;

const SOUND: &str = "#!/bin/sh\nprintf ran > \"$TASKYARD_RESULT\"\n";
const CONFIG: &str = "kinds.job = { command = ['./job'], slots = 4 }";

/// Puts the file in place whole, since a worker may look at any moment.
fn install(folder: &Path, text: &str, mode: u32) {
    fs::write(folder.join("draft"), text).unwrap();
    // A copy that this process never had open, which a test's child could hold busy for a moment.
    let mut copy = std::process::Command::new("cp");
    assert!(copy.args(["draft", "new"]).current_dir(folder).status().unwrap().success());
    fs::set_permissions(folder.join("new"), fs::Permissions::from_mode(mode)).unwrap();
    fs::rename(folder.join("new"), folder.join("job")).unwrap();
}

#[tokio::test]
async fn a_worker_without_its_program_leaves_the_tasks_to_a_sound_one() {
    let node = Database::sqlite().serve(CONFIG).await;
    let sound = tempfile::tempdir().unwrap();
    install(sound.path(), SOUND, 0o755);
    fs::write(sound.path().join("worker.toml"), CONFIG).unwrap();
    let config = Config::load(&sound.path().join("worker.toml")).unwrap();
    let _worker = work(&node.client, Handlers::new(), &config).await;

    for id in node.batch(vec![once("job", ""); 20]).await {
        assert_eq!(attempt_failures(&node.finished(&id).await), [None]);
    }
    assert!(node.server_log().contains("job does not exist"), "{}", node.server_log());
}

#[tokio::test]
async fn a_kind_is_taken_once_its_program_can_run() {
    let db = Database::sqlite();
    install(db.dir(), SOUND, 0o644);
    let node = db.serve(CONFIG).await;
    let id = node.submit(once("job", "")).await.id;
    assert!(node.server_log().contains("job is not executable"), "{}", node.server_log());

    install(db.dir(), SOUND, 0o755);
    assert_eq!(attempt_failures(&node.finished(&id).await), [None]);
}

#[tokio::test]
async fn tasks_are_declined_uncounted_when_the_program_goes_away() {
    let db = Database::sqlite();
    install(db.dir(), SOUND, 0o755);
    let node = db.serve(CONFIG).await;
    fs::remove_file(db.dir().join("job")).unwrap();
    let ids = node.batch(vec![once("job", ""); 10]).await;
    eventually("the worker to say why", async || node.server_log().contains("job does not exist"))
        .await;

    install(db.dir(), SOUND, 0o755);
    for id in ids {
        assert_eq!(result(&node.finished(&id).await), "ran");
    }
}

#[tokio::test]
async fn a_script_that_cannot_work_fails_the_attempt_naming_the_cause() {
    let db = Database::sqlite();
    install(db.dir(), SOUND, 0o755);
    let others =
        "kinds.sh.command = ['sh', 'job']\nkinds.sourced.command = ['sh', '-c', '. ./job']";
    let node = db.serve(&format!("{CONFIG}\n{others}")).await;
    let crlf = SOUND.replace('\n', "\r\n");
    for (kind, text, cause) in [
        ("job", "#!/no/such/python\n", "\"#!/no/such/python\", and /no/such/python does not exist"),
        ("job", "#!/usr/bin/env no-such-python\n", "\"no-such-python\" is not on PATH"),
        ("job", "echo hello\n", "does not begin with a #! line"),
        ("job", "\u{feff}#!/bin/sh\n", "byte order mark"),
        ("job", "#!/usr/bin/env python3\r\n", "CRLF"),
        ("job", &crlf, "CRLF"),
        ("sh", &crlf, "CRLF"),
        ("sourced", &crlf, "CRLF"),
    ] {
        install(db.dir(), text, 0o755);
        assert_failed(&node.run(thrice(kind, "")).await, 3, cause);
    }
}

#[tokio::test]
async fn check_names_each_command_that_cannot_run_here() {
    let folder = tempfile::tempdir().unwrap();
    install(folder.path(), "#!/bin/sh\r\n", 0o755);
    let others = "kinds.absent.command = ['no-such-program']\nkinds.fine.command = ['true']
                  kinds.lost = { command = ['true'], dir = 'nowhere' }\nkinds.remote.slots = 2";
    fs::write(folder.path().join("c.toml"), format!("{CONFIG}\n{others}")).unwrap();
    let output = taskyard().args(["check", "c.toml"]).current_dir(&folder).output().await.unwrap();

    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && !said.contains("kinds.fine"), "{said}");
    for problem in [
        r#"kinds.absent: cannot run "no-such-program""#,
        "CRLF",
        "nowhere",
        "kinds.remote.slots does not limit",
    ] {
        assert!(said.contains(problem), "{said}");
    }
}
