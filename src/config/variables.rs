//! `${NAME}` in the file's strings.

use std::env;

use super::text::without_line_ending;

/// Spells a variable's value, given as the text before it, the value and the text after it.
pub(super) type Quote = fn(&str, &str, &str) -> String;

/// Replaces each `${NAME}` with that variable's value, passed through `quote`.
///
/// `$${` is a literal `${`. `${{` is left alone: in a command it is a dollar and a literal brace.
pub(super) fn expand(text: &str, quote: Quote) -> Result<String, String> {
    let mut expanded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        rest = after;
        if before.ends_with('$') || after.starts_with('{') {
            expanded.push_str(before.strip_suffix('$').unwrap_or(before));
            expanded.push_str("${");
            continue;
        }
        let (name, after) = after.split_once('}').filter(|(name, _)| is_name(name)).ok_or(
            "\"${\" must be followed by a variable's name and \"}\"; \"$${\" is a literal \"${\"",
        )?;
        let value = env::var(name).map_err(|error| match error {
            env::VarError::NotPresent => format!("the environment variable {name} is not set"),
            env::VarError::NotUnicode(_) => format!("the environment variable {name} is not UTF-8"),
        })?;
        expanded.push_str(before);
        let quoted = quote(&expanded, without_line_ending(&value), after);
        expanded.push_str(&quoted);
        rest = after;
    }
    Ok(expanded + rest)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
