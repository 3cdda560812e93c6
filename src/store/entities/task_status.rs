//! What changes of a task, kept small.

use sea_orm::entity::prelude::*;

model!("taskyard_task_status", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: i64,
    /// Its state, queue and kind.
    pub index_key: i64,
    /// When its next delay, expiry or timeout runs out or, once it has finished, when it last changed.
    pub index_time: Option<i64>,
    /// 1 if it may yet run, so that its dependencies must be kept.
    pub needs_inputs: i64,
    /// What a new leader reads of it, unless it runs.
    pub entry: Option<Vec<u8>>,
    // From here to the record, the columns are copies of what is in it, for people.
    pub attempt: i64,
    pub progress_done: Option<i64>,
    pub progress_total: Option<i64>,
    pub progress_message: Option<String>,
    pub failure_reason: Option<String>,
    pub failure_message: Option<String>,
    pub start_time: Option<i64>,
    pub end_time: Option<i64>,
    pub record: Vec<u8>,
    /// If it is text that the database can hold. The record beside it has the rest.
    pub result: Option<String>,
    pub result_record: Option<Vec<u8>>,
});

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {}
