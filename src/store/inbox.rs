//! The table through which an application submits inside its own transaction.
//!
//! No statement here may wait for a row that the application has locked, since it would do so while
//! holding the lock that every node's commits need.

use super::{Db, Result, dialect::Dialect, integer, sql::Sql};

impl Db {
    /// The first `limit` rows after `id` that have not been set aside: id and size in bytes.
    pub async fn inbox_sizes(&self, id: i64, limit: usize) -> Result<Vec<(i64, usize)>> {
        // Adding to the id gives the length the same type on every database.
        let text = format!(
            "SELECT id, id - id + octet_length(task) FROM taskyard_inbox \
             WHERE id > ? AND error IS NULL ORDER BY id LIMIT {limit}"
        );
        let rows = self.query(Sql::new(text, [id.into()])).await?;
        rows.iter().map(|row| Ok((integer(row, 0)?, integer(row, 1)? as usize))).collect()
    }

    /// Locks those of these rows that are still to be taken in and that nobody else has locked.
    /// Gives them in order: id and, unless it is over `most_bytes`, task.
    pub async fn inbox_rows(
        &self,
        ids: &[i64],
        most_bytes: usize,
    ) -> Result<Vec<(i64, Option<Vec<u8>>)>> {
        let dialect = self.dialect();
        let (bytes, lock) = match dialect {
            Dialect::Sqlite => ("CAST(task AS BLOB)", ""),
            Dialect::Postgres => ("convert_to(task, 'UTF8')", " FOR UPDATE SKIP LOCKED"),
            Dialect::MySql => ("CAST(task AS BINARY)", " FOR UPDATE SKIP LOCKED"),
        };
        let select = format!(
            "SELECT id, CASE WHEN octet_length(task) <= {most_bytes} THEN {bytes} END \
             FROM taskyard_inbox WHERE error IS NULL AND id"
        );
        let statements = dialect.among(&select, ids.iter().copied());
        let locking = statements.map(move |sql| Sql { text: sql.text + lock, ..sql });
        let rows = self.query_all(Box::new(locking)).await?;
        let rows = rows.iter().map(|row| Ok((integer(row, 0)?, row.try_get_by_index(1)?)));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        rows.sort_unstable_by_key(|(id, _)| *id);
        Ok(rows)
    }

    pub async fn delete_inbox_rows(&self, ids: &[i64]) -> Result<()> {
        let dialect = self.dialect();
        if dialect != Dialect::MySql || ids.is_empty() {
            let delete = "DELETE FROM taskyard_inbox WHERE id";
            return self.execute_all(dialect.among(delete, ids.iter().copied())).await;
        }
        // Given a list, MySQL scans a small table whatever the hints, and waits at each locked row.
        let delete = "DELETE i FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) given \
             STRAIGHT_JOIN taskyard_inbox i FORCE INDEX (PRIMARY) ON i.id = given.id";
        self.execute(Sql::new(delete, [serde_json::json!(ids).to_string().into()])).await
    }

    /// Leaves a row where it is, with the reason why it was not taken in.
    pub async fn set_inbox_error(&self, id: i64, error: &str) -> Result<()> {
        let update = "UPDATE taskyard_inbox SET error = ? WHERE id = ?";
        self.execute(Sql::new(update, [error.into(), id.into()])).await
    }
}
