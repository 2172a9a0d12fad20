//! RS256, the one algorithm that GitHub and all three clouds take, and ES256 for an owner's key that is not RSA.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPair, PublicKeyComponents};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use strongroom_local::files::without_bom;
use strongroom_protocol::Digest;
use zeroize::Zeroizing;

pub(super) const UNREADABLE: &str = "expected an RSA private key of 2048 to 8192 bits or a P-256 key, as PEM without a passphrase or as Google's JSON key file";

pub(super) enum Key {
    Rsa(RsaKey),
    P256(EcdsaKeyPair),
}

impl Key {
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let p256 = || EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, &der_of(bytes)?).ok();
        RsaKey::read(bytes).map(Self::Rsa).or_else(|| p256().map(Self::P256))
    }

    /// `id` replaces the key's own `kid`.
    pub(super) fn sign(self, id: Option<&String>, claims: &Value) -> Zeroizing<String> {
        match self {
            Self::Rsa(key) => RsaKey { id: id.cloned().or(key.id), ..key }.sign(claims),
            Self::P256(pair) => compact("ES256", id, claims, |signed| {
                pair.sign(&SystemRandom::new(), signed).expect("a key that was read can sign").as_ref().to_vec()
            }),
        }
    }
}

fn der_of(pem: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    // A key in a variable often has its line breaks written out.
    let pem = Zeroizing::new(str::from_utf8(pem).ok()?.replace("\\n", "\n"));
    Some(Zeroizing::new(pem::parse(&*pem).ok()?.into_contents()))
}

fn compact(
    algorithm: &str,
    id: Option<&String>,
    claims: &Value,
    sign: impl FnOnce(&[u8]) -> Vec<u8>,
) -> Zeroizing<String> {
    let mut header = json!({ "alg": algorithm, "typ": "JWT" });
    if let Some(id) = id {
        header["kid"] = id.as_str().into();
    }
    let signed = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = Zeroizing::new(sign(signed.as_bytes()));
    Zeroizing::new(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(&*signature)))
}

pub(super) struct RsaKey {
    pair: KeyPair,
    /// Its `kid`.
    pub(super) id: Option<String>,
}

impl RsaKey {
    /// PKCS#8 or PKCS#1 as PEM, or the JSON file of a Google service account.
    pub(super) fn read(bytes: &[u8]) -> Option<Self> {
        let file: Value = serde_json::from_slice(without_bom(bytes)).unwrap_or_default();
        let der = der_of(file["private_key"].as_str().map_or(bytes, str::as_bytes))?;
        let pair = KeyPair::from_pkcs8(&der).or_else(|_| KeyPair::from_der(&der)).ok()?;
        Some(Self { pair, id: file["private_key_id"].as_str().map(String::from) })
    }

    pub(super) fn sign(&self, claims: &Value) -> Zeroizing<String> {
        compact("RS256", self.id.as_ref(), claims, |signed| {
            let mut signature = vec![0; self.pair.public_modulus_len()];
            let done = self.pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed, &mut signature);
            done.map(|()| signature).expect("a key that was read can sign")
        })
    }

    /// Its public half, with RFC 7638's thumbprint as `kid`.
    pub(super) fn jwk(&self) -> Value {
        let PublicKeyComponents::<Vec<u8>> { n, e } = self.pair.public_key().into();
        let (n, e) = (URL_SAFE_NO_PAD.encode(n), URL_SAFE_NO_PAD.encode(e));
        let thumbprint = Digest::of(format!(r#"{{"e":"{e}","kty":"RSA","n":"{n}"}}"#).as_bytes());
        json!({ "kty": "RSA", "use": "sig", "alg": "RS256", "kid": URL_SAFE_NO_PAD.encode(thumbprint.0), "n": n, "e": e })
    }
}
