//! A loopback TCP proxy that misbehaves on request.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::within;

/// What every commit's request to the database holds.
pub const COMMIT_MARK: &str = "taskyard-commit";

#[derive(Default)]
struct Faults {
    /// Connections made in an earlier era are closed.
    era: u64,
    refusing: bool,
    swallowing: bool,
    delay: Duration,
    trap: Option<Trap>,
    counters: Vec<(&'static str, Arc<AtomicU64>)>,
}

/// Closes the connection of the next request that holds `text`, or holds that request back.
struct Trap {
    text: &'static str,
    delivers: bool,
    hold: Option<Duration>,
}

/// Forwards connections from `address` to one target, until dropped.
pub struct Proxy {
    pub address: SocketAddr,
    faults: Arc<watch::Sender<Faults>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn start(target: SocketAddr) -> Self {
        assert!(target.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let faults = Arc::new(watch::Sender::new(Faults::default()));
        let shared = faults.clone();
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((caller, _)) = listener.accept().await {
                if !shared.borrow().refusing {
                    connections.spawn(relay(caller, target, shared.clone()));
                }
            }
        });
        Proxy { address, faults, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// Closes every connection, and each new one until [`Proxy::restore`].
    pub fn cut(&self) {
        self.faults.send_modify(|faults| (faults.era, faults.refusing) = (faults.era + 1, true));
    }

    /// Accepts connections and drops their bytes. One that lost bytes stays open and dead for good,
    /// as behind a firewall that has forgotten it.
    pub fn black_hole(&self) {
        self.faults.send_modify(|faults| (faults.refusing, faults.swallowing) = (false, true));
    }

    /// Holds each piece of data this long, in each direction.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Delivers the next request that holds `text`, and closes its connection before the reply.
    /// The trap is set at once, and the future ends when it has sprung.
    pub fn cut_after(&self, text: &'static str) -> impl Future<Output = ()> + use<> {
        self.set_trap(Trap { text, delivers: true, hold: None })
    }

    /// As [`Proxy::cut_after`], but the request is lost.
    pub fn cut_before(&self, text: &'static str) -> impl Future<Output = ()> + use<> {
        self.set_trap(Trap { text, delivers: false, hold: None })
    }

    /// Delivers the next request that holds `text` after `time`, even if its sender has gone by then.
    /// The future ends when the request has been caught.
    pub fn hold(&self, text: &'static str, time: Duration) -> impl Future<Output = ()> + use<> {
        self.set_trap(Trap { text, delivers: true, hold: Some(time) })
    }

    fn set_trap(&self, trap: Trap) -> impl Future<Output = ()> + use<> {
        let text = trap.text;
        self.faults.send_modify(|faults| faults.trap = Some(trap));
        let mut faults = self.faults.subscribe();
        within(text, async move {
            faults.wait_for(|faults| faults.trap.is_none()).await.unwrap();
        })
    }

    /// Counts the requests that hold `text`, from now until [`Proxy::restore`].
    pub fn count(&self, text: &'static str) -> impl Fn() -> u64 + use<> {
        let counter = Arc::new(AtomicU64::new(0));
        self.faults.send_modify(|faults| faults.counters.push((text, counter.clone())));
        move || counter.load(Ordering::Relaxed)
    }

    /// Forwards faithfully again.
    pub fn restore(&self) {
        self.faults.send_modify(|faults| *faults = Faults { era: faults.era, ..Faults::default() });
    }
}

async fn relay(
    mut caller: TcpStream,
    target: SocketAddr,
    faults: Arc<watch::Sender<Faults>>,
) -> io::Result<()> {
    let mut changes = faults.subscribe();
    let era = changes.borrow().era;
    let mut server = TcpStream::connect(target).await?;
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_caller, to_caller), (from_server, to_server)) = (caller.split(), server.split());
    tokio::select! {
        ended = pump(from_caller, to_server, &faults, true) => ended,
        ended = pump(from_server, to_caller, &faults, false) => ended,
        _ = changes.wait_for(|faults| faults.era != era) => Ok(()),
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    faults: &watch::Sender<Faults>,
    carries_requests: bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let data = &buffer[..length];
        if faults.borrow().swallowing {
            return tokio::io::copy(&mut from, &mut tokio::io::sink()).await.map(drop);
        }
        let delay = faults.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let holds = |text: &str| carries_requests && String::from_utf8_lossy(data).contains(text);
        for (text, counter) in &faults.borrow().counters {
            counter.fetch_add(holds(text).into(), Ordering::Relaxed);
        }
        let springs = |trap: &mut Trap| holds(trap.text);
        let mut sprung = None;
        faults.send_if_modified(|faults| {
            sprung = faults.trap.take_if(springs);
            sprung.is_some()
        });
        if let Some(time) = sprung.take_if(|trap| trap.hold.is_some()).and_then(|trap| trap.hold) {
            tokio::time::sleep(time).await;
        }
        if sprung.as_ref().is_none_or(|trap| trap.delivers) {
            to.write_all(data).await?;
        }
        if sprung.is_some() || data.is_empty() {
            return Ok(());
        }
    }
}
