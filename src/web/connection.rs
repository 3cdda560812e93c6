//! One connection's life: its first bytes, TLS, HTTP/1.1 or HTTP/2, and an orderly end.

use std::{pin::pin, sync::Arc, time::Duration};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use parking_lot::{Mutex, RwLock};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::{
    nodes::NodeDoor,
    peer::{GREETING, Peer, Unsent},
    router::Port,
    tls::Certificates,
};

/// How long HTTP/1.1 waits for a request's headers. Longer than a load balancer's usual minute, so
/// that the balancer closes an idle connection first and never sends into one that is closing.
const NEXT_REQUEST: Duration = Duration::from_secs(75);
/// A quiet HTTP/2 connection is pinged after this, and closed if as long again brings no answer.
const PING: Duration = Duration::from_secs(20);
/// Calls at once on one HTTP/2 connection.
const STREAMS: u32 = 16_384;
/// What each call can make the server buffer before it is served or refused.
const STREAM_WINDOW: u32 = 384 << 10;
/// Far above a stream's, so that producers held up by a full queue do not stall other calls.
const CONNECTION_WINDOW: u32 = 32 << 20;
/// What is buffered for one peer that does not read, and the most that HTTP/1.1 headers may take.
const BUFFER_BYTES: usize = 64 << 10;

/// The first byte of a TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 22;

/// What all connections share.
pub(super) struct Connections {
    http: Builder<TokioExecutor>,
    port: Port,
    tls: Option<Arc<RwLock<Certificates>>>,
    nodes: Option<NodeDoor>,
    unsent: Arc<Mutex<Unsent>>,
    shutdown: CancellationToken,
}

impl Connections {
    pub(super) fn new(
        port: Port,
        tls: Option<Arc<RwLock<Certificates>>>,
        nodes: Option<NodeDoor>,
        shutdown: CancellationToken,
    ) -> Self {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(NEXT_REQUEST)
            .max_buf_size(BUFFER_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .max_concurrent_streams(STREAMS)
            // A client that drops all its calls at once is not an attack.
            .max_pending_accept_reset_streams(STREAMS as usize)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(BUFFER_BYTES)
            .auto_date_header(false);
        Connections { http, port, tls, nodes, unsent: Arc::default(), shutdown }
    }

    /// Serves one connection to its end, or until it is `cut`.
    pub(super) async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        slot: OwnedSemaphorePermit,
        cut: CancellationToken,
    ) {
        let peer = Arc::new(Peer { cut: cut.clone(), unsent: self.unsent.clone(), _slot: slot });
        if let Some(Err(error)) = cut.run_until_cancelled(self.greet(stream, peer)).await {
            tracing::debug!(error, "a connection ended");
        }
    }

    async fn greet(&self, stream: TcpStream, peer: Arc<Peer>) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        let mut first = [0];
        self.promptly(stream.peek(&mut first)).await??;
        // The boxes keep a connection that has not spoken yet small.
        match self.tls.is_some() || first == [TLS_HANDSHAKE] {
            true => Box::pin(self.shake_hands(stream, peer)).await,
            false => Box::pin(self.speak(stream, peer)).await,
        }
    }

    /// The name in a TLS hello says whether it is from another node or from a caller.
    async fn shake_hands(&self, stream: TcpStream, peer: Arc<Peer>) -> Result<(), BoxError> {
        let start = self.promptly(LazyConfigAcceptor::new(Default::default(), stream)).await??;
        let is_asked_for = |door: &&NodeDoor| start.client_hello().server_name() == Some(door.name);
        if let Some(door) = self.nodes.as_ref().filter(is_asked_for) {
            let stream = self.promptly(start.into_stream(door.tls.clone())).await??;
            return Box::pin(door.serve(stream, &self.shutdown)).await;
        }
        let tls = self.tls.as_ref().ok_or("the caller speaks TLS, and `[tls]` is not set")?;
        let tls = tls.read().current();
        Box::pin(self.speak(self.promptly(start.into_stream(tls)).await??, peer)).await
    }

    async fn promptly<F: Future>(&self, greeting: F) -> Result<F::Output, BoxError> {
        let greeted = self.shutdown.run_until_cancelled(timeout(GREETING, greeting)).await;
        Ok(greeted.ok_or("the server is shutting down")??)
    }

    async fn speak<S>(&self, stream: S, peer: Arc<Peer>) -> Result<(), BoxError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = service_fn(|request| self.port.answer(request, &peer));
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // A token of its own: every poll locks it, and a shared one would be contended.
        if let Some(end) = self.shutdown.child_token().run_until_cancelled(&mut connection).await {
            return end;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}
