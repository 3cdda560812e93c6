//! Connecting to a database, and what a server says when it cannot.

use sea_orm::{ConnectionTrait, Statement, TransactionTrait};

use super::*;

/// Checks that a server refuses to start, in one line that holds `cause` and no password.
async fn refuses(db: &Database, cause: &str) {
    let error = db.launch("").refusal().await;
    assert!(
        error.lines().last().unwrap().to_lowercase().contains(cause),
        "no {cause:?} in {error}"
    );
    let password = db.url.as_ref().unwrap().password().unwrap();
    assert!(!error.contains(password), "{error}");
}

async fn column(db: &Database, sql: &str) -> Vec<String> {
    let connection = db.connect().await;
    let statement = Statement::from_string(connection.get_database_backend(), sql);
    let rows = connection.query_all_raw(statement).await.unwrap();
    rows.iter().map(|row| row.try_get_by_index(0).unwrap()).collect()
}

#[tokio::test]
async fn a_malformed_url_is_refused_without_its_password() {
    for url in [
        "oracle://user:hunter2@127.0.0.1/db",
        "postgres://user:hunter2@127.0.0.1:port/db",
        "mysql://user:hunter2@127.0.0.1:99999/db",
        "postgres//user:hunter2@127.0.0.1/db",
    ] {
        let error = Database::sqlite().launch("").env([("TASKYARD_DATABASE", url)]).refusal().await;
        assert!(error.contains("URL") && !error.contains("hunter2"), "{url}: {error}");
    }
}

on_server_databases!(a_failure_to_connect_says_which_and_keeps_the_password);
async fn a_failure_to_connect_says_which_and_keeps_the_password(db: Database) {
    refuses(&db.with_url(|url| url.set_password(Some("hunter2")).unwrap()), "login").await;
    refuses(&db.with_url(|url| url.set_path("missing")), "exist").await;

    // Bound but not listening, so that the port is ours and refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = closed.local_addr().unwrap().port();
    refuses(&db.with_url(|url| url.set_port(Some(port)).unwrap()), "refused").await;
}

on_server_databases!(nodes_that_start_together_make_one_prefixed_schema);
async fn nodes_that_start_together_make_one_prefixed_schema(db: Database) {
    db.execute("CREATE TABLE task (id integer)").await;
    let nodes = db.cluster("[queues.q]\nconcurrency = 1").await;
    for node in &nodes {
        assert_eq!(node.run(msg! {"kind": "echo", "queue": "q"}).await.state(), State::Succeeded);
        assert!(!node.server_log().contains(db.url.as_ref().unwrap().password().unwrap()));
    }
    let schema = if db.product == Product::Postgres { "current_schema()" } else { "database()" };
    let sql = format!(
        "SELECT CAST(table_name AS char(64)) FROM information_schema.tables \
         WHERE table_schema = {schema} AND table_name NOT LIKE 'taskyard\\_%'"
    );
    assert!(column(&db, &sql).await.iter().map(|name| name.trim_end()).eq(["task"]));
}

on_server_databases!(tls_to_the_database_is_verified_and_never_silently_dropped);
async fn tls_to_the_database_is_verified_and_never_silently_dropped(db: Database) {
    let (query, authority) = match db.product {
        Product::Postgres => ("sslmode=verify-full&sslrootcert", "TEST_POSTGRES_CA"),
        _ => ("ssl-mode=verify_identity&ssl-ca", "TEST_MYSQL_CA"),
    };
    let trusting = |ca: &str| db.with_url(|url| url.set_query(Some(&format!("{query}={ca}"))));
    let verified = trusting(&outside::variable(authority));
    if db.product == Product::MariaDb {
        // This server offers no TLS.
        return refuses(&verified, "tls").await;
    }
    assert_eq!(verified.serve("").await.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);

    let stranger = db.dir().join("stranger.pem");
    std::fs::write(&stranger, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    refuses(&trusting(stranger.to_str().unwrap()), "certificate").await;
}

on_server_databases!(each_way_to_ask_for_verified_tls_gets_it);
async fn each_way_to_ask_for_verified_tls_gets_it(db: Database) {
    let (authority, given, by_system) = match db.product {
        Product::Postgres => {
            ("TEST_POSTGRES_CA", "sslmode=require&sslrootcert", "sslrootcert=system")
        }
        Product::MySql => ("TEST_MYSQL_CA", "ssl-ca", "sslMode=VERIFY_IDENTITY"),
        _ => return refuses(&db.with_url(|url| url.set_query(Some("tls=true"))), "tls").await,
    };
    let (right, wrong) = (outside::variable(authority), db.dir().join("stranger.pem"));
    std::fs::write(&wrong, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let wrong = wrong.display().to_string();
    let launch = |query: &str, system_trusts: &str| {
        let db = db.with_url(|url| url.set_query(Some(query)));
        db.launch("").env([("SSL_CERT_FILE", system_trusts)])
    };

    launch(&format!("{given}={right}"), &wrong).start().await.terminate().await;
    launch(by_system, &right).start().await.terminate().await;
    for refused in [launch(&format!("{given}={wrong}"), &right), launch(by_system, &wrong)] {
        let error = refused.refusal().await;
        assert!(error.contains("certificate"), "{error}");
    }
}

on_server_databases!(a_first_password_login_needs_no_tls);
async fn a_first_password_login_needs_no_tls(db: Database) {
    // MySQL caches logins, and takes its slow path only for a user that it has not yet seen.
    let (user, name) = (&unique()[..20], &db.url.as_ref().unwrap().path()[1..]);
    if db.product == Product::Postgres {
        db.execute(&format!("CREATE USER {user} PASSWORD 'p@ss/w:rd'")).await;
        db.execute(&format!("GRANT ALL ON SCHEMA public TO {user}")).await;
    } else {
        db.execute(&format!("CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'p@ss/w:rd'")).await;
        db.execute(&format!("GRANT ALL ON {name}.* TO {user}@'127.0.0.1'")).await;
    }
    let (plain, _proxy) = db.behind_proxy().await;
    let plain = plain.with_url(|url| {
        url.set_username(user).unwrap();
        url.set_password(Some("p@ss/w:rd")).unwrap();
    });
    assert_eq!(plain.serve("").await.run(msg! {"kind": "echo"}).await.state(), State::Succeeded);
}

on_server_databases!(an_applications_old_snapshot_holds_up_no_work);
async fn an_applications_old_snapshot_holds_up_no_work(db: Database) {
    let node = db.serve("retention = '1ms'").await;
    let isolation = Some(sea_orm::IsolationLevel::RepeatableRead);
    let connection = db.connect().await;
    let snapshot = connection.begin_with_config(isolation, None).await.unwrap();
    snapshot.execute_unprepared("SELECT count(*) FROM taskyard_task_status").await.unwrap();

    node.batch(vec![msg! {"kind": "echo"}; 3000]).await;
    node.wait_for_counts("default", |counts| *counts == msg! {}).await;
    snapshot.rollback().await.unwrap();
}
