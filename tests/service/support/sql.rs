//! SQL of a test's own, as an application or a person who shares the database would run.

use std::{path::PathBuf, time::Duration};

use sea_orm::{ConnectOptions, ConnectionTrait, DatabaseConnection, DbErr, QueryResult, Statement};

use super::{Database, Product, unique};

impl Database {
    /// Where a server keeps the database if it is SQLite.
    pub fn file(&self) -> PathBuf {
        self.dir().join("data/taskyard.db")
    }

    /// Its URL, on SQLite too.
    pub fn location(&self) -> String {
        let file = || format!("sqlite://{}", self.file().display());
        self.url.as_ref().map_or_else(file, ToString::to_string)
    }

    /// Waits for its server. Setting MySQL up can take longer than any other event, so only the
    /// test's deadline applies.
    pub async fn answers(&self) {
        while sea_orm::Database::connect(self.location()).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// One connection.
    pub async fn connect(&self) -> DatabaseConnection {
        let mut options = ConnectOptions::new(self.location());
        options.max_connections(1);
        sea_orm::Database::connect(options).await.expect("the database answers")
    }

    /// Runs statements that must succeed.
    pub async fn execute(&self, sql: &str) {
        if let Err(error) = self.try_execute(sql).await {
            panic!("{sql:.500}: {error}");
        }
    }

    pub async fn try_execute(&self, sql: &str) -> Result<(), DbErr> {
        let connection = self.connect().await;
        let outcome = connection.execute_unprepared(sql).await;
        connection.close().await.unwrap();
        outcome.map(drop)
    }

    pub async fn try_query(&self, sql: &str) -> Result<Vec<QueryResult>, DbErr> {
        let connection = self.connect().await;
        let statement = Statement::from_string(connection.get_database_backend(), sql);
        let rows = connection.query_all_raw(statement).await;
        connection.close().await.unwrap();
        rows
    }

    /// `SELECT columns FROM from`, with each value as the database writes it, and `NULL` for none.
    pub async fn select(&self, columns: &[&str], from: &str) -> Vec<Vec<String>> {
        let text = self.dialect("TEXT", "TEXT", "CHAR");
        let casts: Vec<_> = columns.iter().map(|it| format!("CAST({it} AS {text})")).collect();
        let sql = format!("SELECT {} FROM {from}", casts.join(", "));
        let values = |row: QueryResult| {
            let value = |index| row.try_get_by_index::<Option<String>>(index).expect(&sql);
            (0..columns.len()).map(|index| value(index).unwrap_or("NULL".into())).collect()
        };
        self.try_query(&sql).await.expect(&sql).into_iter().map(values).collect()
    }

    /// Likewise, for one column.
    pub async fn column(&self, column: &str, from: &str) -> Vec<String> {
        self.select(&[column], from).await.concat()
    }

    /// `SELECT count(*) FROM from`.
    pub async fn count(&self, from: &str) -> usize {
        self.column("count(*)", from).await[0].parse().unwrap()
    }

    /// The names of Taskyard's tables on a database server, without its views.
    pub async fn tables(&self) -> Vec<String> {
        let schema = self.dialect("", "current_schema()", "database()");
        let from = format!(
            "information_schema.tables WHERE table_schema = {schema} \
             AND table_type = 'BASE TABLE' AND table_name LIKE 'taskyard%'"
        );
        self.column("table_name", &from).await
    }

    /// Makes a user with no rights. Gives its name as GRANT takes it, and the way in as that user.
    pub async fn new_user(&self) -> (String, Database) {
        let login = &unique()[..20];
        let user = format!("{login}{}", self.dialect("", "", "@'127.0.0.1'"));
        let password = self.dialect("", "PASSWORD", "IDENTIFIED BY");
        self.execute(&format!("CREATE USER {user} {password} 'test-password'")).await;
        (user, self.with_url(|url| url.set_username(login).unwrap()))
    }

    /// Replaces an empty PostgreSQL database with one that cannot hold most characters.
    pub async fn recreate_as_latin1(&self) {
        let name = &self.url.as_ref().unwrap().path()[1..];
        let server = self.with_url(|url| url.set_path("postgres"));
        server.execute(&format!("DROP DATABASE {name}")).await;
        let latin1 = "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0";
        server.execute(&format!("CREATE DATABASE {name} {latin1}")).await;
    }

    /// Bytes as SQL writes them.
    pub fn blob(&self, bytes: &[u8]) -> String {
        format!("{}{}'", self.dialect("x'", "'\\x", "x'"), hex::encode(bytes))
    }

    /// Whichever of these is for this database.
    pub fn dialect<T>(&self, sqlite: T, postgres: T, mysql: T) -> T {
        match self.product {
            Product::Sqlite => sqlite,
            Product::Postgres => postgres,
            Product::MariaDb | Product::MySql => mysql,
        }
    }
}
