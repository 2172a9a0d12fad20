//! Getting a lease from a broker and keeping it. An enclave and `exec` both do that through [`Keeper`].

mod keeper;
mod marks;
mod term;

use std::io;

use strongroom_protocol::admission::{Attestation, FromBroker, FromEnclave, Lease, Subject, Token};
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::{Failure, PublicKey};
use tokio::io::{AsyncRead, AsyncWrite};

pub use keeper::Keeper;
pub use term::Term;

/// What only the holder of a lease knows: how to reach a broker, how to prove itself, and what depends on the lease.
pub trait Holder: Sync {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;

    /// A connection to the next broker to try.
    fn dial(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// Evidence that is bound to this challenge.
    fn attest(&self, challenge: Challenge) -> impl Future<Output = Result<(Attestation, Proof), Failure>> + Send;

    /// The holder must stop using what an event takes away before this returns.
    fn on_event(&self, event: Event);

    /// Gives the broker's time, before each lease, to a holder that has no clock that it can trust.
    fn set_clock(&self, _now_ms: u64) {}

    /// Returns when the lease should be renewed ahead of its time.
    fn running_low(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// What else the holder has to tell a broker.
    fn reports(&self) -> &impl Reports {
        &()
    }
}

/// What evidence must be bound to, beside the TPM's key.
#[derive(Clone, Copy)]
pub struct Challenge {
    pub nonce: [u8; 32],
    pub exporter: [u8; 32],
    pub key: PublicKey,
}

/// A change in the lease.
pub enum Event {
    Granted(Box<Grant>),
    Revoked(Subject),
    /// The newest token of one of [`Lease::minted`], or why there is no newer one. One follows each lease.
    Minted {
        secret: String,
        token: Result<Token, Failure>,
    },
    /// The broker's verdict. The lease is over.
    Refused(Failure),
    /// There was no verdict, so a lease that is held stands until it expires.
    Setback(Failure),
    /// The lease was not renewed in time.
    Expired,
}

/// A first lease, or a renewal.
pub struct Grant {
    pub lease: Lease,
    pub term: Term,
    /// The evidence that earned it.
    pub proof: Proof,
    /// Secrets that were revoked and given back since an earlier lease, with no word of it in between.
    pub missed_revocations: Vec<String>,
}

/// The messages that go with a lease, such as an enclave's receipts. `()` has none.
pub trait Reports: Sync {
    /// A new connection has opened, so whatever was not acknowledged is to be sent again.
    fn rewind(&self) {}

    fn next_message(&self) -> Option<FromEnclave> {
        None
    }

    /// Returns when there may be a message.
    fn news(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Runs for as long as a broker takes reports.
    fn while_heard(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Takes a message that is not about the lease.
    fn on_answer(&self, _message: FromBroker) {}

    /// Whether a broker has all that it is owed.
    fn is_settled(&self) -> bool {
        true
    }

    /// Whether the holder is stopping, and attests only in order to be heard.
    fn is_closing(&self) -> bool {
        false
    }
}

impl Reports for () {}
