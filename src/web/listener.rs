//! Opens the port, accepts connections up to a limit, and drains them at shutdown.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, lookup_host},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    connection::Connections,
    guard::Guard,
    nodes::NodeDoor,
    router::Port,
    tls::{Certificates, TlsError},
};
use crate::{client::Transport, config::Config};

/// Connections open at once, WebSockets included, where the limit on open files allows as many.
const CONNECTIONS: u32 = 16_384;
/// Connections that the kernel holds until they are accepted.
const BACKLOG: u32 = 4_096;
/// How long a shutdown lets calls under way finish.
const DRAIN: Duration = Duration::from_secs(3);
/// The pause after a failed accept, which would otherwise fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Why the port could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The address is malformed, unknown or taken.
    #[error("cannot listen on {address}: {cause}")]
    Address {
        /// The address as configured.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Anyone on the network could have run tasks.
    #[error(
        "refusing to listen on {0} with no tokens, since anyone who can reach it could run tasks; \
         add a [tokens.NAME] section to the configuration, or pass --insecure"
    )]
    Unprotected(SocketAddr),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// An open port that does not serve yet.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    settings: PortSettings,
}

/// What can change while the port is open. Clones share it.
#[derive(Clone)]
pub struct PortSettings {
    tls: Option<Arc<RwLock<Certificates>>>,
    guard: Guard,
}

impl PortSettings {
    /// Open connections keep the certificates with which they began. TLS stays on or off.
    pub fn reload(&self, config: &Config, certificates: Option<Certificates>) {
        self.guard.reload(config);
        if let (Some(tls), Some(certificates)) = (&self.tls, certificates) {
            *tls.write() = certificates;
        }
    }
}

impl Listener {
    /// Opens the configured address. With no tokens that must be a loopback one, unless `insecure`.
    pub async fn bind(config: &Config) -> Result<Listener, ListenError> {
        let unusable = |cause| ListenError::Address { address: config.listen.clone(), cause };
        let guard = Guard::new(config);
        let tls = Certificates::load(config).await?.map(|it| Arc::new(RwLock::new(it)));

        let wanted = resolve(&config.listen).await.map_err(unusable)?;
        if guard.loopback_only() && !wanted.ip().to_canonical().is_loopback() {
            return Err(ListenError::Unprotected(wanted));
        }
        let socket = listen(wanted).map_err(unusable)?;
        let address = socket.local_addr().map_err(unusable)?;
        Ok(Listener { socket, address, settings: PortSettings { tls, guard } })
    }

    pub fn settings(&self) -> PortSettings {
        self.settings.clone()
    }

    /// The address in use, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown`, then gives calls under way three seconds to finish.
    ///
    /// `grpc` is every gRPC service, behind the access layer. `ops` holds further HTTP routes.
    pub async fn serve(
        self,
        grpc: Transport,
        ops: axum::Router,
        nodes: Option<NodeDoor>,
        shutdown: CancellationToken,
    ) {
        let Listener { socket, settings: PortSettings { tls, guard }, .. } = self;
        let port = Port::new(grpc, ops, guard, shutdown.clone());
        let connections = Arc::new(Connections::new(port, tls, nodes, shutdown.clone()));
        let limit = connection_limit();
        let slots = Arc::new(Semaphore::new(limit as usize));
        let cut_off = CancellationToken::new();
        let _cut_off_on_return = cut_off.drop_guard_ref();

        while let Some((stream, slot)) = shutdown.run_until_cancelled(accept(&socket, &slots)).await
        {
            tokio::spawn(connections.clone().serve(stream, slot, cut_off.child_token()));
        }

        drop(socket);
        if timeout(DRAIN, slots.acquire_many(limit)).await.is_err() {
            tracing::info!("closing connections that were still busy");
        }
    }
}

/// Prefers IPv4, which more clients try when a name has addresses of both families.
async fn resolve(address: &str) -> io::Result<SocketAddr> {
    let found = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::Error::other("the name has no address"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Leaves a quarter of the process's descriptors for the database, files and commands.
fn connection_limit() -> u32 {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    u32::try_from(descriptors / 4 * 3).unwrap_or(u32::MAX).min(CONNECTIONS)
}

/// Waits for a connection that there is room for. Of a run of refusals, only the first is logged.
async fn accept(socket: &TcpListener, slots: &Arc<Semaphore>) -> (TcpStream, OwnedSemaphorePermit) {
    let mut warned = false;
    loop {
        let trouble = match socket.accept().await {
            Ok((stream, _)) => match slots.clone().try_acquire_owned() {
                Ok(slot) => return (stream, slot),
                Err(_) => format!("the limit of {} is reached", connection_limit()),
            },
            Err(error) => {
                sleep(ACCEPT_PAUSE).await;
                error.to_string()
            }
        };
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("not accepting connections for now: {trouble}");
        }
    }
}
