//! `taskyard failures`.

use anyhow::Result;
use clap::{Args, value_parser};

use super::{filter::FilterFlags, output, session::Session, view};
use crate::proto::{Filter, GroupBy, State, SummarizeRequest, SummarizeResponse};

#[derive(Args)]
#[command(after_help = r#"Failures that differ only in numbers and ids are one group.

Examples:
  taskyard failures --queue exports --ended-after "1d ago"
  taskyard retry --state failed --failure-group 'error: no such order: #'"#)]
pub struct Failures {
    /// Show this many of the largest groups
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20, value_parser = value_parser!(i32).range(1..=1_000))]
    limit: i32,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Failures {
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut filter = Filter::from(self.filter);
        if filter.states.is_empty() && filter.failure_reason.is_none() {
            filter.states.push(State::Failed.into());
        }
        let group_by = GroupBy::Failure.into();
        let request = SummarizeRequest { filter: Some(filter), group_by, limit: self.limit };
        session.show(session.client.tasks().summarize(request).await?.get_ref(), print)
    }
}

fn print(summary: &SummarizeResponse) -> Result<()> {
    let Some(largest) = summary.groups.first() else {
        output::note("no failures match");
        return Ok(());
    };
    let width = largest.count.to_string().len();
    for group in &summary.groups {
        output::line(format_args!("{:>width$}  {}", group.count, group.name))?;
        if let Some(failure) = &group.example_failure {
            let (id, ended) = (&group.example_id, view::time(group.example_end_time));
            output::line(format_args!(
                "{:width$}  {id} at {ended}: {}",
                "",
                view::headline(&failure.message)
            ))?;
        }
    }
    let (total, groups, shown) =
        (view::tasks(summary.total), summary.group_count, summary.groups.len());
    let more = if groups > shown as u64 { "; use --limit for more" } else { "" };
    output::note(format_args!(
        "{total} in {groups} group{}{more}",
        if groups == 1 { "" } else { "s" }
    ));
    Ok(())
}
