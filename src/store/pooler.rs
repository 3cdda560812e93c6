//! Finds out whether a pooler in front of PostgreSQL can carry prepared statements.

use sqlx::{Connection, Executor, PgConnection, Row};

/// Whether one connection's prepared statements are lost, or turn up on another's. It leaves none behind.
pub async fn loses_statements(
    mut first: PgConnection,
    mut second: PgConnection,
) -> Result<bool, sqlx::Error> {
    const PROBE: &str = "SELECT 1952543595";
    const LEFT: &str = "SELECT name FROM pg_prepared_statements \
        WHERE statement = 'SELECT 1952543595' AND name LIKE 'sqlx%'";

    // A failure here is another client's statement of the same name.
    let mut is_lost = sqlx::query(PROBE).execute(&mut first).await.is_err();
    // A pooler lends its last-used connection first, so this takes the one that has the statement.
    second.execute("BEGIN").await?;
    for row in second.fetch_all(LEFT).await? {
        let name: String = row.try_get_unchecked(0)?;
        second.execute(sqlx::AssertSqlSafe(format!("DEALLOCATE \"{name}\""))).await?;
        is_lost = true;
    }
    second.execute("COMMIT").await?;
    is_lost = is_lost || sqlx::query(PROBE).execute(&mut first).await.is_err();
    let _ = first.clear_cached_statements().await;
    let _ = futures::join!(first.close(), second.close());
    Ok(is_lost)
}
