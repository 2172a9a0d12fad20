//! Why the peer on a connection is believed.

use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Failure, PublicKey};

use crate::reach::now;
use crate::{Connection, PinnedEnclave, TrustedEnclave};

pub(crate) enum Trust {
    /// For as long as the broker says so.
    Token(TrustedEnclave),
    /// The evidence was made for this connection, and lasts as long.
    Pinned(PinnedEnclave),
}

/// A token's time is checked last, so this one is the right enclave's.
pub(super) fn is_only_expired(failure: &Failure) -> bool {
    failure.check == Check::TokenExpired
}

impl Trust {
    pub(crate) fn appraisal(&self) -> &Appraisal {
        match self {
            Self::Token(enclave) => enclave.appraisal(),
            Self::Pinned(enclave) => enclave.appraisal(),
        }
    }

    pub(crate) fn check_current(&self) -> Result<(), Failure> {
        match self {
            Self::Token(enclave) => enclave.check_current(now()),
            Self::Pinned(_) => Ok(()),
        }
    }

    /// Returns whether the token takes the place of the last.
    pub(super) fn renew(&mut self, token: &str, expected: &Connection, peer: PublicKey) -> Result<bool, Failure> {
        let Self::Token(enclave) = self else { return Ok(true) };
        match TrustedEnclave::check(token, expected, peer, now()) {
            Ok(renewed) => *enclave = renewed,
            // It was on its way when this machine went to sleep. No new call is sent until a newer one comes.
            Err(failure) if is_only_expired(&failure) => return Ok(false),
            Err(failure) => return Err(failure),
        }
        Ok(true)
    }
}
