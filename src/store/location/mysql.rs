//! A MySQL or MariaDB URL, with the TLS parameters of their clients and of the common drivers.

use sqlx::{
    ConnectOptions,
    mysql::{MySqlConnectOptions, MySqlSslMode},
};
use url::Url;

use super::{UrlError, given_authorities, system_authorities, with_parameters};

/// How well a connection is protected, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tls {
    Disabled,
    Preferred,
    Required,
    Verified,
}

pub fn options(url: &Url) -> Result<MySqlConnectOptions, UrlError> {
    let (mut tls, mut authority, mut passed_on) = (None, None, Vec::new());
    for (name, value) in url.query_pairs() {
        match plain(&name).as_str() {
            "charset" => passed_on.push(("charset", value)),
            "collation" => passed_on.push(("collation", value)),
            "socket" => passed_on.push(("socket", value)),
            "sslcert" => passed_on.push(("ssl-cert", value)),
            "sslkey" => passed_on.push(("ssl-key", value)),
            "statementcachecapacity" => passed_on.push(("statement-cache-capacity", value)),
            "tlssniservername" => passed_on.push(("tls-sni-servername", value)),
            "sslca" => authority = Some((name, value)),
            // Where parameters disagree, the strictest counts.
            _ => tls = tls.max(tls_asked_by(&name, &value)?),
        }
    }
    let options =
        MySqlConnectOptions::from_url(&with_parameters(url, &passed_on)).map_err(UrlError::new)?;
    options.get_database().ok_or(UrlError::new("it names no database"))?;
    // The clock is read in the session's time zone.
    let options = options.timezone(Some("+00:00".into())).disable_statement_logging();

    let authorities = match (tls, authority) {
        (Some(Tls::Disabled), _) => return Ok(options.ssl_mode(MySqlSslMode::Disabled)),
        (_, Some((name, value))) => given_authorities(&name, &value)?,
        (Some(Tls::Verified), None) => system_authorities(),
        (Some(Tls::Required), None) => return Ok(options.ssl_mode(MySqlSslMode::Required)),
        (Some(Tls::Preferred) | None, None) => return Ok(options.ssl_mode(MySqlSslMode::Preferred)),
    };
    Ok(options.ssl_mode(MySqlSslMode::VerifyIdentity).ssl_ca_from_pem(authorities))
}

/// The protection that a parameter asks for, if any. Refuses one that is not about TLS.
fn tls_asked_by(name: &str, value: &str) -> Result<Option<Tls>, UrlError> {
    let value = plain(value);
    let switch = |on, off| match value.as_str() {
        "true" | "1" | "on" | "yes" | "" => Ok(Some(on)),
        "false" | "0" | "off" | "no" => Ok(off),
        _ => Err(UrlError::not_one_of(name, "true or false")),
    };
    match (plain(name).as_str(), value.as_str()) {
        ("sslmode", "disabled" | "disable" | "none") => Ok(Some(Tls::Disabled)),
        ("sslmode" | "tls", "preferred") => Ok(Some(Tls::Preferred)),
        ("sslmode", "required" | "require" | "trust")
        | ("tls", "skipverify")
        | ("sslaccept", "acceptinvalidcerts") => Ok(Some(Tls::Required)),
        ("sslmode", "verifyca" | "verifyidentity" | "verifyfull") | ("sslaccept", "strict") => {
            Ok(Some(Tls::Verified))
        }
        ("sslmode", _) => Err(UrlError::not_one_of(
            name,
            "DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY",
        )),
        ("tls" | "ssl", _) => switch(Tls::Verified, Some(Tls::Disabled)),
        ("usessl", _) => switch(Tls::Required, Some(Tls::Disabled)),
        ("requiressl", _) => switch(Tls::Required, None),
        (
            "verifyservercertificate"
            | "sslverifyservercert"
            | "sslverifycert"
            | "sslverifyidentity",
            _,
        ) => switch(Tls::Verified, None),
        _ => Err(UrlError::unsupported(name)),
    }
}

/// Drivers spell one word as `ssl-mode`, `ssl_mode` or `sslMode`.
fn plain(word: &str) -> String {
    word.replace(['-', '_'], "").to_lowercase()
}
