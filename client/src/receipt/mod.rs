//! Checks a call's receipt back to the root, offline.

mod tree;

use strongroom_attestation::snp::Verifier;
use strongroom_attestation::{Fresh, Refusal, Timestamp};
use strongroom_protocol::receipt::{Receipt, ReceiptError, VerifiedReceipt};
use strongroom_protocol::token::Claims;
use strongroom_protocol::{Check, Failure, PublicKey};

pub use self::tree::{Call, MAX_DEPTH, MAX_DESCENDANTS, Salted, agent_input};
use crate::{Bundle, Connection, TrustedEnclave};

/// A receipt that was signed by the key of a genuine enclave. Only [`check`] makes one.
///
/// It says nothing yet about what that enclave ran. Ask [`Attested::check_admitted_by`] your broker, or judge
/// [`Attested::evidence`] by a policy.
pub struct Attested {
    call: Call,
    evidence: Fresh,
    enclave: PublicKey,
    token: String,
}

/// Why a receipt does not check.
#[derive(Debug)]
pub enum Rejection {
    /// Its evidence is not genuine, or does not vouch for the enclave's key.
    Evidence(Refusal),
    Receipt(Failure),
}

/// Checks the receipts of an agent's calls too. Certificates are checked as of `at`.
pub fn check(bundle: Bundle, verifier: &Verifier, at: Timestamp) -> Result<Attested, Rejection> {
    let Bundle { signed, salt, token, proof, children, .. } = bundle;
    let presented = proof.evidence.parse().map_err(Rejection::Evidence)?;
    let verified = presented.verify(verifier, &proof.evidence.challenge(&proof.binding), at);
    let evidence = verified.map_err(|not_fresh| Rejection::Evidence(not_fresh.refusal))?;

    let enclave = proof.binding.enclave_key;
    let receipt = VerifiedReceipt::check(&signed, &enclave).map_err(unreadable)?;
    let mode = receipt.receipt().mode;
    if mode.is_emulated() != evidence.report().is_emulated() {
        let message = format!("the receipt claims {mode} mode, which its evidence's root contradicts");
        return Err(Rejection::Receipt(Failure::refused(Check::ReceiptMode, message)));
    }
    let call = Call::check(receipt, salt, children, &enclave).map_err(Rejection::Receipt)?;
    Ok(Attested { call, evidence, enclave, token })
}

fn unreadable(error: ReceiptError) -> Rejection {
    Rejection::Receipt(match error {
        ReceiptError::Signature => Failure::refused(Check::ReceiptSignature, error),
        ReceiptError::Malformed => Failure::refused(Check::ReceiptFormat, error),
        ReceiptError::Version(_) => Failure::usage(Check::ReceiptFormat, error),
    })
}

impl Attested {
    pub fn receipt(&self) -> &Receipt {
        self.call.receipt()
    }

    /// It was fresh when the broker asked for it. It does not show that the enclave still runs.
    pub fn evidence(&self) -> &Fresh {
        &self.evidence
    }

    pub fn enclave(&self) -> PublicKey {
        self.enclave
    }

    /// Checks that one of these brokers admitted the enclave as the receipt's deployment.
    pub fn check_admitted_by(&self, brokers: &[PublicKey]) -> Result<(), Failure> {
        let receipt = self.receipt();
        let expected = Connection {
            version: Connection::VERSION,
            addresses: Vec::new(),
            broker_keys: brokers.to_vec(),
            name: receipt.name.clone(),
            mode: receipt.mode,
            digest: Some(receipt.deployment),
        };
        self.check_token(&expected)
    }

    /// As [`Self::check_admitted_by`] the file's brokers, and that the deployment is the one that the file asks for.
    pub fn check_is_of(&self, expected: &Connection) -> Result<(), Failure> {
        self.check_token(expected).and_then(|()| self.check_admitted_by(&expected.broker_keys))
    }

    fn check_token(&self, expected: &Connection) -> Result<(), Failure> {
        // A receipt outlives its token, so the token is held to the time at which it was issued.
        let issued = Claims::signed_by(&self.token, &expected.broker_keys)?.iat;
        TrustedEnclave::check(&self.token, expected, self.enclave, issued).map(drop)
    }

    /// This receipt, with those of the calls that its agent made.
    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn input(&self) -> Salted<'_> {
        self.call.input()
    }

    pub fn output(&self) -> Salted<'_> {
        self.call.output()
    }
}
