/// Builds whichever message is expected from the fields of its protobuf JSON, such as
/// `msg! {"kind": "echo", "delay": "2s"}`.
macro_rules! msg {
    ($($fields:tt)*) => {
        $crate::support::from_json(serde_json::json!({ $($fields)* }))
    };
}

/// Declares the tests `NAME::sqlite`, `NAME::postgres`, `NAME::mariadb` and `NAME::mysql`, which
/// each call `async fn NAME(Database)` with a fresh database.
macro_rules! on_every_database {
    ($name:ident) => {
        mod $name {
            database_test!($name, sqlite, Sqlite);
            server_database_tests!($name);
        }
    };
}

/// As `on_every_database!`, less SQLite: for tests of several nodes or of a database's server.
macro_rules! on_server_databases {
    ($name:ident) => {
        mod $name {
            server_database_tests!($name);
        }
    };
}

macro_rules! server_database_tests {
    ($name:ident) => {
        database_test!(
            #[ignore = "needs scripts/test-all"]
            $name,
            postgres,
            Postgres
        );
        database_test!(
            #[ignore = "needs scripts/test-all"]
            $name,
            mariadb,
            MariaDb
        );
        database_test!(
            #[ignore = "needs scripts/test-all"]
            $name,
            mysql,
            MySql
        );
    };
}

macro_rules! database_test {
    ($(#[$attribute:meta])* $name:ident, $test:ident, $product:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn $test() {
            $crate::support::Database::run($crate::support::Product::$product, super::$name).await
        }
    };
}

/// As `on_every_database!`, on the databases named and only under `scripts/test-all`:
/// `on_databases!(NAME: postgres Postgres, mariadb MariaDb)`.
macro_rules! on_databases {
    ($name:ident: $($test:ident $product:ident),+) => {
        mod $name {
            $(database_test!(#[ignore = "needs scripts/test-all"] $name, $test, $product);)+
        }
    };
}
