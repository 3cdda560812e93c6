//! Takes a call to the leader. It waits a little for there to be one, and if that one goes, it sends
//! the call on to the next where that is safe.

mod resume;
mod streams;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, request::Parts};
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, body::Body};
use tower::service_fn;

use self::resume::Resume;
use super::{
    access::Caller,
    incoming,
    method::Method,
    request::Envelope,
    status::{reason, unreadable},
};
use crate::{
    budget::{self, SMALL_MESSAGE},
    client::Transport,
    cluster::{Cluster, Link, Traffic, proto::leader_service_client::LeaderServiceClient},
    convert::grpc_timeout,
    model::{IdOrigin, Refusal},
    trace,
};

/// How often one call is sent again.
const REPEATS: usize = 2;
/// How long to wait for a leader's last answer after the news of its going, or the other way round.
/// They travel separately, and may arrive in either order.
const GRACE: Duration = Duration::from_millis(250);
/// All of a caller's headers that the leader sees.
const PASSED: [&str; 4] = ["content-type", "grpc-encoding", "grpc-accept-encoding", "traceparent"];

#[derive(Clone)]
pub struct Forwarder {
    pub cluster: Arc<Cluster>,
}

/// A call, less its body, that can be sent more than once.
struct Outgoing {
    cluster: Arc<Cluster>,
    uri: Uri,
    headers: HeaderMap,
    deadline: Option<Instant>,
    envelope: Envelope,
}

/// Why a call got no answer, or no whole one.
enum Failed {
    Refused(Status),
    /// Its leader went, and may have carried it out.
    Interrupted(Status),
}

impl Forwarder {
    pub fn new(cluster: Arc<Cluster>) -> Forwarder {
        Forwarder { cluster }
    }

    /// For this node's own calls, made with a caller's rights.
    pub fn client(&self, caller: Arc<Caller>) -> LeaderServiceClient<Transport> {
        let forwarder = self.clone();
        let transport = Transport::new(service_fn(move |request| {
            let (forwarder, caller) = (forwarder.clone(), caller.clone());
            async move {
                let response = forwarder.forward(request, caller).await;
                Ok::<_, Status>(response.unwrap_or_else(Status::into_http))
            }
        }));
        LeaderServiceClient::new(transport).max_decoding_message_size(usize::MAX)
    }

    pub(super) async fn forward(
        &self,
        request: Request<Body>,
        caller: Arc<Caller>,
    ) -> Result<Response<Body>, Status> {
        let (parts, body) = request.into_parts();
        let method = Method::of(parts.uri.path());
        let mut call = Outgoing::new(self.cluster.clone(), parts, caller, method);
        if method == Method::TwoWay {
            return streams::two_way(call, body).await;
        }
        let mut message = only_message(body).await?;
        let mut resume = Resume::new(&call, &message);
        let traffic = if method.is_watch() { Traffic::Watches } else { Traffic::Calls };
        if method.is_watch() {
            call.headers.remove("grpc-accept-encoding");
        }
        let mut repeats = 0;
        loop {
            let link = self.cluster.wait_for_link(false).await?;
            let copy = keep(&message, &link);
            let is_kept = copy.is_some();
            let sent = std::mem::replace(&mut message, copy.unwrap_or_default());
            let answer = match call.send(&link, whole(sent), traffic).await {
                Ok(response) if method.is_watch() => {
                    return Ok(
                        response.map(|body| streams::resuming(call, link, body, (message, resume)))
                    );
                }
                Ok(response) => collect(&link, response).await,
                failed => failed,
            };
            match answer {
                Ok(response) => return Ok(response),
                Err(Failed::Interrupted(status)) if is_kept && repeats < REPEATS => {
                    // A leader that shuts down answers all that it has carried out.
                    if method == Method::Once && reason(&status).as_deref() != Some("SHUTTING_DOWN")
                    {
                        return Err(status);
                    }
                    repeats += 1;
                    resume.prepare(&mut call, &mut message);
                }
                Err(Failed::Interrupted(status) | Failed::Refused(status)) => return Err(status),
            }
        }
    }
}

impl Outgoing {
    fn new(cluster: Arc<Cluster>, parts: Parts, caller: Arc<Caller>, method: Method) -> Outgoing {
        let Parts { uri, headers: mut given, .. } = parts;
        let timeout = given.get("grpc-timeout").and_then(|it| grpc_timeout(it.to_str().ok()?));
        let mut headers = HeaderMap::new();
        for name in PASSED {
            given.remove(name).map(|value| headers.insert(name, value));
        }
        let call_id = method.makes_ids().then(|| (uuid::Uuid::now_v7(), IdOrigin::Generated));
        let envelope = Envelope { caller, node: cluster.id, call_id };
        Outgoing {
            cluster,
            uri,
            headers,
            deadline: timeout.map(|it| Instant::now() + it),
            envelope,
        }
    }

