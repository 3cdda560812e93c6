//! How `tests/releases/0.1.0-upgrade` was made: by 0.1.0 itself, killed in the midst of its work.
//!
//! There is an archive for each database, and MariaDB's serves for MySQL too. Each holds the
//! database as `dump.sql` or as SQLite's own file, the result files, and `shown.txt` and
//! `tokens.json`, which are what 0.1.0 gave its callers. To make one that is missing:
//!
//! ```sh
//! RECORD_RELEASE=1 TEST_TASKYARD=/path/to/taskyard-0.1.0 scripts/test-all a_killed_service_opens_whole
//! ```

use std::{fs, path::PathBuf, process::Command};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use sea_orm::{ConnectionTrait, TransactionTrait};
use serde::{Deserialize, Serialize};

use super::{sample::*, stored};
use crate::support::*;

/// More relatives than 0.1.0 reached in one step of a cascade.
pub const RELATIVES: u64 = 600;
/// More than it reached in the commit of a Retry.
pub const RETRIED: u64 = 2_600;

pub const TOKENS: &str =
    "[tokens]\nsharer = { secret = 'sharer', roles = ['read'], queues = ['default'] }";

/// What 0.1.0 handed out, and its callers still hold.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    /// Of the running task `resumed`.
    pub attempt_id: String,
    /// A link to the task `whole`, made when the server had no tokens.
    pub link_to_task: String,
    /// A link to the label `team=ü`, made by `sharer`.
    pub link_to_label: String,
}

fn archive(db: &Database) -> PathBuf {
    stored("0.1.0-upgrade").join(db.dialect("sqlite.tar.gz", "postgres.tar.gz", "mariadb.tar.gz"))
}

/// Fills an empty database from its archive. Gives what 0.1.0 showed, and its tokens.
pub async fn load(db: &Database) -> (String, Tokens) {
    if std::env::var_os("RECORD_RELEASE").is_some() && !archive(db).exists() {
        record(db.product).await;
    }
    let file = fs::File::open(archive(db)).unwrap();
    tar::Archive::new(GzDecoder::new(file)).unpack(db.dir()).unwrap();
    let read = |name| fs::read_to_string(db.dir().join(name)).unwrap();
    if db.product != Product::Sqlite {
        db.execute(&read("dump.sql")).await;
    }
    (read("shown.txt"), serde_json::from_str(&read("tokens.json")).unwrap())
}

async fn record(product: Product) {
    let (db, server) = match product {
        Product::Sqlite => (Database::sqlite(), None),
        Product::MySql => panic!("MySQL loads what MariaDB recorded"),
        _ => {
            let (db, server) = OwnServer::start(product).await;
            (db, Some(server))
        }
    };
    let mut node = db.serve(CONFIG).await;
    node.submit(msg! {"id": "first", "kind": "echo", "payload": {"text": "\0Zoë 🦀"}}).await;
    prepare_cascades(&node).await;
    // A start folds the journal, so what follows is in the journal alone.
    node.terminate().await;
    node.restart().await;
    let mut worker = fill(&node).await;
    let attempt_id = add_the_rest(&db, &node, &mut worker).await;
    let shown = everything(&node).await;
    kill_amid_cascades(&db, &mut node).await;

    let mut packed = tar::Builder::new(Vec::new());
    let mut add = |name: &str, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        packed.append_data(&mut header, name, content).unwrap();
    };
    add("shown.txt", shown.as_bytes());
    if product == Product::Sqlite {
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        add("data/taskyard.db", &fs::read(db.file()).unwrap());
    } else {
        assert!(db.count("taskyard_journal").await > 10, "the journal was folded");
        add("dump.sql", dump(&db).as_bytes());
    }
    let (link_to_task, link_to_label) = share_in_the_future(&db, server).await;
    let tokens = Tokens { attempt_id, link_to_task, link_to_label };
    add("tokens.json", &serde_json::to_vec(&tokens).unwrap());
    let files = db.dialect("data/files", "files", "files");
    packed.append_dir_all(files, db.dir().join(files)).unwrap();

    let mut file = GzEncoder::new(fs::File::create_new(archive(&db)).unwrap(), Compression::best());
    std::io::copy(&mut &packed.into_inner().unwrap()[..], &mut file).unwrap();
    file.finish().unwrap();
}

/// Makes a queue for each sort of cascade, with a task of the queue's name to set it off.
async fn prepare_cascades(node: &Node) {
    for (name, count) in [
        ("moving-cancel", RELATIVES),
        ("moving-notify", RELATIVES),
        ("moving-delete", RELATIVES),
        ("moving-retry", RETRIED),
    ] {
        node.set_queue(name, msg! {}).await;
        let mut specs = vec![msg! {"id": name, "kind": "group", "queue": name, "hold": true}];
        let mut relative: TaskSpec = msg! {"kind": "idle", "queue": name};
        match name {
            "moving-notify" => relative.depends_on = vec![name.into()],
            _ => relative.parent_id = name.into(),
        }
        if name == "moving-retry" {
            specs.push(msg! {"id": "needed", "kind": "idle", "queue": name});
            relative.depends_on = vec!["needed".into()];
        }
        specs.extend((0..count).map(|_| relative.clone()));
        node.batch(specs).await;
    }
    node.cancel("moving-delete").await;
    node.drained("moving-delete").await;
    node.release("moving-retry").await;
    node.cancel("needed").await;
    node.drained("moving-retry").await;
}

