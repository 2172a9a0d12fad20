//! AWS's Signature Version 4, as its IAM user guide describes it.

mod canonical;
mod chunks;
mod rds;
#[cfg(test)]
mod tests;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use zeroize::Zeroizing;

pub(crate) use canonical::Canonical;
pub(crate) use chunks::{ChunkSigner, MAX_CHUNK_BYTES};
pub(super) use rds::RdsLogin;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const DATE: HeaderName = HeaderName::from_static("x-amz-date");
const SESSION_TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");

pub(crate) struct Keys {
    id: Zeroizing<String>,
    secret: Zeroizing<Vec<u8>>,
    session_token: Option<HeaderValue>,
}

/// What a signature is good for. Both are plain words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) region: String,
    pub(crate) service: String,
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

impl Keys {
    pub(crate) fn new(id: &[u8], secret: &[u8], session_token: Option<&[u8]>) -> Result<Self, &'static str> {
        if id.is_empty() || !id.iter().all(|byte| byte.is_ascii_graphic() && !b"/,".contains(byte)) {
            return Err(
                "its `key_id` has a space, `/`, `,` or a character that is not ASCII; correct it at its source",
            );
        }
        Ok(Self {
            id: String::from_utf8_lossy(id).into_owned().into(),
            secret: secret.to_vec().into(),
            session_token: session_token.map(|token| super::header::value(&[token])).transpose()?,
        })
    }

    /// The broker joins the three parts with tabs.
    pub(super) fn federated(value: &[u8]) -> Result<Self, &'static str> {
        match Vec::from_iter(value.split(|byte| *byte == b'\t'))[..] {
            [id, secret, token] => Self::new(id, secret, Some(token)),
            _ => Err("it is not federated with AWS, so its `auth` needs a `key_id`"),
        }
    }

    /// Adds the headers that a signature needs besides itself. `now` is in seconds since 1970.
    pub(crate) fn begin(&self, headers: &mut HeaderMap, scope: &Scope, now: u64) -> Signer {
        let time = jiff::Timestamp::from_second(now as i64).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ").to_string();
        headers.insert(DATE, HeaderValue::from_str(&time).expect("a time is digits and letters"));
        headers.remove(SESSION_TOKEN);
        headers.extend(self.session_token.clone().map(|token| (SESSION_TOKEN, token)));
        let steps = [&time[..8], &scope.region, &scope.service, "aws4_request"];
        let first = hmac::Key::new(hmac::HMAC_SHA256, &Zeroizing::new([b"AWS4", &self.secret[..]].concat()));
        let derive = |key, step: &&str| hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&key, step.as_bytes()).as_ref());
        let (key, scope) = (steps.iter().fold(first, derive), steps.join("/"));
        Signer { id: self.id.clone(), key, time, scope, last: String::new() }
    }
}

/// Signs one request, and then the chunks of its body.
pub(crate) struct Signer {
    id: Zeroizing<String>,
    key: hmac::Key,
    time: String,
    scope: String,
    /// The newest signature, which the next one covers.
    last: String,
}

impl Signer {
    fn sign(&mut self, suffix: &str, lines: &[&str]) {
        let text = format!("{ALGORITHM}{suffix}\n{}\n{}\n{}", self.time, self.scope, lines.join("\n"));
        self.last = hex::encode(hmac::sign(&self.key, text.as_bytes()));
    }

    pub(crate) fn authorize(&mut self, headers: &mut HeaderMap, request: &Canonical) {
        self.sign("", &[&sha256(&request.text)]);
        let Self { id, scope, last, .. } = self;
        let value =
            format!("{ALGORITHM} Credential={}/{scope}, SignedHeaders={}, Signature={last}", **id, request.names);
        headers
            .insert(header::AUTHORIZATION, super::header::value(&[value.as_bytes()]).expect("each part is printable"));
    }
}
