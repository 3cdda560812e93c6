//! Text as editors and shells write it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and turns the UTF-16 that one announces into UTF-8. Other bytes pass.
pub(crate) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Decoded bytes as text, or why they are none. NULs are what UTF-16 with no mark looks like.
pub(crate) fn checked(bytes: &[u8]) -> Result<&str, &'static str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or("is not UTF-8 text; save the file as UTF-8")
}

/// Reads a whole text file.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).read_to_end(&mut bytes)?;
    for (line, number) in bytes.split(|byte| *byte == b'\n').zip(1_u64..) {
        checked(line).map_err(|why| io::Error::other(format!("line {number} {why}")))?;
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

/// A value without the line ending that a secret's file or a CRLF script left on it. One of several
/// lines, such as a private key, stays whole.
pub(crate) fn without_line_ending(value: &str) -> &str {
    let line = value.trim_end_matches(['\r', '\n']);
    if line.contains('\n') { value } else { line }
}
