//! A TOML value that knows where it stands in its file.
//!
//! Serde is not used here because its errors quote the value, which may be a secret, and because
//! checks across keys need the line too.

use std::{
    collections::BTreeMap,
    fmt::Display,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{Span, civil::date};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{ConfigError, Secret, address, variables};
use crate::limits;

pub(super) type Result<T> = std::result::Result<T, ConfigError>;

/// The file being read.
pub(super) struct Source<'a> {
    pub file: &'a Path,
    /// The absolute path of the folder that holds it.
    pub folder: &'a Path,
    pub text: &'a str,
}

impl Source<'_> {
    pub fn error(&self, offset: usize, key: &str, message: impl Display) -> ConfigError {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        ConfigError {
            file: self.file.into(),
            line: Some(line),
            key: key.into(),
            message: message.to_string(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Value<'a> {
    source: &'a Source<'a>,
    key: String,
    toml: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn root(source: &'a Source<'a>, toml: &'a Spanned<DeValue<'a>>) -> Self {
        Value { source, key: String::new(), toml }
    }

    pub fn toml(&self) -> &'a DeValue<'a> {
        self.toml.get_ref()
    }

    pub fn folder(&self) -> &'a Path {
        self.source.folder
    }

    pub fn error(&self, message: impl Display) -> ConfigError {
        self.source.error(self.toml.span().start, &self.key, message)
    }

    /// Refuses this value with `message` unless `condition` holds.
    pub fn ensure(&self, condition: bool, message: impl Display) -> Result<()> {
        if condition { Ok(()) } else { Err(self.error(message)) }
    }

    fn expected(&self, what: &str) -> ConfigError {
        self.error(format!("expected {what}, found {}", self.toml().type_str()))
    }

    fn expand(&self, what: &str, quote: variables::Quote) -> Result<String> {
        let text = self.toml().as_str().ok_or_else(|| self.expected(what))?;
        variables::expand(text, quote).map_err(|message| self.error(message))
    }

    pub fn string(&self) -> Result<String> {
        self.expand("a string", verbatim)
    }

    /// A string that is not empty.
    pub fn filled(&self) -> Result<String> {
        let text = self.string()?;
        self.ensure(!text.trim().is_empty(), "must not be empty")?;
        Ok(text)
    }

    /// A string with `{field}` placeholders. Braces that come from a variable stay literal.
    pub fn template(&self) -> Result<String> {
        self.expand("a string", |_, value, _| literal_braces(value))
    }

    /// A URL with `{field}` placeholders.
    pub fn url_template(&self) -> Result<String> {
        self.expand("a string", |before, value, after| {
            literal_braces(&address::quote(before, value, after))
        })
    }

    /// The URL of a database or of Redis.
    pub fn server_url(&self) -> Result<String> {
        self.filled()?;
        let url = self.expand("a string", address::quote)?;
        address::check_password(&url).map_err(|why| self.error(why))?;
        Ok(url.trim().into())
    }

    pub fn secret(&self) -> Result<Secret> {
        self.filled().map(Secret::from)
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(self.folder().join(self.filled()?))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.toml().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    /// A whole number, which may be quoted so that it can come from a variable.
    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Result<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let number = match self.toml() {
            DeValue::Integer(digits) => i64::from_str_radix(digits.as_str(), digits.radix()),
            _ => self.expand("a whole number", verbatim)?.parse(),
        };
        let number = number.ok().and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.error(format!("must be a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn duration(&self) -> Result<Duration> {
        const DURATION: &str = r#"a duration such as "500ms", "15s", "1h 30m" or "30d""#;
        let duration = parse_duration(&self.expand(DURATION, verbatim)?)
            .ok_or_else(|| self.error(format!("expected {DURATION}")))?;
        self.ensure(duration <= limits::DURATION, "must be at most 10 years")?;
        Ok(duration)
    }

    pub fn positive_duration(&self) -> Result<Duration> {
        let duration = self.duration()?;
        self.ensure(duration >= Duration::from_millis(1), "must be at least 1ms")?;
        Ok(duration)
    }

    /// Reads each item of an array.
    pub fn list<T>(&self, mut read: impl FnMut(&Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        let items = self.toml().as_array().ok_or_else(|| self.expected("an array"))?;
        let item = |(index, toml)| Value { key: format!("{}[{index}]", self.key), toml, ..*self };
        items.iter().enumerate().map(item).map(|item| read(&item)).collect()
    }

    /// Reads each entry of a table whose keys the user chooses.
    pub fn map<T>(
        &self,
        mut read: impl FnMut(&str, &Value<'a>) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        let entries = self.entries()?.iter();
        entries
            .map(|(name, toml)| (name.get_ref(), self.child(name.get_ref(), toml)))
            .map(|(name, value)| Ok((name.to_string(), read(name, &value)?)))
            .collect()
    }

    /// A table that may hold only `keys`.
    pub fn table(&self, keys: &[&str]) -> Result<Table<'a>> {
        self.map(|name, value| {
            value.ensure(keys.contains(&name), format!("unknown key; expected {}", one_of(keys)))
        })?;
        self.open()
    }

    /// A table whose keys were checked before.
    pub fn open(&self) -> Result<Table<'a>> {
        self.entries().map(|_| Table(self.clone()))
    }

    fn entries(&self) -> Result<&'a DeTable<'a>> {
        self.toml().as_table().ok_or_else(|| self.expected("a table"))
    }

    fn child(&self, name: &str, toml: &'a Spanned<DeValue<'a>>) -> Value<'a> {
        let dot = if self.key.is_empty() { "" } else { "." };
        Value {
            source: self.source,
            key: format!("{}{dot}{}", self.key, name.escape_debug()),
            toml,
        }
    }
}

/// A table whose keys are all known.
pub(super) struct Table<'a>(Value<'a>);

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0.toml().get(key).map(|toml| self.0.child(key, toml))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn required<T>(&self, key: &str, read: impl FnOnce(&Value<'a>) -> Result<T>) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| self.0.error(format!("needs the key {key}")))
    }

    /// Reads the named tables under `key`, if there are any.
    pub fn map<T>(
        &self,
        key: &str,
        read: impl FnMut(&str, &Value<'a>) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        Ok(self.optional(key, |value| value.map(read))?.unwrap_or_default())
    }
}

fn verbatim(_before: &str, value: &str, _after: &str) -> String {
    value.into()
}

fn literal_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

pub(super) fn one_of(choices: &[impl AsRef<str>]) -> String {
    format!("one of {}", choices.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", "))
}

/// Reads a duration as people write one. Months and years are counted from a January.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // Not humantime's parser, which panics on some sums that overflow.
    text.trim().parse::<Span>().ok()?.to_duration(date(2001, 1, 1)).ok()?.try_into().ok()
}
