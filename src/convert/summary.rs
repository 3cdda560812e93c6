//! Summaries of tasks.

use prost::Message;

use super::{
    Result,
    task::failure,
    value::{size, timestamp},
};
use crate::{
    engine::summary::{Common, Group, GroupBy, Summary},
    model::Refusal,
    proto,
};

/// The largest filter that Summarize takes, since every group in the reply has a copy.
const FILTER_BYTES: usize = 64 << 10;

pub fn group_by(number: i32) -> Result<Option<GroupBy>> {
    let unknown = |_| Refusal::invalid("group_by", format!("{number} is not a way to group"));
    Ok(match proto::GroupBy::try_from(number).map_err(unknown)? {
        proto::GroupBy::Unspecified => None,
        proto::GroupBy::State => Some(GroupBy::State),
        proto::GroupBy::Queue => Some(GroupBy::Queue),
        proto::GroupBy::Kind => Some(GroupBy::Kind),
        proto::GroupBy::Key => Some(GroupBy::Key),
        proto::GroupBy::Failure => Some(GroupBy::Failure),
    })
}

pub fn summary(summary: Summary, filter: &proto::Filter) -> Result<proto::SummarizeResponse> {
    size("filter", filter.encoded_len(), FILTER_BYTES, "bytes")?;
    let Summary { total, group_count, groups } = summary;
    let groups = groups.into_iter().map(|it| group(it, filter.clone())).collect();
    Ok(proto::SummarizeResponse { total, group_count, groups })
}

fn group(Group { common, count, example }: Group, mut filter: proto::Filter) -> proto::Group {
    let name = match common {
        Common::State(state) => {
            filter.states = vec![state as i32];
            format!("{state:?}").to_lowercase()
        }
        Common::Queue(queue) => filter.queue.insert(queue.to_string()).clone(),
        Common::Kind(kind) => filter.kind.insert(kind.to_string()).clone(),
        Common::Key(key) => filter.key.insert(key.to_string()).clone(),
        Common::Failure(name) => filter.failure_group.insert(name).clone(),
    };
    let example = example.as_deref();
    proto::Group {
        name,
        count,
        filter: Some(filter),
        example_id: example.map(|task| task.id().to_string()).unwrap_or_default(),
        example_failure: example.and_then(|task| task.failure()).map(failure),
        example_end_time: example.and_then(|task| task.ended()).map(timestamp),
    }
}
