//! A person's token: a JWT that their issuer signed (OpenID Connect Core 1.0, section 3.1.3.7).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use strongroom_protocol::deployment::Issuer;
use strongroom_protocol::front_door::{CLOCK_SKEW, MAX_BEARER_BYTES};
use strongroom_protocol::{Check, Failure};

use super::keys::KeySet;

const MAX_SUBJECT_BYTES: usize = 255;

pub(super) struct Unverified<'a> {
    header: Header,
    claims: Map<String, Value>,
    signed: &'a str,
    signature: Vec<u8>,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

/// Claims that an issuer's key has signed.
pub(super) struct Verified<'a>(&'a Map<String, Value>);

fn refused(fault: &str) -> Failure {
    Failure::refused(Check::Bearer, format!("the person's token {fault}"))
}

pub(super) fn expired() -> Failure {
    Failure::refused(Check::BearerExpired, "the person's token has expired, or is not valid yet; sign in again")
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

impl<'a> Unverified<'a> {
    pub(super) fn parse(token: &'a str) -> Result<Self, Failure> {
        let parse = || {
            let (signed, signature) = token.rsplit_once('.').filter(|_| token.len() <= MAX_BEARER_BYTES)?;
            let (header, claims) = signed.split_once('.')?;
            let header = decode::<Header>(header).filter(|header| header.crit.is_none())?;
            Some(Self { header, claims: decode(claims)?, signed, signature: URL_SAFE_NO_PAD.decode(signature).ok()? })
        };
        parse().ok_or_else(|| refused("is not a signed JWT of up to 32 KiB; use the ID token of a sign-in"))
    }

    pub(super) fn issuer(&self) -> &str {
        self.claims.get("iss").and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn verify(&self, keys: &KeySet) -> Result<Verified<'_>, Failure> {
        let Header { alg, kid, .. } = &self.header;
        let is_signed = keys.signed(kid.as_deref(), alg, self.signed.as_bytes(), &self.signature);
        is_signed.then_some(Verified(&self.claims)).ok_or_else(|| refused("is not signed by a key of its issuer"))
    }
}

impl<'a> Verified<'a> {
    /// The person's `sub`, and when the token expires. Times are seconds since 1970.
    pub(super) fn admit(&self, issuer: &Issuer, now: u64) -> Result<(&'a str, u64), Failure> {
        let claims = self.0;
        let holds = |name: &str, value: &Value| {
            claims.get(name).is_some_and(|own| own == value || own.as_array().is_some_and(|own| own.contains(value)))
        };
        if !holds("aud", &issuer.audience.as_str().into()) {
            return Err(refused(&format!("is not for the audience `{}`", issuer.audience)));
        }
        // A logout token has all that an ID token has, and says the opposite.
        if claims.contains_key("events") {
            return Err(refused("tells of an event, and is no ID token"));
        }
        let subject = claims.get("sub").and_then(Value::as_str);
        let subject = subject.filter(|subject| (1..=MAX_SUBJECT_BYTES).contains(&subject.len()));
        let subject = subject.ok_or_else(|| refused("has no `sub` of up to 255 bytes"))?;
        let time = |name| claims.get(name).and_then(Value::as_f64).map(|seconds| seconds as u64);
        let expires = time("exp").ok_or_else(|| refused("has no `exp`"))?;
        let begins = time("nbf").max(time("iat")).unwrap_or_default();
        if expires <= now || begins > now + CLOCK_SKEW.as_secs() {
            return Err(expired());
        }
        match issuer.claims.iter().find(|(name, values)| !values.iter().any(|value| holds(name, value))) {
            Some((name, _)) => {
                let message = format!("this person's `{name}` is none of those in `claims` under [callers]");
                Err(Failure::refused(Check::Claims, message))
            }
            None => Ok((subject, expires)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..ProptestConfig::default() })]

        #[test]
        fn no_token_passes_for_one_that_a_key_signed(
            alg in "none|HS256|RS256|PS256|ES256|EdDSA",
            number in "[A-Za-z0-9_-]{0,64}",
            signature in proptest::collection::vec(any::<u8>(), 0..80),
        ) {
            let key = |kty, crv| serde_json::json!({ "kty": kty, "crv": crv, "n": number, "e": number, "x": number, "y": number });
            let keys = serde_json::json!({ "keys": [key("RSA", ""), key("EC", "P-256"), key("OKP", "Ed25519"), key("oct", "")] });
            let keys = KeySet::parse(keys.to_string().as_bytes()).unwrap();
            let parts = [format!(r#"{{"alg":"{alg}"}}"#).into_bytes(), b"{}".into(), signature];
            let token = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
            prop_assert!(Unverified::parse(&token).unwrap().verify(&keys).is_err());
        }
    }
}
