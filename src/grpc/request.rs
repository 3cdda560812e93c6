//! What a call says beside its message.

use std::{sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use http::{HeaderMap, HeaderValue};
use prost::Message;
use tokio::time::Instant;
use tonic::Request;
use uuid::Uuid;

use super::access::Caller;
use crate::{
    cluster::proto::Grant,
    convert::{self, grpc_timeout},
    engine::{Engine, members::Member, submit::Submitter},
    limits,
    model::{Draft, Filter, IdOrigin, Name, Refusal, Time, decide::Origin},
    proto,
    store::Detail,
    trace,
};

/// Only a node's own connection is ever asked for it.
const GRANT: &str = "taskyard-grant-bin";

/// Who a call is from, as the node that received it tells the leader.
#[derive(Clone)]
pub struct Envelope {
    pub caller: Arc<Caller>,
    /// The id of that node.
    pub node: u64,
    /// For a submit. The ids of its tasks are made from this, so that a repeat stores nothing twice.
    pub call_id: Option<(Uuid, IdOrigin)>,
}

impl Envelope {
    pub fn write(&self, headers: &mut HeaderMap) {
        let grant = Grant {
            node: self.node,
            call_id: self.call_id.map(|(id, _)| id.as_bytes().to_vec().into()).unwrap_or_default(),
            is_repeat: matches!(self.call_id, Some((_, IdOrigin::Repeated))),
            ..self.caller.grant()
        };
        let value = HeaderValue::try_from(BASE64_STANDARD_NO_PAD.encode(grant.encode_to_vec()));
        headers.insert(GRANT, value.expect("base64 is text"));
    }

    pub fn read(headers: &HeaderMap) -> Option<Envelope> {
        let grant =
            Grant::decode(&BASE64_STANDARD_NO_PAD.decode(headers.get(GRANT)?).ok()?[..]).ok()?;
        // A first try that was held up on the network may yet arrive after its repeat.
        let origin = if grant.is_repeat { IdOrigin::Repeated } else { IdOrigin::Derived };
        let call_id = Uuid::from_slice(&grant.call_id).ok().map(|id| (id, origin));
        Some(Envelope { node: grant.node, call_id, caller: Caller::granted(grant)?.into() })
    }
}

/// A call as the leader has it.
#[derive(Clone)]
pub struct Call {
    pub engine: Engine,
    pub caller: Arc<Caller>,
    /// The node that received it, whose settings apply.
    pub member: Arc<Member>,
    pub call_id: Option<(Uuid, IdOrigin)>,
}

impl Call {
    pub fn origin(&self) -> Origin {
        let (scope, kinds) = (self.caller.scope.clone(), self.member.kinds.get());
        Origin { scope, kinds, traceparent: Name::default() }
    }

    /// Checks a request's filter. Every filter comes through here, so that none matches the children of
    /// a deleted task whose id its parent now has. Those are older than the parent, and its own are not.
    pub async fn filter(&self, filter: Option<proto::Filter>) -> Result<Filter, Refusal> {
        let mut filter = convert::filter(filter)?;
        if let Some(id) = filter.parent_id.as_deref() {
            let reader = self.engine.node.store.reader();
            let parent = reader.tasks_named(&[id], Detail::Brief).await?.pop();
            let just_before = parent.map(|parent| Time(parent.task.definition.created.0 - 1));
            filter.created_after = filter.created_after.max(just_before);
        }
        Ok(filter)
    }

    /// As [`Call::filter`], for a change or a link, which must not take in every task by mistake.
    pub async fn non_empty_filter(&self, filter: proto::Filter) -> Result<Filter, Refusal> {
        let filter = Some(self.filter(Some(filter)).await?).filter(|it| *it != Filter::default());
        filter.ok_or_else(|| Refusal::invalid("filter", "is empty, and would match every task"))
    }

    /// Gives the call's task at this place an id, if it has none.
    pub fn identify(&self, place: usize, draft: Draft) -> Draft {
        let Some((id, origin)) = self.call_id else { return draft.identified() };
        draft.or_id(|| Uuid::from_u128(id.as_u128() + place as u128), origin)
    }
}

/// Splits a request into its call and its message.
pub fn open<T>(mut request: Request<T>) -> (Call, T) {
    let call = request.extensions_mut().remove().expect("the leader's services are given a call");
    (call, request.into_inner())
}

/// As [`open`], and also says who submits and how long they can wait.
pub fn open_submit<T>(request: Request<T>) -> (Call, Submitter, T) {
    let inherited = header(&request, "traceparent").filter(|it| it.len() <= limits::TEXT_BYTES);
    let traceparent =
        trace::outgoing(inherited.unwrap_or_default()).map(Into::into).unwrap_or_default();
    let (deadline, (call, message)) = (deadline(&request), open(request));
    let by = Submitter { origin: Origin { traceparent, ..call.origin() }, deadline };
    (call, by, message)
}

/// The call's deadline, brought forward enough for a refusal to reach the caller before it gives up.
pub fn deadline<T>(request: &Request<T>) -> Option<Instant> {
    let time = header(request, "grpc-timeout").and_then(grpc_timeout)?;
    Some(Instant::now() + (time - (time / 5).min(Duration::from_secs(2))))
}

fn header<'a, T>(request: &'a Request<T>, name: &str) -> Option<&'a str> {
    request.metadata().get(name)?.to_str().ok()
}
