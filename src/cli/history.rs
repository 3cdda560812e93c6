//! `taskyard history`.

use anyhow::Result;
use clap::Args;
use prost_types::{Duration, Timestamp};

use super::{output, parse, session::Session, view};
use crate::proto::{GetHistoryRequest, Period};

#[derive(Args)]
#[command(after_help = "Periods in which nothing happened are left out, except from the JSON.

Examples:
  taskyard history --queue exports
  taskyard history --kind render --span 30d")]
pub struct History {
    /// Only this queue
    #[arg(long, value_parser = parse::line)]
    queue: Option<String>,
    /// Only this kind
    #[arg(long, value_parser = parse::line)]
    kind: Option<String>,
    /// How far back [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse::span)]
    span: Option<Duration>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    until: Option<Timestamp>,
    /// A period's length: 1m, 15m or 6h [default: to suit the span]
    #[arg(long, value_name = "DURATION", value_parser = parse::span)]
    step: Option<Duration>,
}

impl History {
    pub async fn run(self, session: &Session) -> Result<()> {
        let History { queue, kind, span, until, step } = self;
        let request = GetHistoryRequest { queue, kind, span, end_time: until, step };
        let header = [
            "FROM",
            "SUCCEEDED",
            "FAILED",
            "CANCELLED",
            "MEAN WAIT",
            "MAX WAIT",
            "MEAN RUN",
            "MAX RUN",
        ];
        session.show(session.client.queues().get_history(request).await?.get_ref(), |history| {
            output::table(Some(header), history.periods.iter().filter_map(row))
        })
    }
}

fn row(period: &Period) -> Option<[String; 8]> {
    let activity = period.activity?;
    let [.., succeeded, failed, cancelled] = view::numbers(&activity.finished?);
    let (wait, run) = (activity.wait.unwrap_or_default(), activity.run.unwrap_or_default());
    (succeeded + failed + cancelled + wait.count + run.count > 0).then(|| {
        [
            view::time(period.start_time),
            succeeded.to_string(),
            failed.to_string(),
            cancelled.to_string(),
            view::duration(wait.mean),
            view::duration(wait.max),
            view::duration(run.mean),
            view::duration(run.max),
        ]
    })
}
