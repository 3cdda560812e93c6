//! A fresh database and folder for one test.

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use tempfile::TempDir;
use url::Url;

use super::{Launch, Node, Proxy, outside, unique};

/// The longest that a whole test may take.
const TEST_DEADLINE: Duration = Duration::from_secs(180);

/// The databases that Taskyard runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Sqlite,
    Postgres,
    MariaDb,
    MySql,
}

/// One service's database, and a temporary folder for its nodes' settings, logs and files.
#[derive(Clone)]
pub struct Database {
    pub product: Product,
    /// Unset for SQLite, which the server keeps in its data directory.
    pub url: Option<Url>,
    folder: Arc<TempDir>,
}

impl Database {
    /// An empty folder in which a server will make its SQLite file.
    pub fn sqlite() -> Self {
        Database { product: Product::Sqlite, url: None, folder: Arc::new(TempDir::new().unwrap()) }
    }

    /// Runs `test` on a new database, which is kept only if the test fails.
    pub async fn run<F: Future<Output = ()>>(product: Product, test: impl FnOnce(Self) -> F) {
        let name = unique();
        let server = Database::server(product);
        let mut database = server.clone();
        if let Some(url) = &mut database.url {
            server.execute(&format!("CREATE DATABASE {name}")).await;
            url.set_path(&name);
        }

        // Pinned here so that its nodes are dropped by the panic, and so print their logs.
        let mut test = pin!(test(database));
        tokio::time::timeout(TEST_DEADLINE, &mut test).await.expect("the test took too long");

        match product {
            Product::Sqlite => {}
            Product::Postgres => server.execute(&format!("DROP DATABASE {name} (FORCE)")).await,
            _ => server.execute(&format!("DROP DATABASE {name}")).await,
        }
    }

    fn server(product: Product) -> Self {
        let variable = match product {
            Product::Sqlite => return Database::sqlite(),
            Product::Postgres => "TEST_POSTGRES_URL",
            Product::MariaDb => "TEST_MARIADB_URL",
            Product::MySql => "TEST_MYSQL_URL",
        };
        let url = outside::variable(variable).parse().expect(variable);
        Database { product, url: Some(url), ..Database::sqlite() }
    }

    /// The folder that holds the configuration files, and so the one that commands run in.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// Starts a server with this configuration text, and waits until it listens.
    pub async fn serve(&self, config: &str) -> Node {
        self.launch(config).start().await
    }

    /// Starts three servers at the same moment.
    pub async fn cluster(&self, config: &str) -> [Node; 3] {
        tokio::join!(self.serve(config), self.serve(config), self.serve(config)).into()
    }

    /// Starts servers one after another, so that the first leads.
    pub async fn in_turn<const N: usize>(&self, configs: [&str; N]) -> [Node; N] {
        let mut nodes = Vec::new();
        for config in configs {
            nodes.push(self.serve(config).await);
        }
        nodes.try_into().ok().unwrap()
    }

    /// Three servers where the database allows several, and one on SQLite.
    pub async fn nodes(&self, config: &str) -> Vec<Node> {
        match self.product {
            Product::Sqlite => vec![self.serve(config).await],
            _ => self.cluster(config).await.into(),
        }
    }

    /// A server that is yet to be adjusted and started.
    pub fn launch(&self, config: &str) -> Launch {
        Launch::new(self.clone(), config)
    }

    /// The same database, with its URL changed.
    pub fn with_url(&self, change: impl FnOnce(&mut Url)) -> Self {
        let mut database = self.clone();
        change(database.url.as_mut().expect("a database server"));
        database
    }

    /// The same database behind a new proxy, without TLS so that the proxy can read statements.
    pub async fn behind_proxy(&self) -> (Self, Proxy) {
        let url = self.url.as_ref().expect("a database server");
        let proxy = Proxy::start(url.socket_addrs(|| None).unwrap()[0]).await;
        let plain = match self.product {
            Product::Postgres => "sslmode=disable",
            _ => "ssl-mode=disabled",
        };
        let database = self.with_url(|url| {
            url.set_port(Some(proxy.address.port())).unwrap();
            url.set_query(Some(plain));
        });
        (database, proxy)
    }
}
