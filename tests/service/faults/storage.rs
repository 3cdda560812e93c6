//! A disk that is full or read-only, a file that is not ours, and the order of sync and reply.
#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use rustix::process::{Pid, Resource, Rlimit, geteuid, prlimit};
use sea_orm::ConnectionTrait;

use super::*;

/// Makes writes past this size of file fail, as on a full disk. Unlike one, it needs no privileges.
fn limit_files(node: &Node, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, maximum: None };
    prlimit(Pid::from_raw(node.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[tokio::test]
async fn a_full_disk_refuses_new_tasks_loses_none_and_passes() {
    let mut node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "running", "kind": "job"}).await;
    let attempt = worker.next().await;
    limit_files(&node, Some(2 << 20));

    let (spec, mut acknowledged) =
        (msg! {"kind": "idle", "payload": {"text": "x".repeat(50_000)}}, Vec::new());
    let refusal = loop {
        match node.try_submit(TaskSpec::clone(&spec)).await {
            Ok(reply) => acknowledged.push(reply.task.unwrap().id),
            refusal => break refused(refusal, Code::Unavailable, "DATABASE_UNAVAILABLE"),
        }
        assert!(acknowledged.len() < 100, "the disk never filled");
    };
    assert!(refusal.message().contains("disk"), "{refusal}");
    assert_eq!(node.get(&acknowledged[0]).await.state(), State::Queued);

    limit_files(&node, None);
    acknowledged.push(node.submit(spec).await.id);
    worker.reconnect(&node, &[&attempt]).await.succeed(&attempt, "").await;
    assert_eq!(http_client().get(node.url("/readyz")).send().await.unwrap().status(), 200);

    node.restart().await;
    acknowledged.reverse();
    assert_eq!(ids(&node.list(msg! {"kind": "idle"}).await), acknowledged);
    assert_eq!(attempt_failures(&node.get("running").await), [None]);
}

#[tokio::test]
async fn a_full_disk_refuses_a_result_file_leaves_none_of_it_and_passes() {
    let node = Database::sqlite().serve("").await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "a", "kind": "job"}).await;
    let (attempt, data) = (worker.next().await, vec![7; 3 << 20]);

    limit_files(&node, Some(2 << 20));
    let refusal = node.try_upload(&attempt, "out", &data).await;
    let refusal = refused(refusal, Code::Internal, "FILE_STORE_FAILED");
    assert!(refusal.message().contains("too large"), "{refusal}");
    // All that stays is the store's empty marker.
    eventually("its part to go", async || file_sizes(&node.data_dir().join("files")) == [0]).await;

    limit_files(&node, None);
    node.try_upload(&attempt, "out", &data).await.unwrap();
    worker.succeed(&attempt, "").await;
    assert!(node.download("a", "out").await == data);
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn a_read_only_folder_is_named_and_loses_nothing() {
    // Root would write regardless.
    let held_back: &[_] = &["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"];
    let wrapper = if geteuid().is_root() { held_back } else { &[] };
    let mut node = Database::sqlite().launch("").under(wrapper).start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "a", "kind": "job"}).await;
    let (attempt, data, files) =
        (worker.next().await, node.data_dir(), node.data_dir().join("files"));

    set_mode(&files, 0o500);
    let refusal = node.try_upload(&attempt, "out", b"text").await;
    let refusal = refused(refusal, Code::Internal, "FILE_STORE_FAILED");
    assert!(refusal.message().contains("Permission denied"), "{refusal}");
    set_mode(&files, 0o700);
    node.try_upload(&attempt, "out", b"text").await.unwrap();
    worker.succeed(&attempt, "").await;
    node.terminate().await;

    for (path, read_only, writable) in
        [(data.join("taskyard.db"), 0o400, 0o600), (data, 0o500, 0o700)]
    {
        set_mode(&path, read_only);
        let log = node.launch.clone().refusal().await;
        set_mode(&path, writable);
        let error = log.trim_end().lines().last().unwrap();
        assert!(error.contains(path.to_str().unwrap()), "{error}");
        assert!(error.contains("Permission denied"), "{error}");
    }
    node.restart().await;
    assert_eq!(node.download("a", "out").await, b"text");
}

