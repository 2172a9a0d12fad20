//! Knows a private key by its contents.

use std::path::Path;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::values::in_base64;

/// How far past its label a key's body may lie, behind headers such as `DEK-Info`.
pub(super) const REACH_BYTES: usize = 512;
/// PEM, OpenPGP and SSH2 armour, and age.
const LABELS: [&str; 4] = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PRIVATE KEY ----", "AGE-SECRET-KEY-1"];
/// Just under the shortest line of a body. Code that only names a label has no such run after it.
const BODY_BYTES: usize = 58;
/// As DER has them: PKCS #12's two bags for keys, and the protection of a key in a Java store.
const KEY_BAGS: [&[u8]; 3] = [
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
];
/// The arc of PKCS #5, whose schemes encrypt a PKCS #8 key.
const PKCS5: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05";
const MAX_KEY_FILE_BYTES: usize = 64 << 10;

/// The labels, and after them PEM's label in base64, which is how Kubernetes holds keys.
static SEARCH: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let encoded = in_base64(LABELS[0].as_bytes());
    let patterns = LABELS.iter().map(|label| label.as_bytes()).chain(encoded.iter().map(|form| &form[..]));
    AhoCorasick::new(patterns).expect("the labels are few")
});

/// Where a key in text form stands among other text, as in JSON, YAML or source code.
pub(super) fn find_in_text(text: &[u8]) -> Option<usize> {
    let found = SEARCH.find_iter(text).find(|found| {
        let (before, after) = (&text[found.start().saturating_sub(32)..found.start()], &text[found.end()..]);
        let is_encoded = found.pattern().as_usize() >= LABELS.len();
        is_encoded || !contains(before, b"END ") && has_body(&after[..after.len().min(REACH_BYTES)])
    });
    found.map(|found| found.start())
}

fn has_body(text: &[u8]) -> bool {
    let end = text.windows(4).position(|window| window == b"----").unwrap_or(text.len());
    // A backslash may escape a line break or a slash.
    let mut runs = text[..end].split(|byte| !byte.is_ascii_alphanumeric() && !b"+/\\".contains(byte));
    runs.any(|run| run.len() >= BODY_BYTES && run.iter().any(u8::is_ascii_digit))
}

/// Whether the whole file is a key, or a store of keys.
pub(super) fn is_key_file(path: &Path, contents: &[u8]) -> bool {
    if contents.len() > MAX_KEY_FILE_BYTES {
        return false;
    }
    let text = crate::disk::without_bom(contents).trim_ascii();
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    is_binary_key(contents)
        || text.starts_with(b"PuTTY-User-Key-File-")
        || text.starts_with(b"M") && decoded(text).is_some_and(|der| is_binary_key(&der))
        || text.starts_with(b"{") && serde_json::from_slice(text).is_ok_and(|json| has_private_jwk(&json))
        || matches!(&*extension, "gpg" | "pgp" | "key") && is_openpgp_secret(contents)
        || extension == "key" && is_bare_key(path, text)
}

fn decoded(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD.decode(Vec::from_iter(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()))).ok()
}

fn is_binary_key(bytes: &[u8]) -> bool {
    let has_key_bag = || KEY_BAGS.iter().any(|bag| contains(bytes, bag));
    match sequence(bytes) {
        // A version, and then what PKCS #8, PKCS #1 and SEC 1 each put first.
        Some([2, 1, 0 | 1, 0x30, _, 6, ..] | [2, 1, 0, 2, ..] | [2, 1, 1, 4, 28..=66, ..]) => true,
        Some([2, 1, 3, ..]) => has_key_bag(),
        Some(inner) => sequence(inner).is_some_and(|algorithm| algorithm.starts_with(PKCS5)),
        None => bytes.starts_with(b"\xfe\xed\xfe\xed") && has_key_bag(),
    }
}

/// What follows the header of a DER sequence.
fn sequence(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [0x30, 0..=0x80, rest @ ..] | [0x30, 0x81, _, rest @ ..] | [0x30, 0x82, _, _, rest @ ..] => Some(rest),
        _ => None,
    }
}

/// RFC 7517. The parser's limit on nesting bounds the recursion.
fn has_private_jwk(json: &Value) -> bool {
    match json {
        Value::Object(members) => {
            let is_key = json["kty"].is_string() && (json["d"].is_string() || json["k"].is_string());
            is_key || members.values().any(has_private_jwk)
        }
        Value::Array(items) => items.iter().any(has_private_jwk),
        _ => false,
    }
}

/// RFC 9580: a first packet with tag 5, in the old framing or the new.
fn is_openpgp_secret(bytes: &[u8]) -> bool {
    matches!(bytes, [0x94 | 0xc5, _, 4..=6, ..] | [0x95 | 0xc5, _, _, 4..=6, ..])
}

/// One long word of hex or base64, such as a broker's `storage.key`.
fn is_bare_key(path: &Path, text: &[u8]) -> bool {
    let is_public = path.file_name().unwrap_or_default().to_string_lossy().contains("pub");
    !is_public && text.len() >= 32 && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn a_key_is_found_among_any_text_and_a_lone_label_is_not(before in "[a-z \n\"=]{0,80}", after in "[a-z \n\"]{0,80}") {
            let label = format!("{before}-----BEGIN PRIVATE KEY-----");
            let key = format!("{label}\\n{}{after}", "Ab1/".repeat(16));
            prop_assert!(find_in_text(key.as_bytes()).is_some());
            prop_assert!(find_in_text(STANDARD.encode(&key).as_bytes()).is_some());
            prop_assert!(find_in_text((label + &after).as_bytes()).is_none());
        }
    }
}
