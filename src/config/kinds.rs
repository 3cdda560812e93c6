//! The `[kinds.NAME]` tables.

use http::{HeaderName, HeaderValue, Method};

use super::{
    CommandKind, HttpKind, Kind, KindHandler, message,
    queues::{Queues, queue_name},
    value::{Result, Table, Value},
};

const COMMON_KEYS: [&str; 5] = ["queue", "slots", "timeout", "ttl", "retry"];
const COMMAND_KEYS: [&str; 4] = ["command", "dir", "env", "permanent_exit_codes"];
const HTTP_KEYS: [&str; 4] = ["url", "method", "headers", "signing_secret"];

pub(super) fn read(value: &Value, queues: &Queues) -> Result<Kind> {
    let table = value.table(&[&COMMON_KEYS[..], &COMMAND_KEYS, &HTTP_KEYS].concat())?;
    for [handler, settings @ ..] in [COMMAND_KEYS, HTTP_KEYS] {
        for setting in settings.iter().filter_map(|key| table.get(key)) {
            setting.ensure(
                table.get(handler).is_some(),
                format!("is only for a kind with a {handler}"),
            )?;
        }
    }
    let handler = match (table.get("command"), table.get("url")) {
        (Some(_), Some(url)) => return Err(url.error("a kind has a command or a url, not both")),
        (Some(words), None) => Some(KindHandler::Command(command(&words, &table)?)),
        (None, Some(url)) => Some(KindHandler::Http(http(&url, &table)?)),
        (None, None) => None,
    };
    Ok(Kind {
        queue: table.optional("queue", |name| queue_name(name, queues))?,
        slots: table.optional("slots", |slots| slots.integer(1..=1_000_000))?,
        timeout: table.optional("timeout", Value::positive_duration)?,
        ttl: table.optional("ttl", Value::positive_duration)?,
        retry: table.optional("retry", message::read)?.unwrap_or_default(),
        handler,
    })
}

fn command(words: &Value, table: &Table) -> Result<CommandKind> {
    words.ensure(
        words.toml().is_array(),
        r#"expected an array such as ["python3", "export.py"], since no shell splits it"#,
    )?;
    let command = words.list(Value::template)?;
    words.ensure(command.first().is_some_and(|program| !program.is_empty()), "needs a program")?;
    let env = table.map("env", |name, value| {
        value
            .ensure(!name.is_empty() && !name.contains(['=', '\0']), "is not a variable's name")?;
        Ok(value.string()?.into())
    })?;
    let codes =
        table.optional("permanent_exit_codes", |all| all.list(|code| code.integer(1..=255)))?;
    Ok(CommandKind {
        command,
        dir: table.optional("dir", Value::path)?.unwrap_or_else(|| words.folder().into()),
        env,
        permanent_exit_codes: codes.unwrap_or_default(),
    })
}

fn http(url: &Value, table: &Table) -> Result<HttpKind> {
    let template = url.url_template()?;
    let is_http = ["http://", "https://"].iter().any(|scheme| template.starts_with(scheme));
    url.ensure(is_http, "must start with http:// or https://")?;
    let method = table.optional("method", |method| {
        let name = method.string()?.to_uppercase();
        name.parse().map_err(|_| method.error("is not an HTTP method"))
    })?;
    let headers = table.map("headers", |name, value| {
        let text = value.string()?;
        value.ensure(HeaderName::try_from(name).is_ok(), "is not a header's name")?;
        value.ensure(HeaderValue::try_from(&text).is_ok(), "must not hold control characters")?;
        Ok(text.into())
    })?;
    Ok(HttpKind {
        url: template.into(),
        method: method.unwrap_or(Method::POST),
        headers,
        signing_secret: table.optional("signing_secret", Value::secret)?,
    })
}
