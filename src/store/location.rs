//! Reads a database URL.
//!
//! sqlx ignores the parameters that it does not know, and gives some TLS parameters a weaker
//! meaning than the databases' own clients do. So `postgres` and `mysql` read each parameter, and
//! hand sqlx only those that it honours.

mod mysql;
mod postgres;
#[cfg(test)]
mod tests;

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use sqlx::{
    ConnectOptions, mysql::MySqlConnectOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use url::Url;

/// Where a database is, and how to connect to it.
#[derive(Clone)]
pub enum Location {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
    MySql(MySqlConnectOptions),
}

/// Why a URL was refused. It names parameters but never holds a value, which may be a password.
#[derive(Debug, thiserror::Error)]
#[error("the database URL is wrong: {0}")]
pub struct UrlError(String);

impl UrlError {
    fn new(cause: impl ToString) -> UrlError {
        UrlError(cause.to_string())
    }

    fn unsupported(parameter: &str) -> UrlError {
        UrlError(format!("Taskyard cannot honour {parameter}; remove it"))
    }

    fn not_one_of(parameter: &str, values: &str) -> UrlError {
        UrlError(format!("{parameter} must be {values}"))
    }
}

/// Looks up an environment variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Location {
    /// The database at `url`, or else SQLite in `data_dir`.
    pub fn new(url: Option<&str>, data_dir: &Path) -> Result<Location, UrlError> {
        match url {
            Some(url) => Location::parse(url, &|name| std::env::var(name).ok()),
            None => Ok(Location::sqlite(&data_dir.join("taskyard.db"))),
        }
    }

    /// The file, if this is SQLite.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Location::Sqlite(options) => Some(options.get_filename()),
            _ => None,
        }
    }

    fn parse(url: &str, environment: Environment) -> Result<Location, UrlError> {
        // A URL that was read from a file often ends with a line break.
        let url = url.trim();
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                server(url, |url| postgres::options(url, environment)).map(Location::Postgres)
            }
            Some(("mysql" | "mariadb", _)) => server(url, mysql::options).map(Location::MySql),
            Some(("sqlite", path))
                if !path.contains(":memory:") && !path.contains("mode=memory") =>
            {
                let query = path.split_once('?').unwrap_or_default().1;
                let is_honoured = |pair: &&str| ["", "mode=rw", "mode=rwc"].contains(pair);
                if let Some(pair) = query.split('&').find(|pair| !is_honoured(pair)) {
                    return Err(UrlError::unsupported(pair.split('=').next().unwrap_or(pair)));
                }
                let options: SqliteConnectOptions = url.parse().map_err(UrlError::new)?;
                Ok(Location::sqlite(options.get_filename()))
            }
            _ => Err(UrlError::new("it must be postgres://…, mysql://… or sqlite://FILE")),
        }
    }

    fn sqlite(path: &Path) -> Location {
        Location::Sqlite(SqliteConnectOptions::new().filename(path).disable_statement_logging())
    }
}

/// Reads a database server's URL with `read`.
///
/// An unescaped `/`, `?`, `#` or `&` cuts a password short, and the rest of it is then taken for
/// other parts of the URL. Guessing where it ends could send it to the wrong host, and an error
/// about those parts would print it. So that case gets an error of its own.
fn server<T>(text: &str, read: impl Fn(&Url) -> Result<T, UrlError>) -> Result<T, UrlError> {
    let unescaped = || {
        UrlError::new(
            "its password seems to hold a character that must be escaped; write / as %2F, \
             ? as %3F, # as %23, @ as %40, & as %26 and % as %25",
        )
    };
    let Some((_, rest)) = text.split_once("://") else {
        return Err(UrlError::new("its scheme must be followed by ://"));
    };
    let after_host = rest.find(['/', '?', '#']).map_or("", |end| &rest[end..]);
    let may_be_cut = after_host.contains('@');
    let explain = |error| if may_be_cut { unescaped() } else { error };

    let url = Url::parse(text).map_err(UrlError::new).map_err(explain)?;
    let password = percent_decode_str(url.password().unwrap_or_default()).decode_utf8();
    let mut after_password = url.query_pairs().skip_while(|(name, _)| name != "password").skip(1);
    if url.fragment().is_some()
        || url.path().contains('@')
        || password.is_err()
        || after_password.any(|(_, value)| value.is_empty())
    {
        return Err(unescaped());
    }
    read(&url).map_err(explain)
}

/// `url` with these parameters in place of its own.
fn with_parameters(url: &Url, parameters: &[(impl AsRef<str>, impl AsRef<str>)]) -> Url {
    let mut url = url.clone();
    url.query_pairs_mut().clear().extend_pairs(parameters);
    url
}

/// The certificate authorities that this machine trusts, as PEM. By itself sqlx knows only the
/// public ones that are compiled into it.
fn system_authorities() -> Vec<u8> {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    // sqlx gives up at the first one that it cannot read.
    certificates.retain(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    let pem = certificates.iter().map(|der| {
        let base64 = BASE64_STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n")
    });
    pem.collect::<String>().into_bytes()
}

/// Reads the certificate authorities that `parameter` gives, as a file's path or as PEM itself.
///
/// sqlx trusts its public authorities beside these, and has no way to turn that off. Anyone can get
/// a certificate from them for a name of their own, so a check of the authority alone would prove
/// nothing. Wherever a certificate is verified, its name is therefore verified too.
fn given_authorities(parameter: &str, value: &str) -> Result<Vec<u8>, UrlError> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};

    let pem = match value.trim_start().starts_with("-----BEGIN") {
        true => value.into(),
        false => std::fs::read(value)
            .map_err(|error| UrlError(format!("cannot read the file of {parameter}: {error}")))?,
    };
    // Windows editors start a file with a byte order mark, which would hide its first line.
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    match CertificateDer::from_pem_slice(pem) {
        Ok(_) => Ok(pem.to_vec()),
        Err(_) => Err(UrlError(format!("the file of {parameter} holds no PEM certificate"))),
    }
}
