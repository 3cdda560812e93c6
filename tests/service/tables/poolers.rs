//! PgBouncer, with its stock settings.

use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};

use super::*;

/// PgBouncer's `default_pool_size`.
const POOL: usize = 20;

on_databases!(a_pooler_in_session_mode_serves_several_nodes: postgres Postgres);
async fn a_pooler_in_session_mode_serves_several_nodes(db: Database) {
    let (pooled, _pooler) = OwnServer::pgbouncer("pgbouncer", &db, "session").await;
    serves_several_nodes(pooled).await;
}

on_databases!(a_pooler_that_carries_prepared_statements_serves_in_transaction_mode: postgres Postgres);
async fn a_pooler_that_carries_prepared_statements_serves_in_transaction_mode(db: Database) {
    let (pooled, _pooler) = OwnServer::pgbouncer("newer-pgbouncer", &db, "transaction").await;
    serves_several_nodes(pooled).await;
}

async fn serves_several_nodes(pooled: Database) {
    let [mut leader, follower] = pooled.in_turn(["", ""]).await;
    assert_eq!(follower.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
    leader.terminate().await;
    assert_eq!(follower.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
    assert_eq!(follower.list(msg! {}).await.len(), 2);
}

on_databases!(a_pooler_that_loses_prepared_statements_is_refused_and_left_clean: postgres Postgres);
async fn a_pooler_that_loses_prepared_statements_is_refused_and_left_clean(db: Database) {
    let (pooled, _pooler) = OwnServer::pgbouncer("pgbouncer", &db, "transaction").await;
    // Twice, since what a first start left behind could change the second's fate.
    for _ in 0..2 {
        let log = pooled.launch("").refusal().await;
        assert!(log.lines().last().unwrap().contains("prepared statements"), "{log}");
    }

    // Open transactions take up the whole pool, so every connection that the server had is seen.
    // The settings that are let pass are those that PgBouncer itself sets for each client.
    let left_behind = "BEGIN;
        SELECT statement FROM pg_prepared_statements
        UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
        UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN
            ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings')";
    let options = pooled.location().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let mut sessions = Vec::new();
    for _ in 0..POOL {
        let mut session = PgConnection::connect_with(&options).await.unwrap();
        let found = sqlx::raw_sql(left_behind).fetch_all(&mut session).await.unwrap();
        assert!(found.is_empty(), "{found:?}");
        sessions.push(session);
    }
    assert_eq!(db.serve("").await.run(TaskSpec::new("echo")).await.state(), State::Succeeded);
}