/// Adds what [`fill`] lacks, and gives the id of the attempt of `resumed`.
async fn add_the_rest(db: &Database, node: &Node, worker: &mut ScriptedWorker) -> String {
    for queue in ["elsewhere", "moving"] {
        node.set_queue(queue, msg! {}).await;
    }
    let team = serde_json::json!({"team": "ü"});
    node.batch([
        msg! {"id": "resumed", "kind": "job", "labels": team, "key": "東京 ", "title": "Zoë's 🦀"},
        msg! {"id": "across", "kind": "group", "labels": team},
        msg! {
            "id": "far-child", "kind": "echo", "queue": "elsewhere", "labels": team,
            "parent_id": "across", "depends_on": ["resumed"], "on_finish": "echo"
        },
        msg! {"id": "embedded", "kind": "sleep", "queue": "moving", "payload": {"json": {"seconds": 86_400}}},
    ])
    .await;
    let resumed = worker.assigned("resumed").await;
    worker.report(&resumed, msg! {"log": "a\0é\n", "progress": {"done": 1, "message": "a\0é"}});
    node.wait_for("resumed", |task| task.progress.is_some()).await;
    node.reaches("embedded", State::Running).await;

    // 0.1.0 read this as days 1 to 7, and also every Sunday.
    let schedule = msg! {"schedule": {
        "name": "moving", "cron": "0 0 1-7 * */7", "skip_missed": true,
        "tasks": [{"kind": "echo", "queue": "moving"}]
    }};
    node.try_put_schedule(schedule).await.unwrap();
    db.execute(
        r#"INSERT INTO taskyard_inbox (task, error) VALUES
           ('{"id": "from-inbox", "kind": "echo", "payload": {"text": "é€"}}', NULL),
           ('not JSON', 'set aside')"#,
    )
    .await;
    resumed.attempt_id
}

async fn kill_amid_cascades(db: &Database, node: &mut Node) {
    // While one commit waits for this lock, the four calls gather for the next.
    let connection = db.connect().await;
    let lock = connection.begin().await.unwrap();
    let locking = db.dialect(
        "DELETE FROM taskyard_journal",
        "LOCK TABLE taskyard_journal",
        "SELECT * FROM taskyard_lock FOR UPDATE",
    );
    lock.execute_unprepared(locking).await.unwrap();
    let calls = async {
        tokio::time::sleep(ms(300)).await;
        tokio::join!(
            node.cancel("moving-cancel"),
            node.release("moving-notify"),
            async { node.try_delete(msg! {"id": "moving-delete"}).await.unwrap() },
            node.retry("moving-retry"),
        )
    };
    tokio::join!(node.set_queue("moving", msg! {"concurrency": 5}), calls, async {
        tokio::time::sleep(ms(600)).await;
        lock.rollback().await.unwrap();
    });
    node.kill().await;
    connection.close().await.unwrap();

    let hex = db.dialect("hex(body)", "encode(body, 'hex')", "hex(body)");
    let latest = "(SELECT entries AS body FROM taskyard_journal ORDER BY number DESC LIMIT 1) j";
    let records = db.column(hex, db.dialect("taskyard_ledger", latest, latest)).await.concat();
    for cascade in ["Cancel", "Notify", "Delete", "Reopen", "Revive"] {
        let name = format!("81a6{}", hex::encode(cascade));
        assert!(records.to_lowercase().contains(&name), "no {cascade} is unfinished");
    }
}

fn dump(db: &Database) -> String {
    let mut command = Command::new(db.dialect("", "pg_dump", "mariadb-dump"));
    if db.product == Product::Postgres {
        command.args(["--rows-per-insert=500", "--no-owner", "--no-privileges", &db.location()]);
    } else {
        command.args(["--no-defaults", "--compact", "--hex-blob", "--host=127.0.0.1"]);
        command.arg(format!("--port={}", db.url.as_ref().unwrap().port().unwrap()));
        command.args(["--user=taskyard", "--password=test-password", "own"]);
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    // Without the commands that are for the database's own client. 0.1.0 left the tables' character
    // set to the database, so the dump must too.
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('\\') && !line.starts_with("/*M!"));
    let text = lines.collect::<Vec<_>>().join("\n");
    text.replace(" DEFAULT CHARSET=latin1 COLLATE=latin1_swedish_ci", "")
}

/// A link lasts 30 days and is stored nowhere. Made on a clock that is nearly ten years ahead,
/// these last as long as the tasks that they show.
async fn share_in_the_future(db: &Database, mut server: Option<OwnServer>) -> (String, String) {
    let clock = outside::skewed_clock(3_600 * 86_400);
    if let Some(server) = &mut server {
        server.restart_with_clock(clock.clone());
        db.answers().await;
    }
    let mut node = db.launch(CONFIG).env(clock).start().await;
    let to_task = node.try_share(msg! {"id": "whole", "ttl": "2592000s"}).await.unwrap();
    assert!(time(to_task.expire_time) > SystemTime::now() + Duration::from_secs(3_600 * 86_400));
    node.launch.config += TOKENS;
    node.restart().await;
    let request = msg! {"filter": {"labels": {"team": "ü"}}, "ttl": "2592000s"};
    (to_task.token, node.with_token("sharer").try_share(request).await.unwrap().token)
}
