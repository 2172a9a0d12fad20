//! Recognising a secret's value or a caller's key, whatever it is called.

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, PublicKey, Secret};
use zeroize::Zeroizing;

/// Two passphrases may end in the same word. Two tokens of this length are the same token.
const MIN_TOKEN_BYTES: usize = 16;

/// It can confirm a guess at a value, so it has no `Debug` and is stored only sealed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Fingerprint(Digest);

impl From<&PublicKey> for Fingerprint {
    fn from(key: &PublicKey) -> Self {
        Self(Digest::of(&key.0))
    }
}

impl From<&Secret> for Fingerprint {
    /// Blank space, quotes around the value and a scheme such as `Bearer` do not make it another credential.
    fn from(secret: &Secret) -> Self {
        let Ok(text) = str::from_utf8(secret.expose()) else { return Self(Digest::of(secret.expose().trim_ascii())) };
        let text = text.trim_matches(|character| is_blank(character) || matches!(character, '"' | '\''));
        let words = Vec::from_iter(text.split(is_blank).filter(|word| !word.is_empty()));
        let credential = Zeroizing::new(match words[..] {
            [scheme, token] if is_scheme(scheme) && token.len() >= MIN_TOKEN_BYTES => token.into(),
            _ => words.concat(),
        });
        Self(Digest::of(credential.as_bytes()))
    }
}

/// With the byte order mark and the zero-width space, which copying and pasting bring along.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}')
}

fn is_scheme(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_same(one: &[u8], other: &[u8]) -> bool {
        Fingerprint::from(&Secret::new(one.into())) == Fingerprint::from(&Secret::new(other.into()))
    }

    #[test]
    fn a_value_is_known_however_it_was_pasted() {
        for pasted in ["X ", "\tX\r\n", "\u{feff}X\u{a0}", "\"X\"\n", "Bearer X", "token  X "] {
            let token = "tok_0123456789abcdef";
            assert!(are_same(token.as_bytes(), pasted.replace('X', token).as_bytes()), "{pasted:?}");
        }
        assert!(are_same(b"first line\nsecond line\n", b"first line\r\nsecond line"));
        assert!(are_same(b"\xff\x01", b"\xff\x01\n"));
    }

    #[test]
    fn other_values_are_told_apart() {
        assert!(!are_same(b"open sesame", b"close sesame"));
        assert!(!are_same(b"tok_0123456789abcdef", b"tok_0123456789abcdeF"));
        assert!(!are_same(b"\xff\x01", b"\xfe\x01"));
    }
}
