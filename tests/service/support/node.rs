//! Real `taskyard serve` processes.

use std::{
    env, fs,
    net::SocketAddr,
    ops::Deref,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Api, Database, eventually, unique, within};

/// The `taskyard` binary, with none of the caller's settings or credentials in its environment.
/// `TEST_TASKYARD` names another build of it.
pub fn taskyard() -> Command {
    taskyard_under(&[])
}

fn taskyard_under(wrapper: &[String]) -> Command {
    let binary = env::var_os("TEST_TASKYARD").unwrap_or(env!("CARGO_BIN_EXE_taskyard").into());
    let mut words = wrapper.iter().map(Into::into).chain([binary]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    let kept = ["PATH", "HOME", "RUST_LOG", "RUST_BACKTRACE"];
    command.env_clear().envs(env::vars_os().filter(|(name, _)| kept.iter().any(|k| name == k)));
    command.env("TASKYARD_SHUTDOWN_DELAY", "0s");
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// An HTTP client that uses no proxy.
pub fn http_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// A free loopback port that no other test is given, below those that the kernel gives out, so that
/// nothing takes it while its server is down.
pub fn lasting_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| rand::random_range(10_000..25_000).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// How to start one server.
#[derive(Clone)]
pub struct Launch {
    /// The text of its configuration file.
    pub config: String,
    database: Database,
    name: String,
    listen: String,
    files: Option<String>,
    environment: Vec<(&'static str, String)>,
    wrapper: Vec<String>,
}

impl Launch {
    pub(super) fn new(database: Database, config: &str) -> Self {
        Launch {
            config: config.into(),
            name: unique(),
            listen: format!("127.0.0.1:{}", lasting_port()),
            // Nodes have a data directory each, so they need a folder in common.
            files: database.url.is_some().then(|| "files".into()),
            environment: Vec::new(),
            wrapper: Vec::new(),
            database,
        }
    }

    /// Adds environment variables.
    pub fn env(mut self, pairs: impl IntoIterator<Item = (&'static str, impl ToString)>) -> Self {
        self.environment.extend(pairs.into_iter().map(|(name, value)| (name, value.to_string())));
        self
    }

    /// Sets `files`, which the configuration text must leave out.
    pub fn files(mut self, store: &str) -> Self {
        self.files = Some(store.into());
        self
    }

    /// Runs it through a program that then becomes the server, such as `setpriv`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    /// Where it will listen.
    pub fn address(&self) -> SocketAddr {
        self.listen.parse().unwrap()
    }

    /// Starts the server, and kills it once it has logged `text` so many more times, or else once it
    /// listens. Says whether it was the former.
    pub async fn kill_after_logging(&self, text: &str, times: usize) -> bool {
        let mut child = self.command().spawn().unwrap();
        let count = || self.log().matches(text).count();
        let enough = count() + times;
        let was_logged = tokio::select! {
            () = eventually(text, async || count() >= enough) => true,
            address = listening(&mut child) => {
                assert!(address.is_some(), "the server did not start:\n{}", self.log());
                false
            }
        };
        child.kill().await.unwrap();
        was_logged
    }

    /// Starts the server, and waits until it listens.
    pub async fn start(self) -> Node {
        match self.spawn().await {
            (child, Some(address)) => Node { api: Api::new(address), address, child, launch: self },
            (_, None) => panic!("the server did not start:\n{}", self.log()),
        }
    }

    /// Checks that the server refuses to start, and returns its standard error.
    pub async fn refusal(self) -> String {
        let (mut child, address) = self.spawn().await;
        assert_eq!(address, None, "the server started");
        let status = within("the server to exit", child.wait()).await.unwrap();
        assert!(status.code().is_some_and(|code| code != 0 && code != 101), "{}", self.log());
        self.log()
    }

    async fn spawn(&self) -> (Child, Option<SocketAddr>) {
        let mut child = self.command().spawn().unwrap();
        let address = listening(&mut child).await;
        (child, address)
    }

    fn write_config(&self) {
        let files = self.files.as_ref().map(|store| format!("files = '{store}'\n"));
        fs::write(self.path("toml"), files.unwrap_or_default() + &self.config).unwrap();
    }

    fn command(&self) -> Command {
        self.write_config();
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();

        let mut command = taskyard_under(&self.wrapper);
        command.args(["serve", "--listen", &self.listen, "--config"]).arg(self.path("toml"));
        command.arg("--data-dir").arg(self.data_dir());
        if let Some(url) = &self.database.url {
            command.args(["--database", url.as_str()]);
        }
        command.envs(self.environment.iter().cloned()).current_dir(self.database.dir());
        command.stdout(Stdio::piped()).stderr(log);
        command
    }

    fn data_dir(&self) -> PathBuf {
        match self.database.url {
            Some(_) => self.path("data"),
            None => self.database.dir().join("data"),
        }
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.database.dir().join(&self.name).with_extension(extension)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

/// Sends a server or worker SIGHUP, and gives the line that it then adds to `log` of the outcome.
pub async fn hang_up(process: u32, log: impl Fn() -> String) -> String {
    let start = log().len();
    let outcome = || {
        let is_outcome =
            |line: &&str| line.contains("reloaded the") || line.contains("reload failed");
        log()[start..]
            .split_inclusive('\n')
            .rfind(|it| it.ends_with('\n') && is_outcome(it))
            .map(String::from)
    };
    kill_process(Pid::from_raw(process as i32).unwrap(), Signal::HUP).unwrap();
    eventually("the reload", async || outcome().is_some()).await;
    outcome().unwrap()
}

/// Waits until a server says where it listens, or exits.
pub async fn listening(child: &mut Child) -> Option<SocketAddr> {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = within("the server to listen", lines.next_line()).await.unwrap()?;
    Some(line.strip_prefix("listening on ").expect(&line).parse().unwrap())
}

/// A running server, killed when dropped. Calls on it are those of an [`Api`] with no token.
pub struct Node {
    pub address: SocketAddr,
    /// How it is started again. Change `launch.config` to edit its file.
    pub launch: Launch,
    api: Api,
    child: Child,
}

impl Node {
    /// The URL of a path on this server; with an empty path, what `--server` takes.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Its data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.launch.data_dir()
    }

    /// All that it has written to standard error, across restarts.
    pub fn server_log(&self) -> String {
        self.launch.log()
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id().expect("the server is running")
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Rewrites its file, sends SIGHUP, and gives the line that it logs of the outcome.
    pub async fn reload(&mut self, config: &str) -> String {
        self.launch.config = config.into();
        self.launch.write_config();
        hang_up(self.pid(), || self.server_log()).await
    }

    /// Stops it in its tracks, with its connections left open.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Undoes [`Node::freeze`].
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Kill -9, unless it has exited already.
    pub async fn kill(&mut self) {
        if self.child.id().is_some() {
            self.child.kill().await.unwrap();
        }
    }

    /// Sends SIGTERM, and checks that it exits cleanly.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        let status = self.exited().await;
        assert!(status.success(), "the server ended with {status}");
    }

    /// Waits for it to exit.
    pub async fn exited(&mut self) -> ExitStatus {
        within("the server to exit", self.child.wait()).await.unwrap()
    }

    /// Kills it if it still runs, and starts it again on the same port.
    pub async fn restart(&mut self) {
        assert!(self.try_restart().await, "the server did not start again");
    }

    /// As [`Node::restart`], but says whether it started.
    pub async fn try_restart(&mut self) -> bool {
        self.kill().await;
        let (child, address) = self.launch.spawn().await;
        self.child = child;
        self.address = address.unwrap_or(self.address);
        self.api = Api::new(self.address);
        address.is_some()
    }
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let log = self.server_log();
        if std::thread::panicking() {
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(6_000))..];
            eprintln!("---- log of the server at {} ----\n{tail}", self.address);
        } else {
            assert!(!log.contains("panicked at"), "the server panicked:\n{log}");
        }
    }
}

/// Waits until one of these nodes says that it leads, and gives its place among them.
pub async fn leader(nodes: &[Node]) -> usize {
    let leads = async |node: &Node| {
        let listed = node.try_list_nodes(msg! {}).await.unwrap_or_default().nodes;
        listed.iter().any(|it| it.leader && it.address == node.address.to_string())
    };
    within("a leader", async {
        loop {
            for (place, node) in nodes.iter().enumerate() {
                if leads(node).await {
                    return place;
                }
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await
}
