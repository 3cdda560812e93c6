//! A database server of one test's own, so that it can be crashed, given another clock or pooled.

use std::{
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{Database, Product, eventually, lasting_port, outside};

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

        let server = OwnServer::spawn(name, &db, port, crash, &[]);
        db.answers().await;
        db.execute("CREATE DATABASE own").await;
        (db.with_url(|url| url.set_path("own")), server)
    }

    /// Starts `pgbouncer` or `newer-pgbouncer` before a PostgreSQL database, and gives the way through it.
    pub async fn pgbouncer(program: &str, db: &Database, mode: &str) -> (Database, Self) {
        let (port, upstream) = (lasting_port(), db.url.as_ref().unwrap().port().unwrap());
        let arguments = [&upstream.to_string(), mode, program];
        let server = OwnServer::spawn("pgbouncer", db, port, Signal::KILL, &arguments);
        let listens = async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok();
        eventually("PgBouncer to listen", listens).await;
        (db.with_url(|url| url.set_port(Some(port)).unwrap()), server)
    }

    fn spawn(name: &str, db: &Database, port: u16, crash: Signal, arguments: &[&str]) -> Self {
        // PostgreSQL may run as another user.
        std::fs::set_permissions(db.dir(), PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-server"));
        command.arg(name).arg(db.dir().join(name)).arg(port.to_string()).args(arguments);
        command.env("PATH", outside::variable("TEST_PATH"));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        OwnServer { child: command.spawn().unwrap(), command, crash }
    }

    /// As [`OwnServer::restart`], with the variables of a faked clock from [`outside`].
    pub fn restart_with_clock(&mut self, clock: Vec<(&str, String)>) {
        for (name, value) in clock {
            self.command.env(if name == "LD_PRELOAD" { "SERVER_PRELOAD" } else { name }, value);
        }
        self.restart();
    }

    /// Crashes it, and starts it again without waiting for it to answer.
    pub fn restart(&mut self) {
        self.crash();
        self.resume();
    }

    /// Starts it again after [`OwnServer::crash`].
    pub fn resume(&mut self) {
        self.child = self.command.spawn().unwrap();
    }

    /// Ends it at once, with no checkpoint.
    pub fn crash(&mut self) {
        kill_process(Pid::from_child(&self.child), self.crash).unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.crash();
    }
}
