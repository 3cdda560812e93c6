//! The payload that an argument, or standard input, stands for.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;

use crate::{
    config::text,
    limits,
    proto::{JSON, Payload},
};

/// Enough to tell that a payload is too large, even as UTF-16.
const INPUT_BYTES: u64 = 2 * limits::PAYLOAD_BYTES as u64 + 4;

/// Reads `argument`, or for `-` standard input. JSON travels as text, so that it keeps its digits.
pub fn read(argument: String, content_type: Option<String>) -> Result<Payload> {
    let mut given = argument.into_bytes();
    if given == b"-" {
        given.clear();
        let mut input = io::stdin().take(INPUT_BYTES);
        input.read_to_end(&mut given).context("cannot read standard input")?;
    }
    let mut decoded = Vec::new();
    text::decoded(given.as_slice()).read_to_end(&mut decoded)?;
    ensure_fits(&decoded)?;
    let payload = match content_type {
        Some(named) if is_text(&named) && str::from_utf8(&decoded).is_ok() => {
            Payload::from_bytes(decoded, named)
        }
        Some(named) => Payload::from_bytes(given, named),
        None => typed_by_content(given, &decoded)?,
    };
    ensure_fits(payload.as_bytes())?;
    Ok(payload)
}

fn ensure_fits(content: &[u8]) -> Result<()> {
    ensure!(content.len() <= limits::PAYLOAD_BYTES, "the payload is over the limit of 1 MiB");
    Ok(())
}

/// Whether a handler will read this type as UTF-8 text.
fn is_text(content_type: &str) -> bool {
    let content_type = content_type.to_lowercase();
    (content_type.starts_with("text/") || content_type.contains("json"))
        && !content_type.contains("utf-16")
}

fn typed_by_content(given: Vec<u8>, decoded: &[u8]) -> Result<Payload> {
    let parse = serde_json::from_str::<IgnoredAny>;
    let Ok(text) = text::checked(decoded) else {
        // In another encoding, JSON differs only by its accents or by NULs.
        let readable = String::from_utf8_lossy(decoded).replace('\0', "");
        ensure!(
            !(readable.starts_with(['{', '[']) && parse(&readable).is_ok()),
            "the payload is JSON, but not UTF-8; save it as UTF-8, or to send it as it is, add \
             --content-type application/octet-stream"
        );
        let is_utf8 = str::from_utf8(&given).is_ok();
        let content_type = if is_utf8 { "text/plain" } else { "application/octet-stream" };
        return Ok(Payload::from_bytes(given, content_type));
    };
    match parse(text) {
        Ok(_) => Ok(Payload::text(text, JSON)),
        Err(error) if text.trim_start().starts_with(['{', '[']) => bail!(
            "the payload is not valid JSON ({error}); to send it as it is, add --content-type text/plain"
        ),
        Err(_) if str::from_utf8(&given).is_ok() => Ok(Payload::text(text, "text/plain")),
        // Binary data can begin as UTF-16 does, so a guess could damage it.
        Err(_) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Ok(Payload::from_bytes(given, "application/octet-stream"))
        }
        Err(_) => bail!(
            "the payload looks like UTF-16; add --content-type text/plain to send it as UTF-8 \
             text, or --content-type application/octet-stream to send it as it is"
        ),
    }
}
