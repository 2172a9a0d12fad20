//! An issuer's public keys (RFC 7517), and the signatures that they can check (RFC 7518 and RFC 8037).

use aws_lc_rs::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;

/// A token without `kid` is tried against each.
const MAX_KEYS: usize = 64;

#[derive(Default)]
pub(super) struct KeySet(Vec<Key>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Key {
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    kty: String,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl KeySet {
    /// Keys that it does not understand are left out, as the RFC asks.
    pub(super) fn parse(document: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }

        let Document { keys } = serde_json::from_slice(document).map_err(|_| "its keys are not a JWK set")?;
        if keys.len() > MAX_KEYS {
            return Err(format!("it has more than {MAX_KEYS} keys"));
        }
        let keys = keys.into_iter().filter_map(|key| serde_json::from_value::<Key>(key).ok());
        Ok(Self(keys.filter(|key| key.purpose.as_deref().is_none_or(|purpose| purpose == "sig")).collect()))
    }

    pub(super) fn signed(&self, kid: Option<&str>, alg: &str, message: &[u8], signature: &[u8]) -> bool {
        let mut named = self.0.iter().filter(|key| kid.is_none() || key.kid.is_none() || key.kid.as_deref() == kid);
        named.any(|key| key.check(alg, message, signature).is_some())
    }
}

impl Key {
    /// The key's own type must fit `alg`, which the token's maker chooses.
    fn check(&self, alg: &str, message: &[u8], signed: &[u8]) -> Option<()> {
        let bytes = |text: &str| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok();
        // Some issuers write a number with a zero before it.
        let number = |text: &str| Some(Vec::from_iter(bytes(text)?.into_iter().skip_while(|byte| *byte == 0)));
        let rsa = |scheme: &'static RsaParameters| {
            RsaPublicKeyComponents { n: number(&self.n)?, e: number(&self.e)? }.verify(scheme, message, signed).ok()
        };
        let raw = |scheme: &'static dyn VerificationAlgorithm, key: Vec<u8>| {
            UnparsedPublicKey::new(scheme, key).verify(message, signed).ok()
        };
        let point = || Some([vec![4], bytes(&self.x)?, bytes(&self.y)?].concat());
        match (self.kty.as_str(), self.crv.as_str(), alg) {
            _ if self.alg.as_deref().is_some_and(|own| own != alg) => None,
            ("RSA", _, "RS256") => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RSA", _, "RS384") => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RSA", _, "RS512") => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("RSA", _, "PS256") => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("RSA", _, "PS384") => rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("RSA", _, "PS512") => rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("EC", "P-256", "ES256") => raw(&signature::ECDSA_P256_SHA256_FIXED, point()?),
            ("EC", "P-384", "ES384") => raw(&signature::ECDSA_P384_SHA384_FIXED, point()?),
            ("EC", "P-521", "ES512") => raw(&signature::ECDSA_P521_SHA512_FIXED, point()?),
            ("OKP", "Ed25519", "EdDSA" | "Ed25519") => raw(&signature::ED25519, bytes(&self.x)?),
            _ => None,
        }
    }
}
