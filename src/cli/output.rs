//! Everything that the commands print passes through here, so that no text from a task can reach
//! the terminal as an escape code.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::Result;
use comfy_table::{Table, presets::NOTHING};
use prost::Name;

use crate::proto::{Payload, json};

/// Control characters, and those that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, kept: &[char], spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !kept.contains(&character) {
            safe.push_str(&spell(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Text made safe to show on one line.
pub fn plain(text: &str) -> String {
    escape(text, &[], |character| character.escape_default().collect())
}

/// Writes exactly these bytes to standard output.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    Ok(out.write_all(bytes).and_then(|()| out.flush())?)
}

/// Prints text, keeping its lines and tabs.
pub fn text(text: &str) -> Result<()> {
    let text = text.replace("\r\n", "\n");
    bytes(escape(&text, &['\n', '\t'], |character| character.escape_default().collect()).as_bytes())
}

/// Prints one line.
pub fn line(line: impl Display) -> Result<()> {
    bytes((plain(&line.to_string()) + "\n").as_bytes())
}

/// Prints one line to standard error. If that is closed there is nobody left to tell.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

/// A message as one line of JSON, with its line break.
pub fn json_line(message: &impl Name) -> Result<String> {
    let line = json::to_string(message)?;
    Ok(escape(&line, &[], |character| format!("\\u{:04x}", u32::from(character))) + "\n")
}

/// Prints a message as one line of JSON.
pub fn json(message: &impl Name) -> Result<()> {
    bytes(json_line(message)?.as_bytes())
}

/// Prints a payload or result: made safe on a terminal, and otherwise byte for byte.
pub fn payload(payload: &Payload) -> Result<()> {
    let content = payload.as_bytes();
    if content.is_empty() || !io::stdout().is_terminal() {
        return bytes(content);
    }
    match str::from_utf8(content) {
        Ok(content) => text(&format!("{}\n", content.trim_end_matches('\n'))),
        Err(_) => line(format_args!("[{} bytes of data; redirect them to a file]", content.len())),
    }
}

/// Prints rows in columns.
pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).force_no_tty();
    if let Some(header) = header {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    bytes((table.trim_fmt() + "\n").as_bytes())
}

/// Prints names beside their values, leaving out those with none.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    table(None, filled.map(|(name, value)| [name.to_owned(), value]))
}