#[tokio::test]
async fn a_damaged_or_foreign_file_is_refused_by_name_and_left_as_it_is() {
    let db = Database::sqlite();
    let mut node = db.serve("").await;
    node.batch(vec![msg! {"kind": "idle"}; 2_000]).await;
    node.terminate().await;
    let file = node.data_dir().join("taskyard.db");
    let sound = fs::read(&file).unwrap();

    let other = db.dir().join("other.db");
    let app = sea_orm::Database::connect(format!("sqlite://{}?mode=rwc", other.display())).await;
    let app = app.unwrap();
    app.execute_unprepared("CREATE TABLE orders (id)").await.unwrap();
    app.close().await.unwrap();
    let mut scribbled = sound.clone();
    scribbled[sound.len() / 3..].fill(0xff);

    for (content, cause) in [
        (b"name,age\n".repeat(100), "not a database"),
        (fs::read(other).unwrap(), "another program's database"),
        (sound[..sound.len() / 2].to_vec(), "malformed"),
        (scribbled, "malformed"),
    ] {
        fs::write(&file, &content).unwrap();
        let log = node.launch.clone().refusal().await;
        let error = log.trim_end().lines().last().unwrap();
        assert!(error.contains(cause) && error.contains("taskyard.db"), "{error}");
        assert!(fs::read(&file).unwrap() == content, "the file was changed: {cause}");
        for extension in ["db-wal", "db-shm"] {
            fs::remove_file(file.with_extension(extension)).ok();
        }
    }
    fs::write(&file, sound).unwrap();
    node.restart().await;
    assert_eq!(node.queue("default").await.counts.unwrap().queued, 2_000);
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_sync_comes_before_the_reply() {
    let db = Database::sqlite();
    let trace = db.dir().join("trace");
    // Each call is written down as it returns, and syncs are slow, so that an early reply would show.
    let strace = "strace -D -f -z -y -s 70000 -e trace=pwrite64,write,writev,fsync,fdatasync \
                  -e inject=fsync,fdatasync:delay_enter=30ms -o";
    let wrapper: Vec<_> = strace.split(' ').chain(trace.to_str()).collect();
    let mut node = db.launch("").under(&wrapper).start().await;
    let mut worker = node.worker("job", 1).await;
    node.submit(msg! {"id": "the-task", "kind": "job"}).await;
    let attempt = worker.next().await;
    node.try_upload(&attempt, "the-name", b"the-content").await.unwrap();
    worker.succeed(&attempt, "the-result").await;
    assert_eq!(result(&node.get("the-task").await), "the-result");
    node.terminate().await;

    let trace = fs::read_to_string(trace).unwrap();
    let calls: Vec<_> = trace.lines().collect();
    let find = |from: usize, parts: [&str; 2]| {
        let found = calls[from..].iter().position(|call| parts.iter().all(|it| call.contains(it)));
        from + found.unwrap_or_else(|| panic!("no call has {parts:?}"))
    };
    for (file, stored, shown) in [
        ("taskyard.db-wal>", "the-task", "the-task"),
        ("/files/", "the-content", "the-name"),
        ("taskyard.db-wal>", "the-result", "the-result"),
    ] {
        let synced = find(find(0, [file, stored]), ["sync(", file]);
        assert!(synced < find(0, ["<socket:", shown]), "{shown} was sent before the sync");
    }
    // A commit does not also wait for the log's timestamps.
    let commit = find(find(0, ["taskyard.db-wal>", "the-result"]), ["sync(", "taskyard.db-wal>"]);
    assert!(calls[commit].contains("fdatasync("), "{}", calls[commit]);
}
