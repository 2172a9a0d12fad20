//! The names in the enclave's HTTPS protocol, which `docs/front-door.md` describes.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::evidence::Proof;
use crate::token::{decode_part, encode_part};
use crate::{Check, Failure, PublicKey, SigningKey};

pub const VERSION: u32 = 1;
pub const WELL_KNOWN: &str = "/.well-known/strongroom";
pub const MAX_BEARER_BYTES: usize = 32 << 10;
/// How far ahead a key's assertion may expire.
pub const MAX_ASSERTION_LIFE: Duration = Duration::from_mins(10);
/// How far a caller's or an issuer's clock may run ahead of the broker's.
pub const CLOCK_SKEW: Duration = Duration::from_mins(1);
const ASSERTION_TYPE: &str = "strongroom-caller+jwt";

pub mod header {
    /// Only the enclave writes headers that begin with this.
    pub const PREFIX: &str = "strongroom-";
    pub const CALLER: &str = "strongroom-caller";
    pub const CHECK: &str = "strongroom-check";
    pub const CONVERSATION: &str = "strongroom-conversation";
    pub const DECLINED: &str = "strongroom-declined";
    pub const PLACEMENT: &str = "strongroom-placement";
    pub const LABELS: &str = "strongroom-labels";
    pub const LABELS_AT_MOST: &str = "strongroom-labels-at-most";
    pub const RECEIPT: &str = "strongroom-receipt";
}

/// What is served at [`WELL_KNOWN`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub version: u32,
    pub token: String,
    pub proof: Proof,
    /// PEM.
    pub certificate: String,
    /// By their tables' names.
    pub issuers: BTreeMap<String, SignIn>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignIn {
    pub url: String,
    pub audience: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    typ: String,
}

/// The `sub` that a person's token claims. Nothing is verified.
pub fn claimed_subject(token: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Claims {
        sub: String,
    }

    decode_part(str::from_utf8(token).ok()?.split('.').nth(1)?).map(|Claims { sub }| sub)
}

/// The bearer token of a caller that has a key. It is good for one enclave only.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assertion {
    pub iss: PublicKey,
    pub aud: PublicKey,
    /// In seconds since 1970.
    pub exp: u64,
}

impl Assertion {
    pub fn sign(caller: &SigningKey, enclave: PublicKey, exp: u64) -> String {
        let header = Header { alg: "EdDSA".into(), typ: ASSERTION_TYPE.into() };
        let claims = Self { iss: caller.public(), aud: enclave, exp };
        let signed = format!("{}.{}", encode_part(&header), encode_part(&claims));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(caller.sign(signed.as_bytes())))
    }

    /// Whether the token says that it is one.
    pub fn is_one(token: &str) -> bool {
        let header = token.split('.').next().and_then(decode_part::<Header>);
        header.is_some_and(|header| header.alg == "EdDSA" && header.typ == ASSERTION_TYPE)
    }

    /// Returns the key that made it for this enclave. Says nothing of whether that key is a caller's.
    pub fn check(token: &str, enclave: PublicKey, now: u64) -> Result<PublicKey, Failure> {
        let refused = |fault: &str| Failure::refused(Check::Bearer, format!("the caller's assertion {fault}"));
        let parts = token.rsplit_once('.').filter(|_| Self::is_one(token)).and_then(|(signed, signature)| {
            Some((signed, decode_part::<Self>(signed.split_once('.')?.1)?, URL_SAFE_NO_PAD.decode(signature).ok()?))
        });
        let (signed, claims, signature) = parts.ok_or_else(|| refused("is not a JWT with `iss`, `aud` and `exp`"))?;
        if !claims.iss.signed(signed.as_bytes(), &signature) {
            return Err(refused("is not signed by the key in `iss`"));
        }
        if claims.aud != enclave {
            return Err(refused("is for another enclave; check this one, and sign anew"));
        }
        if claims.exp <= now || claims.exp > now + (MAX_ASSERTION_LIFE + CLOCK_SKEW).as_secs() {
            let message =
                "the caller's assertion has expired, or lasts over 10 minutes; check the clock, and sign anew";
            return Err(Failure::refused(Check::BearerExpired, message));
        }
        Ok(claims.iss)
    }
}
