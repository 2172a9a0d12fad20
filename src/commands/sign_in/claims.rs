//! Whether an ID token is the answer to this sign-in.
//!
//! It came from the issuer itself over verified TLS, which OpenID Connect Core 3.1.3.7 accepts in place of its
//! signature. The enclave checks that, and the time.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;
use strongroom_protocol::front_door::MAX_BEARER_BYTES;
use strongroom_protocol::{Check, Failure, Secret};

#[derive(Deserialize)]
pub(super) struct Claims {
    pub(super) sub: String,
    /// In seconds since 1970.
    pub(super) exp: f64,
    iss: String,
    aud: Value,
    nonce: Option<String>,
}

pub(super) fn check(token: &Secret, issuer: &str, audience: &str, nonce: &str) -> Result<Claims, Failure> {
    let refused = |fault: &str| Failure::refused(Check::Issuer, format!("the ID token {fault}; it was not saved"));
    let claims = match Vec::from_iter(token.expose().split(|byte| *byte == b'.'))[..] {
        [_, claims, _] if token.expose().len() <= MAX_BEARER_BYTES => URL_SAFE_NO_PAD.decode(claims).ok(),
        _ => None,
    };
    let claims = claims.and_then(|claims| serde_json::from_slice::<Claims>(&claims).ok());
    let claims = claims.ok_or_else(|| refused(&format!("is not a signed JWT of up to {MAX_BEARER_BYTES} bytes")))?;
    if claims.iss != issuer {
        return Err(refused("is another issuer's"));
    }
    if claims.aud != audience && !claims.aud.as_array().is_some_and(|all| all.iter().any(|one| one == audience)) {
        return Err(refused("is for another audience"));
    }
    if claims.nonce.as_deref() != Some(nonce) {
        return Err(refused("is for another sign-in, as its nonce shows"));
    }
    Ok(claims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_differs_in_one_claim_is_refused() {
        let after = |from: &str, to: &str| {
            let claims = r#"{"iss": "I", "aud": "A", "nonce": "N", "sub": "s", "exp": 1.5}"#.replace(from, to);
            let token = Secret::new(format!("h.{}.s", URL_SAFE_NO_PAD.encode(claims)).into());
            check(&token, "I", "A", "N").err().map(|failure| failure.message).unwrap_or_default()
        };
        assert_eq!(after("A", "A") + &after(r#""A""#, r#"["B", "A"]"#), "");
        for (from, to, fault) in [
            ("I", "J", "issuer"),
            ("A", "B", "audience"),
            ("N", "M", "nonce"),
            ("nonce", "x", "nonce"),
            ("{", "", "JWT"),
        ] {
            assert!(after(from, to).contains(fault), "{fault}");
        }
    }
}
