//! Where other nodes reach this one.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::UdpSocket;

use crate::store::Location;

/// The address that it listens on or, for a wildcard, the one by which it reaches the database.
pub async fn advertised(mut listening: SocketAddr, database: &Location) -> String {
    let database = match database {
        Location::Postgres(options) => (options.get_host(), options.get_port()),
        Location::MySql(options) => (options.get_host(), options.get_port()),
        Location::Sqlite(_) => return listening.to_string(),
    };
    if listening.ip().is_unspecified() {
        // Connecting a UDP socket sends nothing, and only chooses a route.
        let routed = async {
            let socket = UdpSocket::bind((listening.ip(), 0)).await?;
            socket.connect(database).await?;
            socket.local_addr()
        };
        // A database behind a Unix socket has no route, and its nodes share this machine.
        listening
            .set_ip(routed.await.map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip().to_canonical()));
    }
    listening.to_string()
}
