//! Takes each call to its service: in a span, and only if its caller may make it.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response, header::AUTHORIZATION};
use tonic::{Code, Status, body::Body, codec::CompressionEncoding::Gzip, server::NamedService};
use tonic_health::server::HealthReporter;
use tonic_types::StatusExt;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};
use tracing::Instrument;

use super::{
    Api,
    access::{Access, Caller},
    operations::OperationsServer,
    room::Room,
    status::unreadable,
    unattended,
};
use crate::{
    client::Transport,
    engine::Engine,
    limits,
    proto::{
        self, queue_service_server::QueueServiceServer,
        schedule_service_server::ScheduleServiceServer, task_service_server::TaskServiceServer,
        worker_service_server::WorkerServiceServer,
    },
    trace,
};

/// In a request that needs no token. None holds more than a name.
const OPEN_REQUEST_BYTES: usize = 4 << 10;

type Route = (&'static str, BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>);

/// All the gRPC services.
pub struct Routes {
    api: Api,
    guarded: Vec<Route>,
    /// Health and reflection, which need no token.
    open: Vec<Route>,
    health: HealthReporter,
    room: Room,
}

fn route<S>(service: S) -> Route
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

impl Routes {
    pub fn new(engine: Engine, access: Arc<Access>) -> Arc<Routes> {
        let api = Api { engine, access, runtime: tokio::runtime::Handle::current() };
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
        let guarded = routes![
            TaskServiceServer,
            WorkerServiceServer,
            QueueServiceServer,
            ScheduleServiceServer,
            OperationsServer
        ];

        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                // Last, so that google.rpc.Status is found in the file that Operations imports.
                .register_encoded_file_descriptor_set(proto::DESCRIPTOR_SET)
        };
        let valid = "the descriptors are valid";
        let (v1, v1alpha) = (reflection().build_v1(), reflection().build_v1alpha());
        let open = vec![
            route(health_service.max_decoding_message_size(OPEN_REQUEST_BYTES)),
            route(v1.expect(valid).max_decoding_message_size(OPEN_REQUEST_BYTES)),
            route(v1alpha.expect(valid).max_decoding_message_size(OPEN_REQUEST_BYTES)),
        ];
        Arc::new(Routes { api, guarded, open, health, room: Room::default() })
    }

    /// Says through the health service whether this server should be sent calls.
    pub async fn set_serving(&self, is_serving: bool) {
        use tonic_health::ServingStatus::{NotServing, Serving};
        for name in self.guarded.iter().map(|(name, _)| *name).chain([""]) {
            self.health
                .set_service_status(name, if is_serving { Serving } else { NotServing })
                .await;
        }
    }

    /// For callers who must show who they are or, given `caller`, for that one.
    pub fn transport(self: &Arc<Self>, caller: Option<Arc<Caller>>) -> Transport {
        let routes = self.clone();
        Transport::new(tower::service_fn(move |request: Request<Body>| {
            let span = tracing::info_span!(
                "rpc",
                otel.name = &request.uri().path()[1..],
                otel.kind = "server"
            );
            let traceparent =
                request.headers().get("traceparent").and_then(|value| value.to_str().ok());
            traceparent.inspect(|traceparent| trace::continue_from(&span, traceparent));
            let (routes, caller) = (routes.clone(), caller.clone());
            async move {
                let response =
                    routes.answer(request, caller).await.unwrap_or_else(Status::into_http);
                let refusal = response.extensions().get().and_then(Status::get_details_error_info);
                refusal.into_iter().for_each(|it| routes.api.engine.meters.refused(it.reason));
                Ok::<_, Infallible>(response)
            }
            .instrument(span)
        }))
    }

    async fn answer(
        &self,
        mut request: Request<Body>,
        caller: Option<Arc<Caller>>,
    ) -> Result<Response<Body>, Status> {
        let path = request.uri().path();
        let find = |routes: &[Route]| {
            let (name, _) = path.strip_prefix('/')?.split_once('/')?;
            routes.iter().find(|(known, _)| *known == name).map(|(_, service)| service.clone())
        };
        let Some(service) = find(&self.guarded) else {
            let service = find(&self.open)
                .ok_or_else(|| Status::new(Code::Unimplemented, "there is no such service"))?;
            let Ok(response) = service.oneshot(request).await;
            return Ok(response);
        };
        let (Api { engine, access, runtime }, is_host) = (&self.api, caller.is_some());
        let caller = caller.map_or_else(
            || access.identify(request.headers().get(AUTHORIZATION), engine.now()),
            Ok,
        )?;
        caller.may_call(path)?;
        request.extensions_mut().insert(caller);
        // Most clients offer gzip unasked, and it would only slow small replies.
        if request.headers().get("grpc-encoding").is_none_or(|encoding| encoding != "gzip") {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        let Ok(response) = if is_host {
            unattended(runtime, service.oneshot(request).in_current_span()).await?
        } else {
            let uri = request.uri().clone();
            service.oneshot(request.map(|body| self.room.admit(&uri, body))).await
        };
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
