use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use zeroize::Zeroizing;

/// A credential. It prints as a marker, is wiped on drop, and refuses to be written as JSON or TOML.
pub struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    pub const MAX_BYTES: usize = 64 << 10;

    pub fn new(value: Vec<u8>) -> Self {
        Self(Zeroizing::new(value))
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// Editors, `echo` and pasting add a byte order mark or blank space around a value. One of several lines, such as a
    /// PEM key, keeps its last line's break, which OpenSSH insists on. One that is not text is left as it is.
    pub fn as_typed(&self) -> Self {
        let Ok(text) = str::from_utf8(self.expose()) else { return Self::new(self.expose().into()) };
        let is_blank = |character: char| character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}');
        let text = text.trim_start_matches(is_blank);
        let (core, after) = text.split_at(text.trim_end_matches(is_blank).len());
        let ending = ["\r\n", "\n"].into_iter().find(|ending| core.contains(ending) && after.contains(ending));
        Self::new([core, ending.unwrap_or_default()].concat().into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return Err(ser::Error::custom("a secret travels only in a channel's binary frames"));
        }
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_bytes::deserialize(deserializer).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::Secret;

    #[test]
    fn cannot_be_printed_or_logged_as_json() {
        let secret = Secret::new(b"canary".to_vec());
        assert_eq!(format!("{secret:?}"), "<secret>");
        assert!(serde_json::to_string(&secret).is_err());
    }

    #[test]
    fn drops_only_what_an_editor_adds() {
        let read = |saved: &[u8]| Secret::new(saved.into()).as_typed().expose().to_vec();
        for saved in ["a b", "a b\n", "a b\r\n", "\u{feff}a b\r\n\r\n", " a b \n", "\n\ta b\n  \n", "a b\u{a0}"] {
            assert_eq!(read(saved.as_bytes()), b"a b");
        }
        assert_eq!(read(b"line\nline\n"), b"line\nline\n");
        assert_eq!(read(b"\r\nline\r\nline \r\n \r\n"), b"line\r\nline\r\n");
        assert_eq!(read(b"\xff\x00\n"), b"\xff\x00\n");
    }
}
