//! What is wrong with a configuration file, and where.

use std::{fmt, path::PathBuf};

/// Why a configuration file was refused. It never quotes a value that could be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    /// The file, as it was named.
    pub file: PathBuf,
    /// The line, counting from 1. Unset when the file could not be read.
    pub line: Option<usize>,
    /// The dotted key, such as `queues.exports.concurrency`. Empty when the file is not TOML.
    pub key: String,
    /// What is wrong there.
    pub message: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": {}", self.key)?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for ConfigError {}
