//! The check that a caller makes before it sends anything.

use strongroom_protocol::token::{Appraisal, Claims, Status};
use strongroom_protocol::{Check, Failure, PublicKey};

use crate::Connection;

/// How far a broker's clock may run ahead of a caller's.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// A token that shows that the peer on one connection is the enclave that a connection file asks for.
#[derive(Debug)]
pub struct TrustedEnclave(Claims);

impl TrustedEnclave {
    /// `peer` is the key that authenticated the connection, and `now` is in seconds since 1970.
    pub fn check(token: &str, expected: &Connection, peer: PublicKey, now: u64) -> Result<Self, Failure> {
        let enclave = Self(Claims::signed_by(token, &expected.broker_keys)?);
        let Appraisal { ear_status: status, ear_verifier_claims: admitted, .. } = &enclave.0.submods.enclave;
        let differs = |check, what: &str, expected: &dyn ToString, actual: &dyn ToString| {
            let (expected, actual) = (expected.to_string(), actual.to_string());
            let remedy = "check the address, or get the connection file of the newest push";
            Err(Failure::refused(check, format!("the enclave's {what} is {actual}, not {expected}; {remedy}")))
        };
        if *status != Status::Affirming {
            return Err(Failure::refused(
                Check::TokenStatus,
                format!("the broker's verdict on the enclave is {status:?}"),
            ));
        }
        if !enclave.0.confirms(peer) {
            let message =
                "the token belongs to another key than this connection's; something stands between you and the enclave";
            return Err(Failure::refused(Check::TokenKey, message));
        }
        if admitted.name != expected.name {
            return differs(Check::TokenDeployment, "deployment", &expected.name, &admitted.name);
        }
        if let Some(pinned) = expected.digest.filter(|pinned| *pinned != admitted.deployment) {
            return differs(Check::TokenDigest, "deployment digest", &pinned, &admitted.deployment);
        }
        if admitted.mode != expected.mode {
            return differs(Check::TokenMode, "mode", &expected.mode, &admitted.mode);
        }
        enclave.check_current(now).map(|()| enclave)
    }

    pub fn check_current(&self, now: u64) -> Result<(), Failure> {
        let Claims { iat, exp, .. } = self.0;
        if (iat.saturating_sub(CLOCK_SKEW_SECONDS)..exp).contains(&now) {
            return Ok(());
        }
        let remedy = "check that the enclave reaches its broker, and that this machine's clock is right";
        Err(Failure::refused(
            Check::TokenExpired,
            format!("the enclave's token is for {iat} to {exp} and it is {now}; {remedy}"),
        ))
    }

    pub fn appraisal(&self) -> &Appraisal {
        &self.0.submods.enclave
    }
}
