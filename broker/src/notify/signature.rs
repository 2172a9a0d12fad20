//! The symmetric signatures of Standard Webhooks 1.0.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use strongroom_protocol::Secret;
use zeroize::Zeroizing;

const KEY_BYTES: std::ops::RangeInclusive<usize> = 24..=64;

/// Shared with a webhook's receiver.
pub struct WebhookKey(hmac::Key);

impl WebhookKey {
    /// From 24 to 64 bytes in base64, with or without `whsec_` before them.
    pub fn parse(text: &Secret) -> Option<Self> {
        let text = text.expose().strip_prefix(b"whsec_").unwrap_or(text.expose());
        // `base64` and `openssl` break long lines.
        let text = Zeroizing::new(Vec::from_iter(text.iter().copied().filter(|byte| !byte.is_ascii_whitespace())));
        let bytes = Zeroizing::new(STANDARD.decode(&*text).ok()?);
        KEY_BYTES.contains(&bytes.len()).then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes)))
    }
}

/// The value of `webhook-signature`. A receiver needs only one of the keys, so they can be changed without a gap.
pub(super) fn sign(keys: &[WebhookKey], id: &str, seconds: u64, body: &str) -> String {
    let signed = format!("{id}.{seconds}.{body}");
    let signature = |key: &WebhookKey| format!("v1,{}", STANDARD.encode(hmac::sign(&key.0, signed.as_bytes())));
    Vec::from_iter(keys.iter().map(signature)).join(" ")
}
