//! The binary as a container runs it: as process 1 and not as root, on a read-only file system.
//!
//! bubblewrap stands in for a container engine.

use std::{fs, path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::{conformance::job, support::*};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/deploy");
const BINARY: &str = env!("CARGO_BIN_EXE_taskyard");
const IN_IMAGE: &str = "/usr/local/bin/taskyard";

/// Takes more mounts, and then a command line.
fn container(root: &Path) -> Command {
    let mut command = Command::new("bwrap");
    let isolation =
        "--unshare-user --uid 65532 --gid 65532 --unshare-pid --as-pid-1 --die-with-parent";
    command.args(isolation.split(' ')).arg("--ro-bind").arg(root).arg("/");
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    command.env_clear().env("PATH", outside::variable("TEST_PATH")).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// A container of the image's files, with only `/tmp` to write to.
async fn image(db: &Database) -> Command {
    let root = db.dir().join("root");
    let made = Command::new(format!("{DEPLOY}/make-root")).arg(BINARY).arg(&root).status().await;
    assert!(made.unwrap().success());
    let mut command = container(&root);
    command.args(["--tmpfs", "/tmp"]).env("TASKYARD_DATA_DIR", "/var/lib/taskyard");
    command
}

/// Starts a server in the image, and waits as a readiness probe does.
async fn serve(mut image: Command, config: &Path) -> (Child, Api) {
    let address = format!("127.0.0.1:{}", lasting_port());
    image.arg("--ro-bind").arg(config.parent().unwrap()).arg("/etc/taskyard");
    image.args([IN_IMAGE, "serve", "--log", "warn", "--listen", &address, "--config"]);
    let mut server =
        image.arg(Path::new("/etc/taskyard").join(config.file_name().unwrap())).spawn().unwrap();
    eventually("the server to be ready", async || {
        assert_eq!(server.try_wait().unwrap(), None);
        let probe = http_client().get(format!("http://{address}/readyz")).send().await;
        probe.is_ok_and(|response| response.status() == 200)
    })
    .await;
    (server, Api::new(address.parse().unwrap()))
}

/// Those that have ended, and that nobody has collected, are among them.
fn children(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("children")));
    lists.collect::<String>().split_whitespace().map(|id| id.parse().unwrap()).collect()
}

fn process_one(container: &Child) -> u32 {
    children(container.id().unwrap())[0]
}

fn signal(container: &Child, signal: Signal) {
    kill_process(Pid::from_raw(process_one(container) as i32).unwrap(), signal).unwrap();
}

async fn stop(mut container: Child) {
    signal(&container, Signal::TERM);
    let status = within("the container to stop", container.wait()).await.unwrap();
    assert!(status.success(), "{status}");
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn the_image_serves_from_sqlite_on_a_volume_and_reloads() {
    let db = Database::sqlite();
    let config = format!(
        "[kinds.version]\ncommand = ['{IN_IMAGE}', '--version']\n\
         [schedules.nightly]\ncron = '@daily'\ntime_zone = 'Europe/Berlin'\n\
         tasks = [{{ kind = 'echo' }}]"
    );
    fs::write(db.dir().join("taskyard.toml"), config).unwrap();
    let mut image = image(&db).await;
    image.arg("--bind").arg(db.dir()).arg("/var/lib/taskyard");
    let (server, api) = serve(image, &db.dir().join("taskyard.toml")).await;

    let task = api.run(TaskSpec::new("version")).await;
    assert!(api.log(&task.id, 0).await.contains(env!("CARGO_PKG_VERSION")), "{task:?}");

    fs::write(db.dir().join("taskyard.toml"), "[queues.added]").unwrap();
    signal(&server, Signal::HUP);
    let has_queue = async || api.try_get_queue(msg! {"name": "added"}).await.is_ok();
    eventually("the reload", has_queue).await;
    stop(server).await;
    assert!(db.dir().join("taskyard.db").exists());
}

on_databases!(the_image_serves_the_kubernetes_configuration_with_no_volume: postgres Postgres);
async fn the_image_serves_the_kubernetes_configuration_with_no_volume(db: Database) {
    let mut image = image(&db).await;
    // An engine mounts this file, and a name shows that the image can look one up.
    fs::write(db.dir().join("root/etc/hosts"), "127.0.0.1 postgres\n").unwrap();
    let by_name = db.with_url(|url| url.set_host(Some("postgres")).unwrap());
    image.env("DATABASE_URL", by_name.location()).envs(outside::s3_environment());
    image.env("FILES_URL", format!("s3://{}/{}", outside::S3_BUCKET, unique()));
    image.envs([("ADMIN_TOKEN", "admin"), ("PROMETHEUS_TOKEN", "read"), ("WORKER_TOKEN", "work")]);
    let (server, api) = serve(image, &Path::new(DEPLOY).join("kubernetes/taskyard.toml")).await;

    let (admin, work) = (api.with_token("admin"), api.with_token("work"));
    let mut worker = work.worker("job", 1).await;
    admin.submit(job("a")).await;
    let attempt = worker.next().await;
    work.try_upload(&attempt, "f", b"kept").await.unwrap();
    worker.succeed(&attempt, "").await;
    assert_eq!(admin.download("a", "f").await, b"kept");
    stop(server).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn a_server_that_cannot_write_its_data_fails_the_container() {
    let db = Database::sqlite();
    let mut image = image(&db).await;
    let output = image.args([IN_IMAGE, "serve", "--listen", "127.0.0.1:0"]).output();
    let output = within("the container to fail", output).await.unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("/var/lib/taskyard") && said.contains("Read-only"), "{said}");
    assert_eq!(output.status.code(), Some(1));
}

#[tokio::test]
#[ignore = "needs scripts/test-all"]
async fn as_process_one_a_worker_collects_orphans_and_keeps_exit_statuses() {
    let db = Database::sqlite();
    let node = db.serve("").await;
    let kind = "[kinds.litter]\ncommand = ['sh', '-c', 'sleep 60 & setsid sleep 60 & exit 3']\n\
                permanent_exit_codes = [3]";
    fs::write(db.dir().join("worker.toml"), kind).unwrap();
    let mut worker = container(Path::new("/"));
    worker.arg("--bind").args([db.dir(); 2]).env("TMPDIR", db.dir()).current_dir(db.dir());
    worker.args([BINARY, "worker", "--log", "error", "--config", "worker.toml", "--server"]);
    let worker = worker.arg(node.url("")).spawn().unwrap();

    for _ in 0..5 {
        let task = node.run(TaskSpec::new("litter")).await;
        assert!(failure(&task).message.contains("status 3"), "{task:?}");
    }
    let init = process_one(&worker);
    eventually("only the worker to be left", async || children(init).len() == 1).await;
    stop(worker).await;
}
