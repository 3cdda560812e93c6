//! A release's service, packed as that release left it when it was killed.
//!
//! There is an archive for each database, and MariaDB's serves for MySQL too. Each holds the
//! database as `dump.sql` or as SQLite's own file, the result files, and `shown.txt` and
//! `tokens.json`, which are what the release gave its callers.

use std::{fs, path::Path, process::Command};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use super::{sample::CONFIG, stored};
use crate::support::*;

pub const TOKENS: &str =
    "[tokens]\nsharer = { secret = 'sharer', roles = ['read'], queues = ['default'] }";

/// What the release handed out, and its callers still hold.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    /// Of the running task `resumed`.
    pub attempt_id: String,
    /// A link to the task `whole`, made when the server had no tokens.
    pub link_to_task: String,
    /// A link to the label `team=ü`, made by `sharer`.
    pub link_to_label: String,
}

/// Fills an empty database from its archive in `folder`. Gives what the release showed, and its tokens.
///
/// With `RECORD_RELEASE` set, an archive that is missing is first made by `record`, which gives what
/// was shown and the id of the attempt of `resumed`.
pub async fn load(
    folder: &str,
    db: &Database,
    record: impl AsyncFnOnce(Database) -> (String, String),
) -> (String, Tokens) {
    let archive =
        stored(folder).join(db.dialect("sqlite.tar.gz", "postgres.tar.gz", "mariadb.tar.gz"));
    if std::env::var_os("RECORD_RELEASE").is_some() && !archive.exists() {
        make(&archive, db.product, record).await;
    }
    tar::Archive::new(GzDecoder::new(fs::File::open(archive).unwrap())).unpack(db.dir()).unwrap();
    let read = |name| fs::read_to_string(db.dir().join(name)).unwrap();
    if db.product != Product::Sqlite {
        db.execute(&read("dump.sql")).await;
    }
    (read("shown.txt"), serde_json::from_str(&read("tokens.json")).unwrap())
}

async fn make(
    archive: &Path,
    product: Product,
    record: impl AsyncFnOnce(Database) -> (String, String),
) {
    let (db, server) = match product {
        Product::Sqlite => (Database::sqlite(), None),
        Product::MySql => panic!("MySQL loads what MariaDB recorded"),
        _ => {
            let (db, server) = OwnServer::start(product).await;
            (db, Some(server))
        }
    };
    let (shown, attempt_id) = record(db.clone()).await;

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
        add("dump.sql", dump(&db).as_bytes());
    }
    let (link_to_task, link_to_label) = share_in_the_future(&db, server).await;
    let tokens = Tokens { attempt_id, link_to_task, link_to_label };
    add("tokens.json", &serde_json::to_vec(&tokens).unwrap());
    let files = db.dialect("data/files", "files", "files");
    packed.append_dir_all(files, db.dir().join(files)).unwrap();

    fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let mut file = GzEncoder::new(fs::File::create_new(archive).unwrap(), Compression::best());
    std::io::copy(&mut &packed.into_inner().unwrap()[..], &mut file).unwrap();
    file.finish().unwrap();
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
