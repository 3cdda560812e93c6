//! Rewrites a call whose leader has gone, so that the next carries on where that one stopped.

use std::time::Duration;

use bytes::Bytes;
use http::Uri;
use prost::Message;
use prost_types::Timestamp;
use tokio::time::Instant;

use super::Outgoing;
use crate::{
    convert,
    grpc::framing::{first, frame, messages},
    model::IdOrigin,
    proto::{GetRequest, ReadLogRequest, WatchManyRequest, WatchRequest, wire_duration},
};

/// How far a call has got, and so what to ask the next leader.
pub enum Resume {
    Same,
    /// When it began to wait, so that the next try waits only for the rest.
    Get(Instant),
    /// The id of the task, once that is stored.
    SubmitAndWatch(Option<String>),
    WatchMany(Timestamp),
    ReadLog(Option<String>),
}

impl Resume {
    pub(super) fn new(call: &Outgoing, request: &[u8]) -> Resume {
        match call.uri.path().rsplit('/').next().unwrap_or_default() {
            "Get" => Resume::Get(Instant::now()),
            "SubmitAndWatch" => Resume::SubmitAndWatch(None),
            "WatchMany" => {
                let since = first::<WatchManyRequest>(request).and_then(|it| it.finished_since);
                let now = call.cluster.node.clock.now().wall - Duration::from_millis(100);
                Resume::WatchMany(since.unwrap_or(convert::timestamp(now)))
            }
            "ReadLog" => Resume::ReadLog(None),
            _ => Resume::Same,
        }
    }

    /// Records the position in replies that are about to go to the caller.
    pub fn note(&mut self, replies: &[u8]) {
        match self {
            Resume::SubmitAndWatch(id @ None) => {
                *id = first::<TaskReply>(replies).and_then(|it| Some(it.task?.id));
            }
            Resume::WatchMany(since) => {
                let times =
                    messages(replies).filter_map(|it| ManyReply::decode(it).ok()?.resume_time);
                *since = times.last().unwrap_or(*since);
            }
            Resume::ReadLog(cursor) => {
                let last = messages(replies).last().and_then(|it| LogReply::decode(it).ok());
                *cursor = last.map(|it| it.cursor).or(cursor.take());
            }
            _ => {}
        }
    }

    /// Turns a call into the one that carries it on.
    pub(super) fn prepare(&mut self, call: &mut Outgoing, request: &mut Bytes) {
        call.envelope.call_id.iter_mut().for_each(|(_, origin)| *origin = IdOrigin::Repeated);
        let new = match self {
            Resume::Get(since) => first(request).map(|mut get: GetRequest| {
                let waited = std::mem::replace(since, Instant::now()).elapsed();
                let wait = convert::duration("wait", get.wait).ok().flatten();
                get.wait = wait.map(|wait| wire_duration(wait.saturating_sub(waited))).or(get.wait);
                frame(&get)
            }),
            // The two methods' replies are the same on the wire.
            Resume::SubmitAndWatch(Some(id)) => {
                call.uri = Uri::from_static("/taskyard.v1.TaskService/Watch");
                Some(frame(&WatchRequest { id: id.clone() }))
            }
            Resume::WatchMany(since) => first(request)
                .map(|it| frame(&WatchManyRequest { finished_since: Some(*since), ..it })),
            Resume::ReadLog(Some(cursor)) => {
                first(request).map(|it| frame(&ReadLogRequest { cursor: cursor.clone(), ..it }))
            }
            _ => None,
        };
        new.into_iter().for_each(|new| *request = new);
    }
}

// The replies, less all but the one field that is wanted, so that reading them costs little.

#[derive(Message)]
struct TaskReply {
    #[prost(message, tag = "1")]
    task: Option<TaskId>,
}

#[derive(Message)]
struct TaskId {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct ManyReply {
    #[prost(message, tag = "2")]
    resume_time: Option<Timestamp>,
}

#[derive(Message)]
struct LogReply {
    #[prost(string, tag = "3")]
    cursor: String,
}
