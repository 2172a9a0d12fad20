//! The fields of a query or a form, in each of the ways that servers read them.

use super::Denied;

/// Express and PHP drop the pairs after this many, so a field could hide behind them.
const MAX_PAIRS: usize = 999;

pub(super) fn ambiguous(why: impl ToString) -> Denied {
    Denied::AmbiguousFields(why.to_string())
}

/// Whether some server takes the two for one name. Go and ASP.NET ignore case, protobuf's JSON reads `a_b` as `aB`, PHP
/// reads `a.b` as `a_b`, and many read `a[]` or `a[b]` as setting `a`.
pub fn is_same_name(one: &str, other: &str) -> bool {
    fn steps(name: &str) -> impl Iterator<Item = &str> {
        let name = name.split('\0').next().unwrap_or_default();
        name.split(['[', ']']).filter(|step| letters(step).next().is_some())
    }
    fn letters(step: &str) -> impl Iterator<Item = char> {
        let kept = step.chars().filter(|c| !matches!(c, '_' | '-' | '.' | ' ' | '+'));
        kept.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
    }
    let mut pairs = steps(one).zip(steps(other)).peekable();
    match pairs.peek() {
        // PHP reads an unclosed `[` as `_` too.
        Some(_) => {
            pairs.all(|(a, b)| letters(a).eq(letters(b)))
                || steps(one).flat_map(letters).eq(steps(other).flat_map(letters))
        }
        None => steps(one).next() == steps(other).next(),
    }
}

fn decoded(text: &[u8]) -> String {
    let spaced = Vec::from_iter(text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    percent_encoding::percent_decode(&spaced).decode_utf8_lossy().into()
}

fn name_and_value(pair: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) = pair.split_at(pair.iter().position(|byte| *byte == b'=').unwrap_or(pair.len()));
    (name, rest.get(1..).unwrap_or_default())
}

fn sets(pair: &[u8], name: &str) -> bool {
    match str::from_utf8(name_and_value(pair).0) {
        Ok("") => false,
        Ok(plain) if !plain.contains('%') => is_same_name(plain, name),
        _ => is_same_name(&decoded(name_and_value(pair).0), name),
    }
}

/// Some servers also split at `;`.
fn pieces(encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    encoded.split(|byte| matches!(byte, b'&' | b';'))
}

/// A query or a form in which no server finds that field. The other pairs keep their values.
pub fn without_field(encoded: &[u8], name: &str) -> Vec<u8> {
    let mut kept = Vec::new();
    for pair in encoded.split(|byte| *byte == b'&').filter(|pair| !sets(pair, name)) {
        kept.push(b'&');
        if pair.contains(&b';') && pieces(pair).any(|piece| sets(piece, name)) {
            pair.iter().for_each(|byte| if *byte == b';' { kept.extend(b"%3B") } else { kept.push(*byte) });
        } else {
            kept.extend_from_slice(pair);
        }
    }
    kept.split_off(kept.len().min(1))
}

/// Every value that some server could take for that field of a query or a form.
pub(super) fn readings<'a>(encoded: &'a [u8], name: &'a str) -> impl Iterator<Item = String> {
    pieces(encoded).filter(move |piece| sets(piece, name)).map(|piece| decoded(name_and_value(piece).1))
}

/// The value of a field of a query or a form, if it has only one.
pub(super) fn pair(encoded: &[u8], name: &str) -> Result<Option<String>, Denied> {
    if pieces(encoded).nth(MAX_PAIRS).is_some() {
        return Err(ambiguous(format!(
            "the query or the form has over {MAX_PAIRS} fields, of which servers drop some"
        )));
    }
    only_pair(encoded, name)
}

/// As [`pair`], for a server that reads any number.
pub(super) fn only_pair(encoded: &[u8], name: &str) -> Result<Option<String>, Denied> {
    let mut found = encoded.split(|byte| *byte == b'&').filter(|pair| pieces(pair).any(|piece| sets(piece, name)));
    let Some(only) = found.next() else { return Ok(None) };
    let (exact, value) = name_and_value(only);
    if decoded(exact) != name || only.contains(&b';') || found.next().is_some() {
        return Err(repeated(name));
    }
    Ok(Some(decoded(value)))
}

pub(super) fn repeated(name: &str) -> Denied {
    ambiguous(format!("`{name}` is repeated, or spelled in another way"))
}
