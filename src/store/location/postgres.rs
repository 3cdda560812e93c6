//! A PostgreSQL URL, with the parameters, variables and default files of libpq.

use std::{collections::BTreeMap, path::Path};

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use url::Url;

use super::{Environment, UrlError, given_authorities, system_authorities, with_parameters};

/// Parameters that sqlx reads as libpq does.
const PASSED_ON: &[&str] = &[
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "statement-cache-capacity",
    "user",
];

/// Parameters that cannot be set, with the values that ask for what happens anyway.
const FIXED: &[(&str, &[&str])] = &[
    ("channel_binding", &["disable", "prefer"]),
    ("client_encoding", &["utf8", "utf-8"]),
    ("gssencmode", &["disable", "prefer"]),
    ("ssl_max_protocol_version", &["tlsv1.3"]),
    ("ssl_min_protocol_version", &["tlsv1", "tlsv1.1", "tlsv1.2"]),
    ("sslcertmode", &["allow"]),
    ("sslcompression", &["0"]),
    ("sslnegotiation", &["postgres"]),
    ("sslsni", &["1"]),
    ("target_session_attrs", &["any", "primary", "read-write"]),
];

/// The variables that bear on security, and the parameter that each is the default of.
const VARIABLES: &[(&str, &str)] = &[
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGSERVICE", "service"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLROOTCERT", "sslrootcert"),
];

/// Files in `~/.postgresql`, and the parameter that each is the default of.
const FILES: &[(&str, &str)] =
    &[("postgresql.crt", "sslcert"), ("postgresql.key", "sslkey"), ("root.crt", "sslrootcert")];

struct Setting {
    /// What the user wrote to set it: a parameter, a variable or a file.
    source: String,
    value: String,
}

pub fn options(url: &Url, environment: Environment) -> Result<PgConnectOptions, UrlError> {
    let mut settings = settings(url, environment);
    let (mode, root) = (settings.remove("sslmode"), settings.remove("sslrootcert"));
    let mut passed_on = Vec::new();
    for (name, Setting { source, value }) in settings {
        let is_fixed_at = |(fixed, values): &(&str, &[&str])| {
            *fixed == name && values.contains(&value.to_lowercase().as_str())
        };
        if PASSED_ON.contains(&name.as_str()) || name.starts_with("options[") {
            passed_on.push((name, value));
        } else if !FIXED.iter().any(is_fixed_at) {
            return Err(UrlError::unsupported(&source));
        }
    }
    let options =
        PgConnectOptions::from_url(&with_parameters(url, &passed_on)).map_err(UrlError::new)?;
    let name = options.get_application_name().unwrap_or("taskyard").to_owned();
    // PgBouncer refuses a connection that sets `extra_float_digits`.
    let options = options.application_name(&name).extra_float_digits(None);
    Ok(secured(options, mode, root)?.disable_statement_logging())
}

/// Each parameter's value: from the URL, or else a variable, or else a default file.
fn settings(url: &Url, environment: Environment) -> BTreeMap<String, Setting> {
    let folder = environment("HOME").map(|home| Path::new(&home).join(".postgresql"));
    let files = FILES.iter().filter_map(|(file, name)| {
        let path = folder.as_ref()?.join(file);
        let value = path.exists().then(|| path.display().to_string())?;
        Some((name.to_string(), Setting { source: format!("~/.postgresql/{file}"), value }))
    });
    let variables = VARIABLES.iter().filter_map(|(variable, name)| {
        let value = environment(variable).filter(|value| !value.is_empty())?;
        Some((name.to_string(), Setting { source: format!("the variable {variable}"), value }))
    });
    let mut parameters: Vec<_> = url.query_pairs().collect();
    // The last value counts, but `ssl=true` must not weaken an `sslmode` beside it.
    parameters.sort_by_key(|(name, _)| name != "ssl" && name != "requiressl");
    let parameters = parameters.into_iter().map(|(name, value)| {
        (name.to_string(), Setting { source: name.into(), value: value.into() })
    });
    files.chain(variables).chain(parameters).map(canonical).collect()
}

/// Turns libpq's and sqlx's other spellings into the usual one.
fn canonical((name, setting): (String, Setting)) -> (String, Setting) {
    let (name, value) = match (name.as_str(), setting.value.as_str()) {
        ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
        ("ssl", "false") => ("sslmode", "disable"),
        ("requiressl", "0") => ("sslmode", "prefer"),
        ("ssl-mode", value) => ("sslmode", value),
        ("ssl-root-cert" | "ssl-ca", value) => ("sslrootcert", value),
        ("ssl-cert", value) => ("sslcert", value),
        ("ssl-key", value) => ("sslkey", value),
        other => other,
    };
    (name.to_owned(), Setting { value: value.to_owned(), source: setting.source })
}

/// Applies `sslmode` and `sslrootcert`.
fn secured(
    options: PgConnectOptions,
    mode: Option<Setting>,
    root: Option<Setting>,
) -> Result<PgConnectOptions, UrlError> {
    use PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

    let root = root.filter(|root| !root.value.is_empty());
    let is_system = root.as_ref().is_some_and(|root| root.value == "system");
    let mode = match mode {
        None if is_system => VerifyFull,
        None => Prefer,
        Some(Setting { source, value }) => match value.parse() {
            Ok(VerifyFull) => VerifyFull,
            _ if is_system => {
                return Err(UrlError::not_one_of(&source, "verify-full with sslrootcert=system"));
            }
            Ok(mode) => mode,
            Err(_) => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(UrlError::not_one_of(&source, modes));
            }
        },
    };
    // libpq uses no TLS on a Unix socket, and the server offers none there.
    if options.get_socket().is_some() || options.get_host().starts_with('/') {
        return Ok(options.ssl_mode(Disable));
    }
    let authorities = match (mode, root) {
        (Disable | Prefer, _) | (Require, None) => return Ok(options.ssl_mode(mode)),
        // With `allow` sqlx would never use TLS, even for a server that demands it.
        (Allow, _) => return Ok(options.ssl_mode(Prefer)),
        (_, Some(root)) if !is_system => given_authorities(&root.source, &root.value)?,
        (Require | VerifyCa | VerifyFull, _) => system_authorities(),
    };
    Ok(options.ssl_mode(VerifyFull).ssl_root_cert_from_pem(authorities))
}
