//! A database server of one test's own, so that it can be crashed.

use std::{
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{Database, Product, lasting_port, outside};

/// Crashed for good when dropped.
pub struct OwnServer {
    command: Command,
    child: Child,
    crash: Signal,
}

impl OwnServer {
    /// Starts a server, and gives an empty database on it.
    pub async fn start(product: Product) -> (Database, Self) {
        let (name, system, crash) = match product {
            // This ends all its processes at once, with no checkpoint.
            Product::Postgres => ("postgres", "postgres", Signal::QUIT),
            Product::MariaDb => ("mariadb", "mysql", Signal::KILL),
            Product::MySql => ("mysql", "mysql", Signal::KILL),
            Product::Sqlite => panic!("SQLite has no server"),
        };
        let (mut db, port) = (Database::sqlite(), lasting_port());
        let url = format!("{system}://taskyard:test-password@127.0.0.1:{port}/{system}");
        (db.product, db.url) = (product, url.parse().ok());

        // PostgreSQL may run as another user.
        std::fs::set_permissions(db.dir(), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-server"));
        command.arg(name).arg(db.dir().join(name)).arg(port.to_string());
        command.env("PATH", outside::variable("TEST_PATH"));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let server = OwnServer { child: command.spawn().unwrap(), command, crash };

        // Setting MySQL up can take longer than any other event, so only the test's deadline applies.
        while sea_orm::Database::connect(&url).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        db.execute("CREATE DATABASE own").await;
        (db.with_url(|url| url.set_path("own")), server)
    }

    /// Crashes it, and starts it again without waiting for it to answer.
    pub fn restart(&mut self) {
        self.crash();
        self.child = self.command.spawn().unwrap();
    }

    fn crash(&mut self) {
        kill_process(Pid::from_child(&self.child), self.crash).unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.crash();
    }
}
