//! Passes on a stream of replies, in whole messages, so that it can always be resumed, or ended
//! with a status.

use std::sync::{Arc, OnceLock};

use async_stream::stream;
use bytes::{Bytes, BytesMut};
use futures::{FutureExt, Stream, StreamExt};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;
use tonic::{Status, body::Body};

use super::{Failed, GRACE, Outgoing, failure, from_leader, lost_leader, resume::Resume, whole};
use crate::{
    cluster::{Link, Traffic},
    grpc::{
        framing::{HEADER, end, messages},
        status::unreadable,
    },
};

/// The replies from one leader.
struct Replies {
    link: Arc<Link>,
    body: Body,
    /// The start of a message.
    partial: BytesMut,
    /// When it first found that its link to another node had ended.
    unlinked: Option<Instant>,
}

impl Replies {
    fn new(link: Arc<Link>, body: Body) -> Replies {
        Replies { link, body, partial: BytesMut::new(), unlinked: None }
    }

    /// Some whole messages, or nothing at the stream's orderly end.
    async fn next(&mut self) -> Result<Option<Bytes>, Failed> {
        let whole_length =
            |bytes: &[u8]| messages(bytes).map(|it| HEADER + it.len()).sum::<usize>();
        loop {
            // The link also ends when this node stops, and then a busy stream would go on and on.
            if self.link.engine().is_none()
                && self.link.ended.is_cancelled()
                && self.unlinked.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(Failed::Interrupted(lost_leader()));
            }
            let frame = from_leader(&self.link, self.body.frame().map(Option::transpose)).await?;
            let data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => data,
                Some(Err(end)) => {
                    let trailers = end.into_trailers().unwrap_or_default();
                    return failure(&self.link, &trailers).await.map_or(Ok(None), Err);
                }
                None => return Ok(None),
            };
            if self.partial.is_empty() && whole_length(&data) == data.len() {
                return Ok(Some(data));
            }
            self.partial.extend_from_slice(&data);
            if let length @ 1.. = whole_length(&self.partial) {
                // A new buffer for the rest, or an idle stream would keep its largest.
                let rest = BytesMut::from(&self.partial[length..]);
                return Ok(Some(
                    std::mem::replace(&mut self.partial, rest).freeze().slice(..length),
                ));
            }
        }
    }
}

fn body(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Body {
    Body::new(StreamBody::new(frames.map(Ok::<_, Status>)))
}

/// A watch, which outlasts any number of leaders, and any wait for the next.
pub fn resuming(mut call: Outgoing, link: Arc<Link>, first: Body, place: (Bytes, Resume)) -> Body {
    let ((mut request, mut resume), mut replies) = (place, Ok(Replies::new(link, first)));
    body(stream! {
        let status = loop {
            let next = match &mut replies {
                Ok(replies) => replies.next().await,
                Err(failed) => Err(std::mem::replace(failed, Failed::Refused(Status::ok("")))),
            };
            match next {
                Ok(Some(messages)) => {
                    resume.note(&messages);
                    if let Resume::SubmitAndWatch(Some(_)) = resume {
                        request = Bytes::new();
                    }
                    yield Frame::data(messages);
                }
                Ok(None) => break Status::ok(""),
                Err(Failed::Refused(status)) => break status,
                Err(Failed::Interrupted(_)) => {
                    resume.prepare(&mut call, &mut request);
                    // Boxed, so that the many streams that never come here stay small.
                    replies = Box::pin(reopen(&call, request.clone())).await;
                }
            }
        };
        yield end(status);
    })
}

async fn reopen(call: &Outgoing, request: Bytes) -> Result<Replies, Failed> {
    let link = call.cluster.wait_for_link(true).await.map_err(|it| Failed::Refused(it.into()))?;
    let response = call.send(&link, whole(request), Traffic::Watches).await?;
    Ok(Replies::new(link, response.into_body()))
}

/// A call whose requests are a stream too. It ends with its leader.
pub async fn two_way(call: Outgoing, requests: Body) -> Result<Response<Body>, Status> {
    let link = call.cluster.wait_for_link(false).await?;
    let is_local = link.engine().is_some();
    // Another node sees a request that is refused here only as a broken stream.
    let refusal = Arc::new(OnceLock::new());
    let noted = refusal.clone();
    let requests = match is_local {
        true => requests,
        false => Body::new(requests.map_err(move |status| {
            noted.get_or_init(|| unreadable(&status));
            status
        })),
    };
    let status = move |(Failed::Refused(status) | Failed::Interrupted(status))| {
        refusal.get().cloned().map_or(status, Into::into)
    };
    let response = call.send(&link, requests, Traffic::Calls).await.map_err(&status)?;
    if is_local {
        return Ok(response);
    }
    Ok(response.map(|first| {
        body(stream! {
            let mut replies = Replies::new(link, first);
            let status = loop {
                match replies.next().await {
                    Ok(Some(messages)) => yield Frame::data(messages),
                    Ok(None) => break Status::ok(""),
                    Err(failed) => break status(failed),
                }
            };
            yield end(status);
        })
    }))
}
