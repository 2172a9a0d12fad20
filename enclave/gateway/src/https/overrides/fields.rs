//! The names in a form, and at the top of a JSON object, read in constant memory wherever the chunks' borders fall.

use super::{HttpError, Reader, check_name, unreadable};

/// Longer than any name that is looked for.
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
struct Name(Vec<u8>);

impl Name {
    fn push(&mut self, byte: u8) {
        // Servers drop any amount of this.
        let is_padding = self.0.is_empty() && b" []".contains(&byte);
        if !is_padding && self.0.len() < MAX_NAME_BYTES {
            self.0.push(byte);
        }
    }
}

/// The digits of an escape such as `%5f` or `\u005f`.
struct Escape {
    digits_left: u8,
    value: u32,
}

impl Escape {
    /// Takes a digit into the escape under way. Returns false if there is none, or this is no digit.
    fn continues(escape: &mut Option<Self>, byte: u8, name: &mut Name) -> bool {
        let Some(Self { digits_left, value }) = escape.take() else { return false };
        let Some(digit) = char::from(byte).to_digit(16) else {
            name.push(b'?');
            return false;
        };
        match (digits_left - 1, value << 4 | digit) {
            (0, value) => name.push(value.try_into().unwrap_or(b'?')),
            (digits_left, value) => *escape = Some(Self { digits_left, value }),
        }
        true
    }
}

#[derive(Default)]
pub(super) struct Form {
    name: Name,
    escape: Option<Escape>,
    is_in_value: bool,
}

impl Reader for Form {
    fn push(&mut self, mut bytes: &[u8]) -> Result<(), HttpError> {
        loop {
            if self.is_in_value {
                bytes = &bytes[memchr::memchr2(b'&', b';', bytes).unwrap_or(bytes.len())..];
            }
            let Some(&byte) = bytes.split_off_first() else { return Ok(()) };
            match byte {
                _ if Escape::continues(&mut self.escape, byte, &mut self.name) => {}
                b'&' | b';' => {
                    self.name.0.clear();
                    self.is_in_value = false;
                }
                b'=' => {
                    check_name(&self.name.0)?;
                    self.is_in_value = true;
                }
                b'%' => self.escape = Some(Escape { digits_left: 2, value: 0 }),
                b'+' => self.name.push(b' '),
                _ => self.name.push(byte),
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Json {
    depth: u64,
    /// The last string at the top level.
    name: Name,
    escape: Option<Escape>,
    place: Place,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    InString,
    AfterBackslash,
    /// Ruby's parser and others take comments, and a quote in one opens no string.
    AfterSlash,
    InLineComment,
    InBlockComment,
    AfterStar,
}

impl Reader for Json {
    fn push(&mut self, mut bytes: &[u8]) -> Result<(), HttpError> {
        loop {
            if self.place == Place::InString && (self.depth != 1 || self.name.0.len() == MAX_NAME_BYTES) {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
            let Some(&byte) = bytes.split_off_first() else { return Ok(()) };
            match (self.place, byte) {
                _ if Escape::continues(&mut self.escape, byte, &mut self.name) => {}
                (Place::Outside, b'{' | b'[') => self.depth += 1,
                (Place::Outside, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (Place::Outside, b':') if self.depth == 1 => check_name(&self.name.0)?,
                (Place::Outside, b'"') => {
                    self.name.0.clear();
                    self.place = Place::InString;
                }
                (Place::Outside, b'/') => self.place = Place::AfterSlash,
                (Place::Outside, 0) if self.depth == 1 => return Err(unreadable("it is JSON in UTF-16 or UTF-32")),
                (Place::Outside, _) => {}
                (Place::AfterSlash, b'/') => self.place = Place::InLineComment,
                (Place::AfterStar, b'/') | (Place::InLineComment, b'\n') => self.place = Place::Outside,
                (Place::InBlockComment | Place::AfterStar, b'*') => self.place = Place::AfterStar,
                (Place::AfterSlash, b'*') | (Place::InBlockComment | Place::AfterStar, _) => {
                    self.place = Place::InBlockComment;
                }
                (Place::AfterSlash, _) => self.place = Place::Outside,
                (Place::InLineComment, _) => {}
                (Place::InString, b'"') => self.place = Place::Outside,
                (Place::InString, b'\\') => self.place = Place::AfterBackslash,
                (Place::InString, _) => self.name.push(byte),
                (Place::AfterBackslash, _) => {
                    self.place = Place::InString;
                    match byte {
                        b'u' => self.escape = Some(Escape { digits_left: 4, value: 0 }),
                        _ => self.name.push(b'?'),
                    }
                }
            }
        }
    }
}
