//! Addresses and URLs, which come from the file and from flags alike.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{Host, Url};

/// What ends the part of a URL that holds the user, the password, the host and the port.
const AFTER_AUTHORITY: [char; 3] = ['/', '?', '#'];

/// Checks an address that other nodes are to connect to.
pub(crate) fn advertised(address: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = r#"expected HOST:PORT, such as "10.0.0.5:50051" or "[fd00::5]:50051""#;
    let (host, port) = address.rsplit_once(':').ok_or(EXPECTED)?;
    let port: u16 = port.parse().map_err(|_| EXPECTED)?;
    let host = Host::parse(host).map_err(|_| EXPECTED)?;
    let is_wildcard = match host {
        Host::Domain(_) => false,
        Host::Ipv4(ip) => ip.is_unspecified(),
        Host::Ipv6(ip) => ip.is_unspecified(),
    };
    if is_wildcard || port == 0 {
        return Err("must be where other nodes can connect, so not a wildcard or port 0");
    }
    Ok(format!("{host}:{port}"))
}

/// Refuses a database's or Redis's URL whose password holds a bare `/`, `?` or `#`. A driver would
/// take the start of that password for a port or a host, and quote it in its error.
pub(crate) fn check_password(url: &str) -> Result<(), &'static str> {
    let rest = url.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, tail) = rest.split_once(AFTER_AUTHORITY).unwrap_or((rest, ""));
    let is_misread = |url: Url| {
        url.path().contains('@')
            || url.fragment().is_some()
            || url.query_pairs().any(|(name, _)| name.contains('@'))
    };
    let is_cut = authority.contains(':') && tail.contains('@');
    if is_cut && Url::parse(url).map_or(true, is_misread) {
        return Err("has a / ? or # in its password; write them as %2F, %3F and %23");
    }
    Ok(())
}

/// A variable's value as it goes between `before` and `after` in a URL. A user, a password or a
/// parameter's value is percent-encoded. Anywhere else it is a piece of the URL itself.
pub(super) fn quote(before: &str, value: &str, after: &str) -> String {
    // The colon stays, so that one variable can hold `user:password`.
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
    let Some((_, before)) = before.split_once("://") else { return value.into() };
    let is_login = !before.contains(AFTER_AUTHORITY)
        && after.split(AFTER_AUTHORITY).next().is_some_and(|rest| rest.contains('@'));
    let is_parameter = before
        .split_once('?')
        .is_some_and(|(_, query)| query.rsplit('&').next().is_some_and(|pair| pair.contains('=')));
    if is_login || is_parameter {
        utf8_percent_encode(value, RESERVED).to_string()
    } else {
        value.into()
    }
}
