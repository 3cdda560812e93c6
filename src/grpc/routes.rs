//! Receives each call: in a span, and only if its caller may make it.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response, header::AUTHORIZATION};
use tonic::{Code, Status, body::Body};
use tonic_health::server::HealthReporter;
use tower::ServiceExt;
use tracing::Instrument;

use super::{
    access::Caller,
    incoming,
    method::Method,
    services::{Route, Services, find, route},
    status::reason,
    unattended,
};
use crate::{client::Transport, proto, trace};

/// The most bytes in a request that needs no token. None holds more than a name.
const OPEN_REQUEST_BYTES: usize = 4 << 10;

/// All that a caller can reach.
pub struct Routes {
    services: Arc<Services>,
    /// Health and reflection, which need no token.
    open: Vec<Route>,
    health: HealthReporter,
}

impl Routes {
    pub fn new(services: Arc<Services>) -> Arc<Routes> {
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
        Arc::new(Routes { services, open, health })
    }

    /// Says through the health service whether this server should be sent calls.
    pub async fn set_serving(&self, is_serving: bool) {
        use tonic_health::ServingStatus::{NotServing, Serving};
        for name in self.services.public.iter().map(|(name, _)| *name).chain([""]) {
            self.health
                .set_service_status(name, if is_serving { Serving } else { NotServing })
                .await;
        }
    }

    /// Serves calls as `caller` or, with none, as whoever their token names.
    pub fn transport(self: &Arc<Self>, caller: Option<Arc<Caller>>) -> Transport {
        let routes = self.clone();
        Transport::new(tower::service_fn(move |request: Request<Body>| {
            let span = tracing::info_span!(
                "rpc",
                otel.name = request.uri().path().trim_start_matches('/'),
                otel.kind = "server"
            );
            let traceparent =
                request.headers().get("traceparent").and_then(|value| value.to_str().ok());
            traceparent.inspect(|traceparent| trace::continue_from(&span, traceparent));
            let (routes, caller) = (routes.clone(), caller.clone());
            async move {
                let response =
                    routes.answer(request, caller).await.unwrap_or_else(Status::into_http);
                if let Some(reason) = response.extensions().get().and_then(reason) {
                    routes.services.api.forwarder.cluster.node.counters.refused(reason);
                }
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
        let (uri, api, is_host) = (request.uri().clone(), &self.services.api, caller.is_some());
        if find(&self.services.public, uri.path()).is_none() {
            let service = find(&self.open, uri.path())
                .ok_or_else(|| Status::new(Code::Unimplemented, "there is no such service"))?;
            let Ok(response) = service.clone().oneshot(request).await;
            return Ok(response);
        }
        let now = || api.forwarder.cluster.node.clock.now().wall;
        let caller = caller
            .map_or_else(|| api.access.identify(request.headers().get(AUTHORIZATION), now()), Ok)?;
        caller.may_call(uri.path())?;
        // Most clients offer gzip unasked, and it would only slow small replies.
        if request.headers().get("grpc-encoding").is_none_or(|encoding| encoding != "gzip") {
            request.headers_mut().remove("grpc-accept-encoding");
        }
        if !is_host {
            request = request.map(|body| incoming::admit(&uri, body));
        }
        let (revocation, method) = (caller.revocation.clone(), Method::of(uri.path()));
        let is_stream = method.is_watch() || matches!(method, Method::TwoWay | Method::Transfer);
        if let Some(revocation) = revocation.as_ref().filter(|_| is_stream) {
            request = request.map(|body| revocation.limit_requests(body));
        }
        let services = self.services.clone();
        let answer = async move {
            if method == Method::Transfer {
                request.extensions_mut().insert(caller);
                return services.dispatch(request).await;
            }
            services.api.forwarder.forward(request, caller).await
        };
        // Only the host has no token to lose.
        let Some(revocation) = revocation else {
            return unattended(&api.runtime, answer.in_current_span()).await?;
        };
        let response = revocation.limit(answer).await??;
        Ok(if is_stream { response.map(|body| revocation.limit_replies(body)) } else { response })
    }
}
