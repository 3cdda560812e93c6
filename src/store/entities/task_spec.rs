//! What seldom or never changes of a task.

use sea_orm::entity::prelude::*;

model!("taskyard_task_spec", {
    #[sea_orm(primary_key, auto_increment = false)]
    pub seq: i64,
    pub id: String,
    pub kind: String,
    pub queue: String,
    // From here to the record, the columns are copies of what is in it, for people.
    pub task_key: Option<String>,
    pub title: Option<String>,
    /// A JSON object.
    pub labels: Option<String>,
    pub priority: i64,
    pub parent_id: Option<String>,
    pub parent_seq: Option<i64>,
    pub create_time: i64,
    pub record: Vec<u8>,
    /// If it is text that the database can hold. The record beside it has the rest.
    pub payload: Option<String>,
    pub payload_record: Option<Vec<u8>>,
});

#[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
pub enum Relation {
    #[sea_orm(
        belongs_to = "super::task_status::Entity",
        from = "Column::Seq",
        to = "super::task_status::Column::Seq"
    )]
    Status,
}
