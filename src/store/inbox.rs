//! The table through which an application submits inside its own transaction.

use super::{Db, Result, integer, sql::Sql};
use crate::limits;

impl Db {
    /// The first `limit` rows after `id` that have not been set aside: id and size in bytes.
    pub async fn inbox_sizes(&self, id: i64, limit: usize) -> Result<Vec<(i64, usize)>> {
        let text = format!(
            "SELECT id, id - id + octet_length(task) FROM taskyard_inbox WHERE id > ? AND error IS NULL ORDER BY id LIMIT {limit}"
        );
        let rows = self.query(Sql::new(text, [id.into()])).await?;
        rows.iter().map(|row| Ok((integer(row, 0)?, integer(row, 1)? as usize))).collect()
    }

    /// Those of these rows that are still to be taken in, in order: id and task.
    pub async fn inbox_rows(&self, ids: &[i64]) -> Result<Vec<(i64, String)>> {
        let select = "SELECT id, task FROM taskyard_inbox WHERE error IS NULL AND id";
        let rows = self.query_all(self.dialect().among(select, ids.iter().copied())).await?;
        let rows = rows.iter().map(|row| Ok((integer(row, 0)?, row.try_get_by_index(1)?)));
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        rows.sort_unstable_by_key(|(id, _)| *id);
        Ok(rows)
    }

    pub async fn delete_inbox_rows(&self, ids: &[i64]) -> Result<()> {
        self.execute_all(
            self.dialect().among("DELETE FROM taskyard_inbox WHERE id", ids.iter().copied()),
        )
        .await
    }

    /// Leaves a row where it is, with the reason why it was not taken in.
    pub async fn set_inbox_error(&self, id: i64, error: &str) -> Result<()> {
        let error = limits::cut(error.replace('\0', " "), limits::ERROR_BYTES);
        self.execute(Sql::new(
            "UPDATE taskyard_inbox SET error = ? WHERE id = ?",
            [error.into(), id.into()],
        ))
        .await
    }
}
