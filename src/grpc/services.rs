//! Hands a call that has reached the leader to its service.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use tonic::{Code, Status, body::Body, codec::CompressionEncoding::Gzip, server::NamedService};
use tower::{Service, ServiceExt, service_fn, util::BoxCloneSyncService};
use tracing::Instrument;

use super::{
    Api, Forwarder,
    access::Access,
    operations::OperationsServer,
    request::{Call, Envelope},
    status::unreadable,
};
use crate::{
    client::Transport,
    cluster::{no_leader, proto::leader_service_server::LeaderServiceServer},
    engine::Engine,
    limits,
    model::Refusal,
    proto::{
        node_service_server::NodeServiceServer, queue_service_server::QueueServiceServer,
        schedule_service_server::ScheduleServiceServer, task_service_server::TaskServiceServer,
        worker_service_server::WorkerServiceServer,
    },
    trace,
};

const JOIN: &str = "/taskyard.cluster.v1.LeaderService/Join";

type Handler = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;
pub(super) type Route = (&'static str, Handler);

pub struct Services {
    pub(super) api: Api,
    pub(super) public: Vec<Route>,
    /// What only nodes can reach.
    internal: Vec<Route>,
}

pub(super) fn route<S>(service: S) -> Route
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static,
    S::Future: Send + 'static,
{
    (S::NAME, BoxCloneSyncService::new(service))
}

pub(super) fn find<'a>(routes: &'a [Route], path: &str) -> Option<&'a Handler> {
    let (name, _) = path.strip_prefix('/')?.split_once('/')?;
    routes.iter().find(|(known, _)| *known == name).map(|(_, service)| service)
}

impl Services {
    pub fn new(access: Arc<Access>, forwarder: Forwarder) -> Arc<Services> {
        let api = Api { access, forwarder, runtime: tokio::runtime::Handle::current() };
        // The generated servers have these methods in common, but no trait.
        macro_rules! routes {
            ($($server:ident),*) => {
                vec![$(route(
                    $server::new(api.clone())
                        .accept_compressed(Gzip)
                        .send_compressed(Gzip)
                        .max_decoding_message_size(limits::REQUEST_BYTES),
                )),*]
            };
        }
        let public = routes![
            TaskServiceServer,
            WorkerServiceServer,
            QueueServiceServer,
            ScheduleServiceServer,
            NodeServiceServer,
            OperationsServer
        ];
        let internal = LeaderServiceServer::new(api.clone()).max_decoding_message_size(usize::MAX);
        Arc::new(Services { api, public, internal: vec![route(internal)] })
    }

    /// For this node's own link, which puts its engine in each request.
    pub fn for_link(self: &Arc<Self>) -> Transport {
        let services = self.clone();
        Transport::new(service_fn(move |request| services.clone().answer(request)))
    }

    /// For connections from other nodes. What they forward is never forwarded again.
    pub fn for_nodes(self: &Arc<Self>) -> Transport {
        let services = self.clone();
        Transport::new(service_fn(move |mut request: Request<Body>| {
            if let Some(engine) = services.api.forwarder.cluster.engine() {
                request.extensions_mut().insert(engine);
            }
            if let Some(envelope) = Envelope::read(request.headers()) {
                request.extensions_mut().insert(envelope);
            }
            let span = tracing::info_span!(
                "forwarded",
                otel.name = request.uri().path().trim_start_matches('/')
            );
            let traceparent = request.headers().get("traceparent").and_then(|it| it.to_str().ok());
            traceparent.inspect(|traceparent| trace::continue_from(&span, traceparent));
            services.clone().answer(request).instrument(span)
        }))
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        let is_join = request.uri().path() == JOIN;
        let extensions = request.extensions_mut();
        let engine = extensions.get::<Engine>().cloned();
        let call = engine.clone().zip(extensions.remove()).and_then(|(engine, envelope)| {
            let Envelope { caller, node, call_id } = envelope;
            Some(Call { member: engine.members.get(node)?, engine, caller, call_id })
        });
        match call {
            Some(call) => drop(extensions.insert(call)),
            None if is_join && engine.is_some() => {}
            // This tells the sender that the call was not begun, and so can go to the next leader.
            None if self.api.forwarder.cluster.is_stopping() => {
                return Ok(Status::from(Refusal::ShuttingDown).into_http());
            }
            None => return Ok(Status::from(no_leader()).into_http()),
        }
        Ok(self.dispatch(request).await.unwrap_or_else(Status::into_http))
    }

    pub(super) async fn dispatch(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let path = request.uri().path();
        let service = find(&self.public, path).or_else(|| find(&self.internal, path));
        let service =
            service.ok_or_else(|| Status::new(Code::Unimplemented, "there is no such service"))?;
        let Ok(response) = service.clone().oneshot(request).await;
        // Only tonic's own errors lack details, and they mean that it could not read the request.
        match response.extensions().get::<Status>().filter(|status| status.details().is_empty()) {
            Some(status)
                if matches!(
                    status.code(),
                    Code::OutOfRange | Code::ResourceExhausted | Code::Internal
                ) =>
            {
                Err(unreadable(status).into())
            }
            _ => Ok(response),
        }
    }
}
