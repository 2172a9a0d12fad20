//! The names of a multipart body's parts. What a part holds is not read, so an uploaded file may say anything.

use memchr::memmem::{self, Finder};
use percent_encoding::percent_decode;

use super::{HttpError, Reader, check_name, unreadable};

const MAX_HEAD_BYTES: usize = 16 << 10;
/// RFC 2046 allows 70.
const MAX_BOUNDARY_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 256;

pub(super) struct Multipart {
    delimiter: Finder<'static>,
    /// A part's unfinished headers, or what could be the start of a delimiter.
    pending: Vec<u8>,
    is_in_head: bool,
}

impl Multipart {
    pub(super) fn new(content_type: &str) -> Result<Self, HttpError> {
        let lower = content_type.to_ascii_lowercase();
        let values = lower.match_indices("boundary").map(|(at, word)| content_type[at + word.len()..].trim_start());
        let [value] = Vec::from_iter(values.filter(|rest| rest.starts_with(['=', '*'])))[..] else {
            return Err(unreadable("its Content-Type must give one boundary"));
        };
        // Servers end a boundary at different characters. Each of their readings begins with this one.
        let value = value.strip_prefix('=').unwrap_or_default().trim_start().trim_start_matches('"');
        match value.split(['"', ';', ',', ' ', '\t', '\\']).next() {
            Some(boundary) if (1..=MAX_BOUNDARY_BYTES).contains(&boundary.len()) => {
                let delimiter = Finder::new(&format!("--{boundary}")).into_owned();
                Ok(Self { delimiter, pending: Vec::new(), is_in_head: false })
            }
            _ => Err(unreadable("its boundary is not valid")),
        }
    }
}

impl Reader for Multipart {
    fn push(&mut self, bytes: &[u8]) -> Result<(), HttpError> {
        self.pending.extend_from_slice(bytes);
        let (mut rest, delimiter_bytes) = (&self.pending[..], self.delimiter.needle().len());
        loop {
            if !self.is_in_head {
                let Some(at) = self.delimiter.find(rest) else {
                    rest = &rest[rest.len().saturating_sub(delimiter_bytes - 1)..];
                    break;
                };
                (rest, self.is_in_head) = (&rest[at + delimiter_bytes..], true);
            }
            match end_of_head(&rest[..rest.len().min(MAX_HEAD_BYTES)]) {
                Some(end) => {
                    check_head(&rest[..end])?;
                    (rest, self.is_in_head) = (&rest[end..], false);
                }
                None if rest.len() < MAX_HEAD_BYTES => break,
                None => return Err(unreadable(format!("a part's headers do not end within {MAX_HEAD_BYTES} bytes"))),
            }
        }
        self.pending.drain(..self.pending.len() - rest.len());
        Ok(())
    }

    fn finish(&mut self) -> Result<(), HttpError> {
        if self.is_in_head { check_head(&self.pending) } else { Ok(()) }
    }
}

/// Python's `email` ends lines with LF alone. A server that insists on CRLF sees no part after such a delimiter.
fn end_of_head(after_delimiter: &[u8]) -> Option<usize> {
    memmem::find(after_delimiter, if after_delimiter.starts_with(b"\n") { b"\n\n" } else { b"\r\n\r\n" })
}

/// Checks whatever any server could take for the part's name. Rack falls back on `Content-ID`.
fn check_head(head: &[u8]) -> Result<(), HttpError> {
    let head = head.to_ascii_lowercase();
    for (word, sign) in [("name", b'='), ("content-id", b':')] {
        for at in memmem::find_iter(&head, word).filter(|at| !head[..*at].ends_with(b"file")) {
            let rest = head[at + word.len()..].trim_ascii_start();
            match rest.split_first() {
                Some((b'*', rest)) if rest.first().is_some_and(u8::is_ascii_digit) => {
                    return Err(unreadable("a part's name is split in pieces"));
                }
                Some((b'*', rest)) => check_value(rest.trim_ascii_start().strip_prefix(b"=").unwrap_or_default())?,
                Some((first, rest)) if *first == sign => check_value(rest)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn check_value(rest: &[u8]) -> Result<(), HttpError> {
    let start = rest.iter().position(|byte| !byte.is_ascii_whitespace() && !b"\"[]\\".contains(byte));
    let value = rest[start.unwrap_or(rest.len())..].iter().take(MAX_NAME_BYTES);
    let value = value.take_while(|byte| !b"\";,\r\n".contains(byte)).filter(|byte| **byte != b'\\');
    let value = Vec::from_iter(value.copied());
    // The name may stand in single quotes, after RFC 5987's `charset'language'`, or unquoted before a space.
    let mut readings = value.split(|byte| b"' \t".contains(byte));
    readings.try_for_each(|reading| check_name(&Vec::from_iter(percent_decode(reading))))
}
