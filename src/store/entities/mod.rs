//! The tables. `docs/tables.md` has the views that people read.
//!
//! Every column is a 64-bit integer, text or bytes, which all three databases keep exactly. Times are
//! microseconds since 1970, and durations nanoseconds. A `record` is a message of `records.proto`.

/// Declares an entity's model, and lets the bulk write read its fields. Going through an active model
/// instead would take a tenth of a commit's time.
macro_rules! model {
    ($table:literal, { $($columns:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, DeriveEntityModel)]
        #[sea_orm(table_name = $table)]
        pub struct Model {
            $($columns)*
        }

        impl ActiveModelBehavior for ActiveModel {}

        model!(@row $($columns)*);
    };
    (@row $($(#[$attribute:meta])* pub $field:ident: $type:ty,)*) => {
        impl crate::store::write::Row for Model {
            fn each_cell(&self, mut take: impl FnMut(crate::store::write::Cell)) {
                $(take(crate::store::write::Field::cell(&self.$field));)*
            }
        }
    };
}

pub mod task_spec;
pub mod task_status;

/// An entity with no relations.
macro_rules! entity {
    ($(#[$doc:meta])* $module:ident, $table:literal, { $($columns:tt)* }) => {
        $(#[$doc])*
        pub mod $module {
            use sea_orm::entity::prelude::*;

            model!($table, { $($columns)* });

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}
        }
    };
}

entity!(
    /// A row for each key, label, parent and dependency of a task, by hash.
    tag, "taskyard_tag", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tag: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub seq: i64,
    }
);

entity!(
    /// Attempts' logs in chunks, each under the offset at which it ends.
    log, "taskyard_log", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub seq: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub attempt: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub end_offset: i64,
        pub chunk: Vec<u8>,
    }
);

entity!(
    /// The ids of submits that a unique key absorbed.
    alias, "taskyard_alias", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: String,
        pub seq: i64,
        pub fingerprint: i64,
    }
);

entity!(
    /// A copy of what groups each failed task, from this format on. Failures lie scattered among the
    /// other tasks, and there a summary of them would read a page from the disk for each.
    failure, "taskyard_failure", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub seq: i64,
        pub index_key: i64,
        pub end_time: Option<i64>,
        pub reason: String,
        /// The part of its message that decides its group.
        pub cause: String,
    }
);

entity!(
    /// The service reads the record. The other columns are copies, for people.
    queue, "taskyard_queue", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub paused: i64,
        pub concurrency: Option<i64>,
        pub max_concurrency: Option<i64>,
        pub keep_alive: Option<i64>,
        pub capacity: Option<i64>,
        pub when_full: Option<String>,
        pub rate_limit: Option<i64>,
        pub rate_per: Option<i64>,
        pub rate_burst: Option<i64>,
        pub key_concurrency: Option<i64>,
        pub key_rate_limit: Option<i64>,
        pub key_rate_per: Option<i64>,
        pub key_rate_burst: Option<i64>,
        pub key_capacity: Option<i64>,
        pub retention: Option<i64>,
        pub ordered: i64,
        pub within_queue: Option<String>,
        pub record: Vec<u8>,
    }
);

entity!(
    /// The service reads the record. The other columns are copies, for people.
    schedule, "taskyard_schedule", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub cron: String,
        pub time_zone: String,
        pub paused: i64,
        pub record: Vec<u8>,
    }
);

entity!(
    /// How far each schedule has got. It is apart, so that a firing does not rewrite its schedule.
    firing, "taskyard_firing", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub next_time: Option<i64>,
        pub record: Vec<u8>,
    }
);

entity!(
    /// What queues did in each period. A new period takes the slot of the oldest.
    history, "taskyard_history", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub slot: i64,
        pub start_time: i64,
        pub record: Vec<u8>,
    }
);

entity!(
    /// The small records that have no table of their own, as of the last compaction.
    metadata, "taskyard_metadata", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: Vec<u8>,
        pub record: Vec<u8>,
    }
);

entity!(
    /// The latest commits. Inserting the next is the fence, and the last says who leads.
    commit, "taskyard_commit", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub number: i64,
        pub token: i64,
        pub format: i64,
        pub record: Vec<u8>,
        pub edits: Option<Vec<u8>>,
    }
);

entity!(
    /// The keys that sign share links and that nodes know each other by.
    secret, "taskyard_secret", {
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        pub value: String,
    }
);

entity!(
    /// Applications' submits.
    inbox, "taskyard_inbox", {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub task: String,
        pub error: Option<String>,
    }
);
