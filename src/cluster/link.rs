//! The way from a node to the leader of one term.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Response, Uri};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Streaming, body::Body};
use tower::{BoxError, ServiceExt, service_fn};

use super::{
    identity::{Identity, NODE_NAME},
    proto::{JoinRequest, JoinResponse, leader_service_client::LeaderServiceClient},
};
use crate::{client::Transport, engine::Engine};

/// A quiet connection is pinged after this, and given up if twice as long brings no answer.
const PING: Duration = Duration::from_secs(2);
/// So large that calls whose readers have stopped hold up no other.
const CONNECTION_WINDOW: u32 = 1 << 30;

pub struct Link {
    route: Route,
    /// Cancelled when the term ends, or this way to its leader does.
    pub ended: CancellationToken,
}

enum Route {
    Local(Engine, Transport),
    /// By [`Traffic`].
    Remote([Connection; 2]),
}

/// Each has a connection of its own, with its own buffers.
#[derive(Clone, Copy)]
pub enum Traffic {
    /// What is read as fast as it comes, or bounded by a worker's slots.
    Calls,
    /// There may be very many, with readers who have stopped.
    Watches,
}

struct Connection {
    sender: SendRequest<Body>,
    _driver: AbortOnDropHandle<()>,
}

impl Link {
    /// `services` answer for the engine that they find in each request's extensions.
    pub(super) fn local(engine: Engine, services: Transport) -> Arc<Link> {
        Arc::new(Link { ended: engine.ended.child_token(), route: Route::Local(engine, services) })
    }

    pub(super) async fn connect(address: &str, identity: &Identity) -> Result<Arc<Link>, BoxError> {
        let ended = CancellationToken::new();
        let open = |window| Connection::open(address, identity, window, ended.clone());
        let (calls, watches) = futures::try_join!(open(1 << 20), open(64 << 10))?;
        Ok(Arc::new(Link { route: Route::Remote([calls, watches]), ended }))
    }

    /// The leader, if that is this node.
    pub fn engine(&self) -> Option<&Engine> {
        match &self.route {
            Route::Local(engine, _) => Some(engine),
            Route::Remote(_) => None,
        }
    }

    pub fn call(
        &self,
        mut request: Request<Body>,
        traffic: Traffic,
    ) -> BoxFuture<'static, Result<Response<Body>, BoxError>> {
        match &self.route {
            Route::Local(engine, services) => {
                request.extensions_mut().insert(engine.clone());
                services.clone().oneshot(request).boxed()
            }
            Route::Remote(connections) => {
                let uri = Uri::builder().scheme("https").authority(NODE_NAME);
                let uri = uri.path_and_query(request.uri().path()).build();
                *request.uri_mut() = uri.expect("the path was a URI's");
                let response = connections[traffic as usize].sender.clone().send_request(request);
                response.map_ok(|response| response.map(Body::new)).err_into().boxed()
            }
        }
    }

    /// Makes this node known to the leader, for as long as the stream is kept. It ends with the term.
    pub(super) async fn join(
        self: &Arc<Self>,
        mut request: JoinRequest,
    ) -> Result<Streaming<JoinResponse>, BoxError> {
        request.node.iter_mut().for_each(|node| node.leader = self.engine().is_some());
        let link = self.clone();
        let transport = Transport::new(service_fn(move |it| link.call(it, Traffic::Calls)));
        let joined = LeaderServiceClient::new(transport).join(request).await;
        Ok(joined.map_err(|status| status.message().to_owned())?.into_inner())
    }
}

impl Connection {
    async fn open(
        address: &str,
        identity: &Identity,
        window: u32,
        ended: CancellationToken,
    ) -> Result<Connection, BoxError> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let stream =
            TlsConnector::from(identity.client.clone()).connect(NODE_NAME.try_into()?, socket);
        let (sender, driver) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(2 * PING)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(window)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(64 << 10)
            .handshake(TokioIo::new(stream.await?))
            .await?;
        let driver = tokio::spawn(driver.map(move |_| ended.cancel()));
        Ok(Connection { sender, _driver: AbortOnDropHandle::new(driver) })
    }
}
