//! The history of queues.

use std::time::Duration;

use super::{
    Result,
    task::counts,
    value::{duration, time, timestamp},
};
use crate::{
    engine::history::{Answer, Question},
    model::{
        Filter, Refusal, Time,
        history::{Activity, RESOLUTIONS, Resolution, Timing},
    },
    proto::{self, wire_duration},
};

const DEFAULT_SPAN: Duration = Duration::from_hours(1);
/// The most periods that a step is chosen for.
const READABLE_PERIODS: u32 = 200;

pub fn history_question(request: proto::GetHistoryRequest, now: Time) -> Result<Question> {
    let length = duration("span", request.span)?.filter(|it| !it.is_zero()).unwrap_or(DEFAULT_SPAN);
    let end = time("end_time", request.end_time)?.map_or(now, |end| end.min(now));
    let reaches = |it: &Resolution| now.since(end - length) <= it.reach();
    let [.., coarsest] = RESOLUTIONS;
    let resolution = match duration("step", request.step)? {
        Some(step) => (RESOLUTIONS.into_iter().find(|it| it.step == step))
            .ok_or_else(|| Refusal::invalid("step", "must be 1 minute, 15 minutes or 6 hours"))?,
        None => (RESOLUTIONS.into_iter().filter(reaches))
            .find(|it| length <= it.step * READABLE_PERIODS)
            .unwrap_or(coarsest),
    };
    if !reaches(&resolution) {
        let days = resolution.reach().as_secs() / (24 * 60 * 60);
        let kept = if days == 1 { "day".to_owned() } else { format!("{days} days") };
        return Err(Refusal::invalid(
            "span",
            format!("goes back beyond the {kept} that this step is kept for"),
        ));
    }
    let periods = length.as_micros().div_ceil(resolution.step.as_micros()) as u32;
    let filter = Filter { queue: request.queue, kind: request.kind, ..Filter::default() };
    Ok(Question { filter, resolution, end, periods })
}

pub fn history(step: Duration, Answer { periods, totals }: Answer) -> proto::GetHistoryResponse {
    let periods = periods.into_iter().map(|(start, it)| proto::Period {
        start_time: Some(timestamp(start)),
        activity: Some(activity(it)),
    });
    let kinds = totals.activity.into_iter().map(|((queue, kind), it)| proto::KindActivity {
        queue: queue.to_string(),
        kind: kind.to_string(),
        activity: Some(activity(it)),
    });
    proto::GetHistoryResponse {
        step: Some(wire_duration(step)),
        periods: periods.collect(),
        kinds: kinds.collect(),
    }
}

fn activity(Activity { finished, waits, runs }: Activity) -> proto::Activity {
    let timing = |it: Timing| {
        let (mean, max) = (Some(wire_duration(it.mean())), Some(wire_duration(it.longest)));
        (it.count > 0).then_some(proto::Timing { count: it.count, mean, max })
    };
    proto::Activity { finished: Some(counts(&finished)), wait: timing(waits), run: timing(runs) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz;
    use prost::Message;

    #[test]
    fn fuzzed_requests_ask_for_no_more_periods_than_are_kept() {
        let json = br#"{"span": "86000.5s", "step": "60s", "end_time": "2027-01-15T08:00:00Z"}"#;
        let example = proto::json::from_slice::<proto::GetHistoryRequest>(json).unwrap();
        fuzz(&[&example.encode_to_vec()], |bytes| {
            let Ok(request) = proto::GetHistoryRequest::decode(bytes) else { return };
            if let Ok(question) = history_question(request, Time::from_unix(1_800_000_000, 0)) {
                assert!(i64::from(question.periods) <= question.resolution.slots);
            }
        });
    }
}
