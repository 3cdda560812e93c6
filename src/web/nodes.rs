//! Connections from other nodes. Each carries many callers' calls, so no limit on one caller applies.

use std::{pin::pin, sync::Arc, time::Duration};

use http::Request;
use hyper::{body::Incoming, server::conn::http2::Builder, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::client::Transport;

const PING: Duration = Duration::from_secs(5);

pub struct NodeDoor {
    /// What a node asks for in its TLS hello.
    pub name: &'static str,
    /// Lets in only those who hold the nodes' key.
    pub tls: Arc<ServerConfig>,
    pub services: Transport,
}

impl NodeDoor {
    pub(super) async fn serve(
        &self,
        stream: TlsStream<TcpStream>,
        shutdown: &CancellationToken,
    ) -> Result<(), BoxError> {
        let service =
            service_fn(|it: Request<Incoming>| self.services.clone().oneshot(it.map(Body::new)));
        let mut http = Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(2 * PING)
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            // A grant names all of its token's queues.
            .max_header_list_size(1 << 20)
            .initial_stream_window_size(384 << 10)
            .initial_connection_window_size(1 << 30)
            .max_send_buf_size(64 << 10)
            .auto_date_header(false);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        if let Some(end) = shutdown.child_token().run_until_cancelled(&mut connection).await {
            return Ok(end?);
        }
        connection.as_mut().graceful_shutdown();
        Ok(connection.await?)
    }
}
