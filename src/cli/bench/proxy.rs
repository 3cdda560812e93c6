//! A loopback proxy that puts the database a round trip away.
//!
//! It uses threads, since tokio's timer rounds up to a millisecond. Replies take the whole delay,
//! which a client cannot tell from half in each direction, and which costs one sleep rather than two.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use url::Url;

/// Linux lets a sleep run over by this much.
const TIMER_SLACK: Duration = Duration::from_micros(50);
/// Pieces of a reply that may be on their way at once, of up to 64 KiB each.
const IN_FLIGHT: usize = 4_096;

/// Starts a proxy that lasts as long as the process, and returns the database's URL through it.
pub fn start(database: &str, round_trip: Duration) -> Result<String> {
    let mut url = Url::parse(database).context("--database is not a URL")?;
    // With one of these the driver would go round the proxy.
    let is_redirected =
        url.query_pairs().any(|(name, _)| ["host", "hostaddr", "port", "socket"].contains(&&*name));
    ensure!(!is_redirected, "--round-trip needs the database's address in the URL as HOST:PORT");
    let usual_port = if url.scheme().starts_with("postgres") { 5432 } else { 3306 };
    let target =
        url.socket_addrs(|| Some(usual_port)).context("cannot find the database's host")?;

    let listener = TcpListener::bind("127.0.0.1:0")?;
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL takes no port")?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let target = target.clone();
            thread::spawn(move || relay(&client, &target, round_trip.saturating_sub(TIMER_SLACK)));
        }
    });
    Ok(url.into())
}

fn relay(mut client: &TcpStream, target: &[SocketAddr], delay: Duration) -> io::Result<()> {
    let mut server = &TcpStream::connect(target)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // Replies are read while earlier ones wait, so that the delay does not limit throughput.
    let (sender, replies) = mpsc::sync_channel(IN_FLIGHT);
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = each_piece(client, |piece| server.write_all(piece));
            server.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            each_piece(server, |piece| {
                sender.send((Instant::now() + delay, piece.to_vec())).map_err(io::Error::other)
            })
        });
        let _ = replies.into_iter().try_for_each(|(due, piece)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&piece)
        });
        client.shutdown(Shutdown::Both)
    })
}

fn each_piece(
    mut from: &TcpStream,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => take(&buffer[..length])?,
        }
    }
}
