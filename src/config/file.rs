//! Reads the configuration file.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{self, Path},
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use url::Url;

use super::{
    Config, ConfigError, FileStore, RedisIntake, Role, Secret, Tls, Token, address, kinds, message,
    queues::{self, Queues, queue_name},
    text,
    value::{Result, Source, Table, Value},
};
use crate::proto::Schedule;

const KEYS: [&str; 20] = [
    "listen",
    "advertise",
    "insecure",
    "database",
    "data_dir",
    "lease",
    "stop_grace",
    "shutdown_grace",
    "shutdown_delay",
    "keepalive",
    "retention",
    "files",
    "allowed_origins",
    "inbox",
    "queues",
    "kinds",
    "schedules",
    "tokens",
    "tls",
    "redis",
];

impl Config {
    /// Reads a TOML file. `${NAME}` reads the environment, and paths are relative to the file.
    pub fn load(path: &Path) -> std::result::Result<Config, ConfigError> {
        let text = text::read(path).map_err(|error| unreadable(path, error))?;
        Config::parse(&text, path)
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> std::result::Result<Config, ConfigError> {
        // TOML would keep the CRs in a multi-line string, where they break a script.
        let text = &text.replace("\r\n", "\n");
        let absolute = path::absolute(path).map_err(|error| unreadable(path, error))?;
        let source = Source { file: path, folder: absolute.parent().unwrap_or(&absolute), text };
        // The parser's own display quotes the line, which may hold a secret.
        let document = DeTable::parse(text).map_err(|error| {
            source.error(error.span().map_or(0, |span| span.start), "", error.message())
        })?;
        let root = Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        config(&Value::root(&source, &root).table(&KEYS)?)
    }
}

fn unreadable(path: &Path, error: io::Error) -> ConfigError {
    ConfigError { file: path.into(), line: None, key: String::new(), message: error.to_string() }
}

fn config(file: &Table) -> Result<Config> {
    let default = Config::default();
    let queues = queues::read(file)?;
    let duration = |key| file.optional(key, Value::duration);
    let positive = |key| file.optional(key, Value::positive_duration);
    Ok(Config {
        listen: file.optional("listen", listen)?.unwrap_or(default.listen),
        advertise: file.optional("advertise", advertise)?,
        insecure: file.optional("insecure", Value::boolean)?.unwrap_or(default.insecure),
        database: file.optional("database", database)?,
        data_dir: file.optional("data_dir", Value::path)?.unwrap_or(default.data_dir),
        lease: positive("lease")?.unwrap_or(default.lease),
        stop_grace: duration("stop_grace")?.unwrap_or(default.stop_grace),
        shutdown_grace: duration("shutdown_grace")?.unwrap_or(default.shutdown_grace),
        shutdown_delay: duration("shutdown_delay")?,
        keepalive: positive("keepalive")?.unwrap_or(default.keepalive),
        retention: positive("retention")?,
        keys: queues::keys(file)?,
        files: file.optional("files", file_store)?,
        allowed_origins: file
            .optional("allowed_origins", |all| all.list(origin))?
            .unwrap_or_default(),
        inbox: file.optional("inbox", Value::boolean)?.unwrap_or(default.inbox),
        kinds: file.map("kinds", |_, kind| kinds::read(kind, &queues))?,
        schedules: file.map("schedules", |name, value| schedule(name, value, &queues))?,
        tokens: tokens(file, &queues)?,
        tls: file.optional("tls", tls)?,
        redis: file.map("redis", |_, intake| redis(intake))?,
        queues,
    })
}

fn listen(value: &Value) -> Result<String> {
    let address = value.string()?;
    let parts = address.rsplit_once(':');
    let valid = parts.is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    value.ensure(valid, r#"expected HOST:PORT, such as "127.0.0.1:50051""#)?;
    Ok(address)
}

fn advertise(value: &Value) -> Result<String> {
    address::advertised(&value.string()?).map_err(|why| value.error(why))
}

fn database(value: &Value) -> Result<Secret> {
    let url = value.server_url()?;
    Ok(match url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:")) {
        Some(file) if !file.starts_with(':') => {
            // The folder's name is not the user's spelling of a URL.
            let folder = value.folder().to_string_lossy().replace('%', "%25").replace('?', "%3F");
            format!("sqlite://{}", Path::new(&folder).join(file).display()).into()
        }
        _ => url.into(),
    })
}

fn file_store(value: &Value) -> Result<FileStore> {
    match value.filled()?.split_once("://") {
        None => Ok(FileStore::Folder(value.path()?)),
        Some(("s3", rest)) => {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            value.ensure(!bucket.is_empty(), "needs a bucket, as in s3://bucket/prefix")?;
            Ok(FileStore::S3 { bucket: bucket.into(), prefix: prefix.trim_matches('/').into() })
        }
        Some(_) => Err(value.error("expected a folder or s3://bucket/prefix")),
    }
}

/// An origin, spelled as a browser sends it.
fn origin(value: &Value) -> Result<String> {
    let url = Url::parse(&value.string()?).ok();
    url.filter(|url| url.origin().is_tuple() && url.path() == "/" && !url.as_str().contains('*'))
        .map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| value.error(r#"expected one origin, such as "https://app.example.com""#))
}

fn schedule(name: &str, value: &Value, queues: &Queues) -> Result<Schedule> {
    let schedule: Schedule = message::read(value)?;
    value.ensure(!schedule.tasks.is_empty(), "needs at least one item in tasks")?;
    value.open()?.required("tasks", |tasks| {
        tasks.list(|task| task.open()?.optional("queue", |name| queue_name(name, queues)))
    })?;
    Ok(Schedule { name: name.into(), ..schedule })
}

fn tokens(file: &Table, queues: &Queues) -> Result<BTreeMap<String, Token>> {
    let mut owners = HashMap::new();
    file.map("tokens", |name, value| {
        let table = value.table(&["secret", "roles", "queues"])?;
        let secret = table.required("secret", |value| {
            let secret = token_secret(value)?;
            match owners.insert(secret.clone(), name.to_owned()) {
                Some(other) => {
                    Err(value.error(format!("is also the secret of the token {other:?}")))
                }
                None => Ok(secret.into()),
            }
        })?;
        let roles = table.required("roles", |all| all.list(role))?;
        value.ensure(!roles.is_empty(), "needs at least one role")?;
        let queues = table.optional("queues", |all| {
            let names = all.list(|name| queue_name(name, queues))?;
            all.ensure(!names.is_empty(), "must not be empty; leave it out to allow all queues")?;
            Ok(names.into_iter().collect())
        })?;
        Ok(Token { secret, roles: roles.into_iter().collect(), queues })
    })
}

fn token_secret(value: &Value) -> Result<String> {
    let secret = value.filled()?;
    value.ensure(
        secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "must be visible ASCII, with no spaces or line breaks",
    )?;
    value.ensure(
        !secret.starts_with("share."),
        r#"must not start with "share.", as share links do"#,
    )?;
    Ok(secret)
}

fn role(value: &Value) -> Result<Role> {
    match value.string()?.as_str() {
        "submit" => Ok(Role::Submit),
        "read" => Ok(Role::Read),
        "work" => Ok(Role::Work),
        "admin" => Ok(Role::Admin),
        _ => Err(value.error("expected one of submit, read, work, admin")),
    }
}

fn tls(value: &Value) -> Result<Tls> {
    let table = value.table(&["cert", "key", "client_ca"])?;
    Ok(Tls {
        cert: table.required("cert", Value::path)?,
        key: table.required("key", Value::path)?,
        client_ca: table.optional("client_ca", Value::path)?,
    })
}

fn redis(value: &Value) -> Result<RedisIntake> {
    let table = value.table(&["url", "list", "kind"])?;
    Ok(RedisIntake {
        url: table.required("url", Value::server_url)?.into(),
        list: table.required("list", Value::filled)?,
        kind: table.optional("kind", Value::filled)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fuzz_text;

    #[test]
    fn fuzzed_files_are_read_or_refused_with_a_line() {
        let kinds = r#"lease = "1h 30m"
            queues.q = { concurrency = 2, rate = { limit = 1, per = "1s" }, when_full = "wait" }
            kinds.a = { command = ["p", "{x}", "$${Y}"], queue = "q", retry = { max_attempts = 2 } }
            kinds.b = { url = "http://localhost/{x}", headers = { A = "${PATH}" } }"#;
        let rest = r#"files = "s3://bucket/prefix"
            allowed_origins = ["https://app.example.com"]
            tokens.t = { secret = "s", roles = ["read"], queues = ["default"] }
            [schedules.s]
            cron = "@daily"
            tasks = [{ kind = "a", run_time = 2030-01-31T09:00:00Z, payload.json = [1.5, true] }]"#;
        fuzz_text!([kinds, rest], |text| {
            if let Err(error) = Config::parse(text, Path::new("taskyard.toml")) {
                assert!(error.line.is_some_and(|line| line <= text.lines().count() + 1), "{error}");
            }
        });
    }
}
