//! All SQL: one store for SQLite, PostgreSQL and MySQL.
//!
//! - `entities` are the tables, and `records` what they keep that has no column. `rows` maps a task to
//!   its two rows, and `metadata` the rest.
//! - `location` and `connect` open a database, `tuning` sets SQLite up, and `db` runs reads.
//! - `tasks`, `outcomes`, `search`, `logs`, `history`, `load` and `inbox` are the reads, which go
//!   through the entities.
//! - `commits` is the fence and the one write, which `write` turns into each database's statements.

mod backup;
mod changes;
mod commits;
mod connect;
mod db;
pub mod entities;
mod history;
mod inbox;
mod load;
mod location;
mod logs;
pub mod metadata;
mod outcomes;
mod pooler;
pub mod records;
pub mod rows;
mod search;
mod tasks;
mod tuning;
pub mod write;

pub use backup::copy_sqlite;
pub use commits::{Commit, CommitHeader, FORMAT, Leadership, Writer};
pub use connect::{OpenError, Store};
pub use db::{Db, Purpose, Result, StoreError};
pub use inbox::InboxLock;
pub use load::{Damaged, Found};
pub use location::Location;
pub use search::{Order, Search, TimeCursor};
pub use tasks::{Detail, Stored};
