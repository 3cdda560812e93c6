//! Between the API's messages and the model. Coming in, every value is checked against the limits,
//! and an error names its field.

mod queue;
mod report;
mod schedule;
mod spec;
mod task;
mod value;

pub use queue::{queue, queue_fields, queue_settings};
pub use report::{hello, message, orders};
pub use schedule::{schedule, schedule_reply};
pub use spec::{batch, draft, filter, payload, retry_policy};
pub use task::{Detail, describe, file, task};
pub use value::{duration, file_name, name, path_segment, span, text, time, timestamp};

type Result<T> = std::result::Result<T, crate::model::Refusal>;
