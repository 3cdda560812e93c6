//! How calls reach a service: over the network, or directly when it runs in this process.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tonic::body::Body;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use crate::trace;

/// Carries gRPC calls to a service, with the caller's token and trace context.
#[derive(Clone, Debug)]
pub struct Transport {
    service: BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>,
    authorization: Option<HeaderValue>,
    traceparent: Option<HeaderValue>,
}

impl Transport {
    /// Calls `service`: a tonic channel, or a server's own routes.
    pub fn new<S>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send + 'static,
    {
        Transport {
            service: BoxCloneSyncService::new(service.map_err(Into::into)),
            authorization: None,
            traceparent: None,
        }
    }

    /// Sends this `authorization` header with every call.
    pub fn with_authorization(mut self, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.authorization = Some(value);
        self
    }

    /// Sends this W3C trace context with each call that is not made within a traced span.
    pub fn with_traceparent(self, value: HeaderValue) -> Self {
        Transport { traceparent: Some(value), ..self }
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(value) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, value.clone());
        }
        let current = trace::current().and_then(|context| context.try_into().ok());
        if let Some(context) = current.or_else(|| self.traceparent.clone()) {
            request.headers_mut().entry("traceparent").or_insert(context);
        }
        self.service.call(request)
    }
}
