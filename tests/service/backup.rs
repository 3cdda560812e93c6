//! `taskyard backup`, and restoring what it wrote.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use crate::support::*;

/// What the command printed, if it succeeded, or else its error.
async fn back_up(data_dir: &Path, to: &Path, flags: &[&str]) -> Result<String, String> {
    let mut command = taskyard();
    command.arg("backup").arg(to).arg("--data-dir").arg(data_dir).args(flags);
    let output = within("the backup", command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Serves an archive, unpacked as the manual says.
async fn restore(archive: &Path) -> Node {
    unpack(archive).await.serve("").await
}

async fn unpack(archive: &Path) -> Database {
    let db = Database::sqlite();
    let data_dir = db.dir().join("data");
    fs::create_dir(&data_dir).unwrap();
    let mut tar = tokio::process::Command::new("tar");
    assert!(tar.arg("-xf").arg(archive).arg("-C").arg(data_dir).status().await.unwrap().success());
    db
}

/// Runs a task that leaves the file `f`, which holds its id.
async fn leave_file(node: &Node, worker: &mut ScriptedWorker, id: &str) {
    node.submit(msg! {"id": id, "kind": "job"}).await;
    let attempt = worker.assigned(id).await;
    node.try_upload(&attempt, "f", id.as_bytes()).await.unwrap();
    worker.finish(&attempt, msg! {"log": "a line", "result": {"text": "done"}}).await;
}

#[tokio::test]
async fn a_restored_service_carries_on_from_the_backup() {
    let db = Database::sqlite();
    let (node, archive) = (db.serve("").await, db.dir().join("it's été.tar"));
    let mut worker = node.worker("job", 1).await;
    leave_file(&node, &mut worker, "finished").await;
    node.submit(msg! {"id": "running", "kind": "job"}).await;
    let running = worker.next().await;
    node.try_upload(&running, "early", b"sent before").await.unwrap();
    node.set_queue("later", msg! {"paused": true}).await;
    node.submit(msg! {"id": "queued", "kind": "echo", "queue": "later"}).await;

    let said = back_up(&node.data_dir(), &archive, &[]).await.unwrap();
    assert!(said.contains("tasks: 3, result files: 2"), "{said}");
    assert_eq!(fs::metadata(&archive).unwrap().permissions().mode() & 0o077, 0);
    node.submit(msg! {"id": "too-late", "kind": "echo"}).await;

    let restored = restore(&archive).await;
    assert_eq!(restored.get("finished").await, node.get("finished").await);
    assert_eq!(restored.download("finished", "f").await, b"finished");
    assert_eq!(restored.log("finished", 0).await, "a line");
    assert!(!restored.exists("too-late").await);
    worker.reconnect(&restored, &[&running]).await.succeed(&running, "done").await;
    assert_eq!(restored.download("running", "early").await, b"sent before");
    assert_eq!(restored.get("queued").await.wait_reason(), WaitReason::QueuePaused);
    restored.set_queue("later", msg! {"paused": false}).await;
    restored.reaches("queued", State::Succeeded).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_restored_service_finds_the_files_that_were_left_in_s3() {
    let config = format!("files = 's3://{}/{}'", outside::S3_BUCKET, unique());
    let serve = |db: &Database| db.launch(&config).env(outside::s3_environment()).start();
    let db = Database::sqlite();
    let (mut node, archive) = (serve(&db).await, db.dir().join("backup.tar"));
    leave_file(&node, &mut node.worker("job", 1).await, "before").await;
    let file = db.dir().join("taskyard.toml");
    fs::write(&file, &config).unwrap();
    let said = back_up(&node.data_dir(), &archive, &["--config", file.to_str().unwrap()]).await;
    assert!(said.unwrap().contains("tasks: 1, result files: left in S3"));
    node.terminate().await;

    let restored = serve(&unpack(&archive).await).await;
    leave_file(&restored, &mut restored.worker("job", 1).await, "after").await;
    for id in ["before", "after"] {
        assert_eq!(restored.download(id, "f").await, id.as_bytes());
    }
}

#[tokio::test]
async fn a_backup_of_a_busy_service_holds_every_file_that_it_names() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let mut worker = node.worker("job", 1).await;
    for number in 0..10 {
        leave_file(&node, &mut worker, &number.to_string()).await;
    }
    let churn = async {
        for number in 10..100_000 {
            leave_file(&node, &mut worker, &number.to_string()).await;
            node.try_delete(msg! {"id": (number - 10).to_string()}).await.unwrap();
        }
    };
    let backups = async {
        for _ in 0..4 {
            let archive = db.dir().join(unique());
            back_up(&node.data_dir(), &archive, &[]).await.unwrap();
            let restored = restore(&archive).await;
            let tasks = restored.list(msg! {"states": ["STATE_SUCCEEDED"]}).await;
            assert!(tasks.len() >= 10);
            for id in ids(&tasks) {
                assert_eq!(restored.download(id, "f").await, id.as_bytes());
            }
        }
    };
    tokio::select! {
        () = backups => {}
        () = churn => panic!("the load ended first"),
    }
}

#[tokio::test]
async fn result_files_are_kept_for_as_long_as_a_backup_holds_their_folder() {
    let node = Database::sqlite().serve("").await;
    leave_file(&node, &mut node.worker("job", 1).await, "a").await;
    let folder = node.data_dir().join("files");
    let has_file = || fs::read_dir(&folder).unwrap().any(|entry| entry.unwrap().path().is_dir());
    let lock = fs::File::open(&folder).unwrap();
    lock.lock_shared().unwrap();
    node.try_delete(msg! {"id": "a"}).await.unwrap();
    // Long enough for two sweeps.
    tokio::time::sleep(ms(1_200)).await;
    assert!(has_file());
    lock.unlock().unwrap();
    eventually("the file to be deleted", async || !has_file()).await;
}

#[tokio::test]
async fn a_backup_that_cannot_be_whole_says_why_and_leaves_nothing() {
    let (db, out) = (Database::sqlite(), tempfile::tempdir().unwrap());
    let mut node = db.serve("").await;
    leave_file(&node, &mut node.worker("job", 1).await, "a").await;
    node.terminate().await;
    let (data_dir, archive) = (node.data_dir(), out.path().join("backup.tar"));
    let fails = async |data_dir: &Path, to: &Path, flags: &[&str], expected: &str| {
        let error = back_up(data_dir, to, flags).await.unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
    };
    fails(out.path(), &archive, &[], "there is no database").await;
    fails(&data_dir, &data_dir.join("taskyard.db"), &[], "exists already").await;
    fails(&data_dir, &out.path().join("missing/backup.tar"), &[], "cannot write").await;
    fails(&data_dir, &archive, &["--database", "postgres://a:hunter2@127.0.0.1/b"], "pg_dump")
        .await;

    back_up(&data_dir, &db.dir().join("of-a-stopped-server.tar"), &[]).await.unwrap();
    fs::remove_dir_all(data_dir.join("files")).unwrap();
    fs::create_dir(data_dir.join("files")).unwrap();
    fails(&data_dir, &archive, &[], "the result file \"f\" of task \"a\"").await;
}
