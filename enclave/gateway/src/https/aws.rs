//! A tool signs its request to AWS with stand-in keys. The gateway keeps that signature's scope, and signs again.

use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::request::Parts;
use http::{HeaderName, HeaderValue, header};
use http_body_util::BodyExt;
use strongroom_protocol::Check;
use strongroom_protocol::rules::without_field;
use tokio::sync::OwnedSemaphorePermit;

use super::error::HttpError;
use super::message::{Body, streamed};
use super::places;
use crate::credential::sigv4::{Canonical, ChunkSigner, Keys, Scope, sha256};

const CONTENT_HASH: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const UNSIGNED: &str = "UNSIGNED-PAYLOAD";
const SIGNED_CHUNKS: [&str; 2] = ["STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"];
/// The parameters of a presigned URL.
const PRESIGNING: [&str; 7] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

/// How a request will be signed.
pub(super) struct Signing {
    scope: Scope,
    /// What stands for the body. `None` if the gateway must hash it.
    payload: Option<String>,
    /// For the chunk that is being signed.
    pub(super) memory: Option<OwnedSemaphorePermit>,
}

fn refused(message: &str) -> HttpError {
    HttpError::forbidden(Check::AwsSignature, message)
}

impl Signing {
    /// Takes the tool's own signature out of the request.
    pub(super) fn take(head: &mut Parts, host: &str) -> Result<Self, HttpError> {
        let scope = scope_of(head, host).ok_or_else(|| {
            refused("the gateway cannot tell its region and service; sign it by Signature Version 4, with any keys")
        })?;
        head.headers.remove(header::AUTHORIZATION);
        if let Some(query) = head.uri.query().filter(|query| query.contains("X-Amz-Signature=")) {
            let rest = PRESIGNING.iter().fold(query.as_bytes().to_vec(), |query, name| without_field(&query, name));
            let target = format!("{}?{}", head.uri.path(), String::from_utf8_lossy(&rest));
            places::set_target(head, target.trim_end_matches('?').into())?;
        }
        let mut this = Self { scope, payload: None, memory: None };
        // S3 needs the header, and TLS protects the body.
        if this.is_s3() {
            head.headers.entry(CONTENT_HASH).or_insert(HeaderValue::from_static(UNSIGNED));
        }
        this.payload = match Vec::from_iter(head.headers.get_all(CONTENT_HASH).iter().map(HeaderValue::to_str))[..] {
            [] => None,
            [Ok(stated)] if can_be_signed(stated) => Some(stated.into()),
            _ => {
                return Err(refused(
                    "the gateway cannot sign what its `x-amz-content-sha256` stands for, such as events",
                ));
            }
        };
        Ok(this)
    }

    pub(super) fn service(&self) -> &str {
        &self.scope.service
    }

    fn is_s3(&self) -> bool {
        matches!(self.service(), "s3" | "s3express" | "s3-outposts" | "s3-object-lambda")
    }

    pub(super) fn needs_body(&self) -> bool {
        self.payload.is_none()
    }

    pub(super) fn has_signed_chunks(&self) -> bool {
        self.payload.as_deref().is_some_and(|payload| SIGNED_CHUNKS.contains(&payload))
    }

    /// The head must not change after this. `held` is the whole body, if [`Self::needs_body`].
    pub(super) fn sign(self, keys: &Keys, head: &mut Parts, body: Body, held: &[u8], now: u64) -> Body {
        let mut signer = keys.begin(&mut head.headers, &self.scope, now);
        let is_signed = |name: &HeaderName| {
            matches!(name.as_str(), "host" | "content-type" | "content-md5") || name.as_str().starts_with("x-amz-")
        };
        let payload = self.payload.clone().unwrap_or_else(|| sha256(held));
        let (method, target) = (head.method.as_str(), places::target(head));
        let request = Canonical::new(method, target, self.is_s3(), &head.headers, is_signed, &payload);
        signer.authorize(&mut head.headers, &request);
        if self.has_signed_chunks() { sign_chunks(body, ChunkSigner::new(signer), self.memory) } else { body }
    }
}

fn can_be_signed(payload: &str) -> bool {
    let is_hash = payload.len() == 64 && payload.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash || matches!(payload, UNSIGNED | "STREAMING-UNSIGNED-PAYLOAD-TRAILER") || SIGNED_CHUNKS.contains(&payload)
}

fn sign_chunks(body: Body, signer: ChunkSigner, memory: Option<OwnedSemaphorePermit>) -> Body {
    let signed = stream::try_unfold(Some((body.into_data_stream(), signer, memory)), |state| async move {
        let Some((mut body, mut signer, memory)) = state else { return Ok(None) };
        Ok(Some(match body.try_next().await? {
            Some(bytes) => (signer.push(&bytes).map_err(refused)?, Some((body, signer, memory))),
            None => (signer.finish().map_err(refused)?, None),
        }))
    });
    streamed(signed.boxed())
}

/// From the tool's signature, or else from a host of AWS.
fn scope_of(head: &Parts, host: &str) -> Option<Scope> {
    let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let credential = match head.headers.get(header::AUTHORIZATION) {
        Some(value) => {
            let (_, rest) = value.to_str().ok()?.strip_prefix("AWS4-HMAC-SHA256 ")?.split_once("Credential=")?;
            rest.split([',', ' ']).next()?.into()
        }
        None => match query.find(|(name, _)| name == "X-Amz-Credential") {
            Some((_, credential)) => credential,
            None => return scope_of_host(host),
        },
    };
    let is_word = |word: &str| {
        word.len() <= 64 && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    match Vec::from_iter(credential.rsplit('/').take(3))[..] {
        ["aws4_request", service, region] if is_word(service) && is_word(region) => {
            Some(Scope { region: region.into(), service: service.into() })
        }
        _ => None,
    }
}

/// Such as `b.s3.eu-west-1.amazonaws.com`, `d.eu-west-1.es.amazonaws.com` or `iam.amazonaws.com`.
fn scope_of_host(host: &str) -> Option<Scope> {
    let labels = Vec::from_iter(host.strip_suffix(".amazonaws.com")?.rsplit('.').take(2));
    let is_region =
        |label: &str| label.matches('-').count() >= 2 && label.ends_with(|last: char| last.is_ascii_digit());
    let (region, service) = match labels[..] {
        [region, service] if is_region(region) => (region, service),
        [service, region] if is_region(region) && service != "s3" => (region, service),
        [service, ..] => ("us-east-1", service),
        [] => return None,
    };
    Some(Scope { region: region.into(), service: service.into() })
}