    /// Gives the response once its headers have come.
    async fn send(
        &self,
        link: &Link,
        body: Body,
        traffic: Traffic,
    ) -> Result<Response<Body>, Failed> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.uri.clone());
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        if let Some(deadline) = self.deadline {
            let left = format!("{}m", (deadline - Instant::now()).as_millis());
            headers.insert("grpc-timeout", HeaderValue::try_from(left).expect("it is a number"));
        }
        if link.engine().is_some() {
            request.extensions_mut().insert(self.envelope.clone());
        } else {
            self.envelope.write(headers);
            trace::current()
                .and_then(|it| it.try_into().ok())
                .map(|it| headers.insert("traceparent", it));
        }
        let response = from_leader(link, link.call(request, traffic)).await?;
        match failure(link, response.headers()).await {
            Some(failed) => Err(failed),
            None => Ok(response),
        }
    }
}

/// A copy of a request, for sending it again. A large one moves to the budget for waiting, so that it
/// holds up no arriving request. The leader keeps none, since it would hold the request twice.
fn keep(message: &Bytes, link: &Link) -> Option<Bytes> {
    if message.len() <= SMALL_MESSAGE {
        return Some(message.clone());
    } else if link.engine().is_some() {
        return None;
    }
    let share = budget::WAITING.try_take(message.len()).ok()?;
    Some(incoming::holding(message.to_vec(), Some(share.into())))
}

/// The request of a call that takes one. Messages come whole, and a second would be held with no bound.
async fn only_message(mut body: Body) -> Result<Bytes, Refusal> {
    let mut message = Bytes::new();
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|status| unreadable(&status))?.into_data().unwrap_or_default();
        if message.is_empty() {
            message = data;
        } else if !data.is_empty() {
            return Err(Refusal::invalid("request", "is more than one message"));
        }
    }
    Ok(message)
}

fn lost_leader() -> Status {
    Refusal::NoLeader("the connection to the leader was lost".into()).into()
}

fn whole(message: Bytes) -> Body {
    Body::new(Full::new(message))
}

/// Awaits `event`, or gives up once the term has ended, since a leader that has died closes nothing.
async fn from_leader<T, E>(
    link: &Link,
    event: impl Future<Output = Result<T, E>>,
) -> Result<T, Failed> {
    let gone = async {
        link.ended.cancelled().await;
        sleep(GRACE).await
    };
    let outcome = match link.engine() {
        Some(_) => event.await.ok(),
        None => tokio::select! {
            biased;
            outcome = event => outcome.ok(),
            () = gone => None,
        },
    };
    match outcome {
        Some(value) => Ok(value),
        None => Err(classify(link, lost_leader()).await),
    }
}

/// The error in a response's headers or trailers, if there is one.
async fn failure(link: &Link, headers: &HeaderMap) -> Option<Failed> {
    headers.get("grpc-status").filter(|code| *code != "0")?;
    let mut status = Status::from_header_map(headers)?;
    *status.metadata_mut() = Default::default();
    Some(classify(link, status).await)
}

/// Tells an error of a leader that has gone, after which the call may be sent again, from a refusal.
async fn classify(link: &Link, status: Status) -> Failed {
    let may_be_gone =
        status.code() == Code::Unavailable && reason(&status).as_deref() != Some("OVERLOADED");
    let wait = if link.engine().is_some() { Duration::ZERO } else { GRACE };
    match may_be_gone && timeout(wait, link.ended.cancelled()).await.is_ok() {
        true => Failed::Interrupted(status),
        false => Failed::Refused(status),
    }
}

/// Reads all of a reply from another node, so that its caller never gets a part of one.
async fn collect(link: &Link, response: Response<Body>) -> Result<Response<Body>, Failed> {
    if link.engine().is_some() {
        return Ok(response);
    }
    let (parts, body) = response.into_parts();
    let collected = from_leader(link, body.collect()).await?;
    let trailers = collected.trailers().cloned().map(Ok);
    let body = Full::new(collected.to_bytes()).with_trailers(std::future::ready(trailers));
    Ok(Response::from_parts(parts, Body::new(body)))
}
