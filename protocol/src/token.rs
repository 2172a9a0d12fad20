//! The broker's verdict on an enclave: an EAT Attestation Result (draft-ietf-rats-ear-04) as a JWT signed with EdDSA.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::boot::{Mode, Platform};
use crate::{Check, Digest, Failure, PublicKey, SigningKey};

const PROFILE: &str = "tag:ietf.org,2026:rats/ear#04";
const ALGORITHM: &str = "EdDSA";
const MAX_TOKEN_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    eat_profile: String,
    pub iat: u64,
    pub exp: u64,
    /// When the enclave's build stops being admitted, if a newer push has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retires: Option<u64>,
    ear_verifier_id: VerifierId,
    /// The enclave's key (RFC 7800).
    cnf: Confirmation,
    pub submods: Submodules,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submodules {
    pub enclave: Appraisal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Appraisal {
    pub ear_status: Status,
    pub ear_trustworthiness_vector: BTreeMap<String, i8>,
    /// Facts from the evidence.
    pub ear_attester_claims: serde_json::Value,
    pub ear_verifier_claims: Admitted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    None,
    Affirming,
    Warning,
    Contraindicated,
}

/// What the broker admitted the enclave as.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admitted {
    pub name: String,
    pub deployment: Digest,
    pub mode: Mode,
    pub platform: Platform,
    /// What the report and the quote are each worth, in words.
    pub report: String,
    pub quote: String,
    pub waivers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct VerifierId {
    developer: String,
    build: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Confirmation {
    jwk: Jwk,
}

/// An Ed25519 public key as RFC 8037 writes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jwk {
    kty: String,
    crv: String,
    kid: String,
    x: String,
}

impl From<PublicKey> for Jwk {
    fn from(key: PublicKey) -> Self {
        Self { kty: "OKP".into(), crv: "Ed25519".into(), kid: key.id(), x: URL_SAFE_NO_PAD.encode(key.0) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
}

impl Claims {
    /// Times are seconds since 1970.
    pub fn new(enclave: PublicKey, iat: u64, exp: u64, appraisal: Appraisal) -> Self {
        Self {
            eat_profile: PROFILE.into(),
            iat,
            exp,
            retires: None,
            ear_verifier_id: VerifierId { developer: "Strongroom".into(), build: env!("CARGO_PKG_VERSION").into() },
            cnf: Confirmation { jwk: enclave.into() },
            submods: Submodules { enclave: appraisal },
        }
    }

    pub fn retiring_at_ms(self, retires_ms: Option<u64>) -> Self {
        Self { retires: retires_ms.map(|ms| ms / 1000), ..self }
    }

    /// Whether this is the key that the token was issued for.
    pub fn confirms(&self, key: PublicKey) -> bool {
        self.cnf.jwk == key.into()
    }

    pub fn sign(&self, broker: &SigningKey) -> String {
        let header = Header { alg: ALGORITHM.into(), typ: "JWT".into(), kid: broker.public().id() };
        let signed = format!("{}.{}", encode_part(&header), encode_part(self));
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(broker.sign(signed.as_bytes())))
    }

    /// Shows that one of `brokers` signed the token. Judges none of its claims.
    pub fn signed_by(token: &str, brokers: &[PublicKey]) -> Result<Self, Failure> {
        let malformed =
            || Failure::refused(Check::TokenFormat, "the enclave's token is not a Strongroom attestation result");
        let (signed, signature) =
            token.rsplit_once('.').filter(|_| token.len() <= MAX_TOKEN_BYTES).ok_or_else(malformed)?;
        let (header, claims) = signed.split_once('.').ok_or_else(malformed)?;
        decode_part::<Header>(header).filter(|header| header.alg == ALGORITHM).ok_or_else(malformed)?;
        let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| malformed())?;
        if !brokers.iter().any(|broker| broker.signed(signed.as_bytes(), &signature)) {
            let message =
                "the enclave's token is not from your broker; if its key was rotated, get a new connection file";
            return Err(Failure::refused(Check::TokenSignature, message));
        }
        decode_part::<Self>(claims).filter(|claims| claims.eat_profile == PROFILE).ok_or_else(malformed)
    }
}

pub(crate) fn encode_part(part: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(part).expect("claims can be encoded"))
}

pub(crate) fn decode_part<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
