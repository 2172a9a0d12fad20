//! Files as editors save them. No error quotes their text, which may be a token.

use std::path::Path;

use jsonc_parser::ParseOptions;
use serde_json::Value;
use strongroom_protocol::Failure;

use crate::disk;
use crate::manifest::is_variable_name;

/// Claude Code keeps its history in the same file.
const MAX_BYTES: u64 = 64 << 20;

fn text(path: &Path) -> Result<String, Failure> {
    let bytes = disk::read(path, MAX_BYTES).map_err(|error| disk::unreadable(path, error))?;
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text = text.ok_or_else(|| disk::unreadable(path, "it is neither UTF-8 nor UTF-16; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// JSON with comments and trailing commas, or TOML.
pub(crate) fn document(path: &Path) -> Result<Value, Failure> {
    let text = text(path)?;
    let invalid = |line: usize, format: &str| disk::unreadable(path, format!("line {line}: expected {format}"));
    if path.extension().is_some_and(|extension| extension == "toml") {
        return toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
            invalid(before.matches('\n').count() + 1, "TOML")
        });
    }
    // Two arguments with no comma between them are more likely a slip than a list.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    jsonc_parser::parse_to_serde_value(&text, &options).map_err(|error| invalid(error.line_display(), "JSON"))
}

/// The variables of a `.env` file.
pub(crate) fn variables_in(path: &Path) -> Result<Vec<(String, String)>, Failure> {
    let text = text(path)?.replace("\r\n", "\n");
    let (mut variables, mut rest) = (Vec::new(), text.as_str());
    while !rest.is_empty() {
        let (line, mut next) = rest.split_once('\n').unwrap_or((rest, ""));
        let (name, written) = line.split_once('=').unwrap_or_default();
        let name = name.trim().trim_start_matches("export ").trim();
        if is_variable_name(name) {
            let value = match quoted(&rest[line.len() - written.trim_start().len()..]) {
                Some((value, after)) => {
                    next = after.split_once('\n').unwrap_or_default().1;
                    value
                }
                None => written.split(" #").next().unwrap_or_default().trim().into(),
            };
            variables.push((name.into(), value));
        }
        rest = next;
    }
    Ok(variables)
}

/// The quoted value that the text begins with, which may span lines, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let quote = text.chars().next().filter(|first| "\"'".contains(*first))?;
    let (mut value, mut rest) = (String::new(), text[1..].chars());
    loop {
        match rest.next()? {
            end if end == quote => return Some((value, rest.as_str())),
            '\\' if quote == '"' => match rest.next()? {
                'n' => value.push('\n'),
                plain @ ('"' | '\\') => value.push(plain),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}
