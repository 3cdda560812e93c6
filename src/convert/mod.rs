//! Between the API's messages and the model. Coming in, every value is checked against the limits,
//! and an error names its field.

mod configuration;
mod history;
mod queue;
mod report;
mod schedule;
mod spec;
mod summary;
mod task;
mod value;

pub use configuration::{configuration, kinds, member};
pub use history::{history, history_question};
pub use queue::{fields, key, key_names, key_settings, queue, queue_settings};
pub use report::{hello, instructions, message};
pub use schedule::{schedule, schedule_reply};
pub use spec::{batch, draft, filter, payload};
pub use summary::{group_by, summary};
pub use task::{Detail, describe, file, task};
pub use value::{
    duration, file_name, grpc_timeout, name, path_segment, required_id, text, time, timestamp,
};

type Result<T> = std::result::Result<T, crate::model::Refusal>;
