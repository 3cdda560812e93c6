// Writes a task to the inbox table, inside the application's own transaction.

/** A client of `pg`, or a connection of `mysql2/promise`. A pool is in no transaction. */
export type Transaction =
  | { escapeLiteral(text: string): string; query(sql: string, values: string[]): Promise<unknown> }
  | { beginTransaction(): Promise<void>; execute(sql: string, values: string[]): Promise<unknown> };

const INSERT = "INSERT INTO taskyard_inbox (task) VALUES";

export async function insert(transaction: Transaction, row: string): Promise<void> {
  if ("escapeLiteral" in transaction) {
    await transaction.query(`${INSERT} ($1)`, [row]);
  } else if (
    "beginTransaction" in transaction &&
    "execute" in transaction &&
    // These mark a pool, and a connection that takes callbacks and so would report nothing.
    !("getConnection" in transaction || "promise" in transaction)
  ) {
    await transaction.execute(`${INSERT} (?)`, [row]);
  } else {
    throw new TypeError(
      "expected a client of pg or a connection of mysql2/promise, and not a pool; " +
        "with another library, insert the row that inboxRow() gives",
    );
  }
}
