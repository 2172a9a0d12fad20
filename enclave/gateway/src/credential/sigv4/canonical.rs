//! The form of a request that is signed.

use http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, percent_decode, percent_encode};
use zeroize::Zeroizing;

use crate::encoding::RESERVED;

const RESERVED_BUT_SLASH: &AsciiSet = &RESERVED.remove(b'/');

pub(crate) struct Canonical {
    /// It has the session token.
    pub(super) text: Zeroizing<Vec<u8>>,
    pub(super) names: String,
}

impl Canonical {
    /// `payload` is the body's SHA-256, or one of the words that stand in its place.
    pub(crate) fn new(
        method: &str,
        target: &str,
        is_s3: bool,
        headers: &HeaderMap,
        is_signed: impl Fn(&HeaderName) -> bool,
        payload: &str,
    ) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut text = format!("{method}\n{}\n{}\n", self::path(path, is_s3), self::query(query)).into_bytes();
        let mut names = Vec::from_iter(headers.keys().filter(|name| is_signed(name)).map(HeaderName::as_str));
        names.sort_unstable();
        for name in &names {
            let values = Vec::from_iter(headers.get_all(*name).iter().map(|value| single_spaced(value.as_bytes())));
            text.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
        }
        let names = names.join(";");
        text.extend(format!("\n{names}\n{payload}").bytes());
        Self { text: text.into(), names }
    }
}

/// S3 signs an object's key, encoded once. The other services tidy the path as it was sent, and encode it again.
fn path(sent: &str, is_s3: bool) -> String {
    if is_s3 {
        return percent_encode(&Vec::from_iter(percent_decode(sent.as_bytes())), RESERVED_BUT_SLASH).to_string();
    }
    let mut kept = Vec::new();
    for segment in sent.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    let end = if sent.ends_with('/') && !kept.is_empty() { "/" } else { "" };
    percent_encode(format!("/{}{end}", kept.join("/")).as_bytes(), RESERVED_BUT_SLASH).to_string()
}

fn query(sent: &str) -> String {
    let encode = |part: &str| {
        let decoded = Vec::from_iter(percent_decode(part.replace('+', " ").as_bytes()));
        percent_encode(&decoded, RESERVED).to_string()
    };
    let pairs = sent.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs = Vec::from_iter(pairs.map(|(name, value)| [encode(name), encode(value)]));
    pairs.sort_unstable();
    Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
}

fn single_spaced(value: &[u8]) -> Vec<u8> {
    Vec::from_iter(value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())).join(&b' ')
}
