//! Keeps other people's web pages from using a visitor's browser to reach the server.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::{
    HeaderValue, Request,
    header::{HOST, ORIGIN},
    uri::Authority,
};
use parking_lot::RwLock;
use tonic::{Code, Status};

use super::error::refusal;
use crate::config::Config;

/// The `Host` and `Origin` checks, which every request passes but one to a release path. Clones
/// share their settings.
#[derive(Clone, Debug)]
pub(super) struct Guard {
    loopback_only: Arc<AtomicBool>,
    allowed_origins: Arc<RwLock<Vec<String>>>,
}

impl Guard {
    pub(super) fn new(config: &Config) -> Self {
        Guard {
            loopback_only: Arc::new((config.tokens.is_empty() && !config.insecure).into()),
            allowed_origins: Arc::new(config.allowed_origins.clone().into()),
        }
    }

    /// A reload can give a server its first tokens, but cannot take its last away.
    pub(super) fn reload(&self, config: &Config) {
        self.loopback_only.fetch_and(config.tokens.is_empty(), Relaxed);
        self.allowed_origins.write().clone_from(&config.allowed_origins);
    }

    /// Whether the server is open, and so only for this machine.
    pub(super) fn loopback_only(&self) -> bool {
        self.loopback_only.load(Relaxed)
    }

    /// Whether the configuration lets pages of this origin call.
    pub(super) fn lists(&self, origin: &HeaderValue) -> bool {
        self.allowed_origins
            .read()
            .iter()
            .any(|it| it.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    }

    pub(super) fn check<B>(&self, request: &Request<B>) -> Result<(), Status> {
        let host = match request.uri().authority() {
            Some(authority) => Some(authority.as_str().as_bytes()),
            None => request.headers().get(HOST).map(HeaderValue::as_bytes),
        };
        // A foreign name that resolves to loopback would make its pages same-origin with ours.
        if self.loopback_only() && host.is_some_and(|host| !is_loopback(host)) {
            return Err(not_allowed(
                "with no tokens, this server answers only to a loopback Host such as localhost; \
                 configure tokens, or start it with --insecure",
            ));
        }
        match request.headers().get(ORIGIN) {
            Some(origin) if !self.lists(origin) && !host.is_some_and(|it| serves(it, origin)) => {
                Err(not_allowed(
                    "pages of this Origin may not call; add it to allowed_origins to let them",
                ))
            }
            _ => Ok(()),
        }
    }
}

fn not_allowed(message: &str) -> Status {
    refusal(Code::PermissionDenied, "NOT_ALLOWED", message)
}

fn is_loopback(host: &[u8]) -> bool {
    // What nearly every call says, without the cost of parsing it.
    if host.starts_with(b"127.0.0.1:") && host[10..].iter().all(u8::is_ascii_digit) {
        return true;
    }
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}

/// Whether `origin` is this server's own. The scheme is not compared: a proxy may have ended TLS.
fn serves(host: &[u8], origin: &HeaderValue) -> bool {
    let parts = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    parts.is_some_and(|(_, authority)| authority.as_bytes().eq_ignore_ascii_case(host))
}
