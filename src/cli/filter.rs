//! The flags that choose tasks.

use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use prost_types::Timestamp;

use super::parse;
use crate::{
    model,
    proto::{FailureReason, Filter, State},
};

#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Filter")]
#[group(id = "filter")]
pub struct FilterFlags {
    /// In this queue
    #[arg(long, value_parser = parse::line)]
    queue: Option<String>,
    /// Of this kind
    #[arg(long, value_parser = parse::line)]
    kind: Option<String>,
    /// With this key
    #[arg(long, value_parser = parse::line)]
    key: Option<String>,
    /// In any of these states
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(parse::STATES).map(parse::state))]
    state: Vec<State>,
    /// With this label; repeat it to require several
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::label)]
    label: Vec<(String, String)>,
    /// Children of this task
    #[arg(long, visible_alias = "parent-id", value_name = "ID", value_parser = parse::line)]
    parent: Option<String>,
    /// Submitted after this time, such as 2030-01-31 or "2h ago"
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    created_after: Option<Timestamp>,
    /// Submitted before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    created_before: Option<Timestamp>,
    /// Finished after this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    ended_after: Option<Timestamp>,
    /// Finished before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    ended_before: Option<Timestamp>,
    /// Depending on this task
    #[arg(long, value_name = "ID", value_parser = parse::line)]
    depends_on: Option<String>,
    /// Failed or cancelled for this reason
    #[arg(long, value_name = "REASON")]
    #[arg(value_parser = PossibleValuesParser::new(model::FailureReason::ALL.map(|(_, name)| name)).map(reason))]
    failure_reason: Option<FailureReason>,
    /// With this text in the failure's message
    #[arg(long, value_name = "TEXT", value_parser = parse::line, allow_hyphen_values = true)]
    failure_contains: Option<String>,
    /// In this group of `taskyard failures`
    #[arg(long, value_name = "NAME", value_parser = parse::line)]
    failure_group: Option<String>,
}

fn reason(name: String) -> FailureReason {
    FailureReason::from_str_name(&format!("FAILURE_REASON_{}", name.to_uppercase()))
        .unwrap_or_default()
}

impl From<FilterFlags> for Filter {
    fn from(flags: FilterFlags) -> Self {
        Filter {
            queue: flags.queue,
            kind: flags.kind,
            key: flags.key,
            states: flags.state.into_iter().map(i32::from).collect(),
            labels: flags.label.into_iter().collect(),
            parent_id: flags.parent,
            created_after: flags.created_after,
            created_before: flags.created_before,
            ended_after: flags.ended_after,
            ended_before: flags.ended_before,
            depends_on: flags.depends_on,
            failure_reason: flags.failure_reason.map(i32::from),
            failure_contains: flags.failure_contains,
            failure_group: flags.failure_group,
        }
    }
}
