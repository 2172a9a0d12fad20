//! Recognising a secret's value or a caller's key, whatever it is called.

use serde::{Deserialize, Serialize};
use strongroom_protocol::{Digest, PublicKey, Secret};
use zeroize::Zeroizing;

/// Two passphrases may end in the same short word. Two tokens of these lengths are the same token.
const MIN_BYTES_AFTER_SCHEME: usize = 8;
const MIN_BYTES_AFTER_LABEL: usize = 12;
const QUOTES: [char; 2] = ['"', '\''];

/// It can confirm a guess at a value, so it has no `Debug` and is stored only sealed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Fingerprint(pub(super) Digest);

impl Fingerprint {
    /// Callers' values are kept under the secret's name, and follow no rename. So the name can stand for them.
    pub(super) fn of_callers_values(secret: &str) -> Self {
        Self(Digest::of_parts([b"per_caller\0", secret.as_bytes()]))
    }
}

impl From<&PublicKey> for Fingerprint {
    fn from(key: &PublicKey) -> Self {
        Self(Digest::of(&key.0))
    }
}

impl From<&Secret> for Fingerprint {
    /// Blank space, quotes, a scheme such as `Bearer` and a label such as `id:` do not make it another credential.
    fn from(secret: &Secret) -> Self {
        let Ok(text) = str::from_utf8(secret.expose()) else { return Self(Digest::of(secret.expose().trim_ascii())) };
        let words = text.split(is_blank).map(|word| word.trim_matches(QUOTES));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let credential = Zeroizing::new(match words[..] {
            [token] => without_label(token).into(),
            [ref before @ .., token] if is_preamble(before) && token.len() >= MIN_BYTES_AFTER_SCHEME => {
                without_label(token).into()
            }
            _ => words.concat(),
        });
        Self(Digest::of(credential.as_bytes()))
    }
}

/// The X of `id:X` or `token="X"`.
///
/// The gateway masks whatever follows the last sign. That would be wrong here wherever the secret comes first, as in
/// `X:x-oauth-basic` or a database's URL: the value that replaces a revoked one would count as revoked too.
fn without_label(word: &str) -> &str {
    let mut signs = word.trim_end_matches('=').match_indices([':', '=']);
    let (Some((at, _)), None) = (signs.next(), signs.next()) else { return word };
    let rest = word[at + 1..].trim_matches(QUOTES);
    let is_token = rest.len() > at || rest.contains(|character: char| character.is_ascii_digit());
    if is_token && rest.len() >= MIN_BYTES_AFTER_LABEL { rest } else { word }
}

/// With the byte order mark and the zero-width space, which copying and pasting bring along.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}')
}

/// A scheme, a header's name, or both.
fn is_preamble(words: &[&str]) -> bool {
    let is_name = |word: &str| {
        let stem = word.strip_suffix(|last: char| last == ':' || last.is_ascii_digit()).unwrap_or(word);
        stem.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
    };
    match words {
        [word] => is_name(word),
        [header, scheme] => header.ends_with(':') && is_name(header) && is_name(scheme),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_same(one: &[u8], other: &[u8]) -> bool {
        Fingerprint::from(&Secret::new(one.into())) == Fingerprint::from(&Secret::new(other.into()))
    }

    #[test]
    fn a_value_is_known_however_it_was_pasted() {
        let spaced =
            ["X ", "\tX\r\n", "\u{feff}X\u{a0}", "\"X\"\n", "Bearer X", "token  X ", "Bearer \"X\"", "OAuth2 X"];
        let labelled = ["Token token=X", "Token token=\"X\"", "id:X", "ada@mail.example:X", "Authorization: Bearer X"];
        for pasted in spaced.into_iter().chain(labelled) {
            for token in ["tok_0123456789abcdef", "0123456789ab", "MDEyMzQ1Njc4OQ=="] {
                assert!(are_same(token.as_bytes(), pasted.replace('X', token).as_bytes()), "{token} as {pasted:?}");
            }
        }
        assert!(are_same(b"first line\nsecond line\n", b"first line\r\nsecond line"));
        assert!(are_same(b"\xff\x01", b"\xff\x01\n"));
    }

    #[test]
    fn other_values_are_told_apart() {
        assert!(!are_same(b"open sesame", b"close sesame"));
        assert!(!are_same(b"tok_0123456789abcdef", b"tok_0123456789abcdeF"));
        for shape in ["X:x-oauth-basic", "postgres://app:X@db:5432/production", "Password=X;Database=production-01"] {
            let [old, new] = ["0123456789abcdef", "fedcba9876543210"].map(|token| shape.replace('X', token));
            assert!(!are_same(old.as_bytes(), new.as_bytes()), "{shape}");
        }
        assert!(!are_same(b"\xff\x01", b"\xfe\x01"));
    }
}
