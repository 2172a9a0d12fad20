//! Each link between two parts has a version, which both ends state before anything else.

use std::io;

use crate::{Check, Failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Enclave or workload to broker.
    Admission,
    /// Owner to broker.
    Owner,
    /// Caller to enclave.
    Call,
    /// Guest to launcher.
    Relay,
}

/// Which end of a link this is. The client is the one that connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Client,
    Server,
}

/// A part, and how to bring it up to date.
struct Part(&'static str, &'static str);

const BROKER: Part = Part("the broker", "upgrade the broker");
const ENCLAVE: Part = Part("the enclave", "build it again with the newer release, then push and launch that build");
const ATTESTER: Part =
    Part("the enclave or `exec`", "build, push and launch the enclave again with the newer release, or upgrade `exec`");
const OWNER: Part = Part("the owner's command", "upgrade `strongroom` on the owner's machine");
const CALLER: Part = Part("the caller", "upgrade `strongroom` on the caller's machine");
const LAUNCHER: Part = Part("the launcher", "upgrade `strongroom` on the host");

impl Link {
    /// Raise this when one end would no longer understand the other's messages.
    pub const fn version(self) -> u32 {
        match self {
            Self::Admission | Self::Owner | Self::Call | Self::Relay => 2,
        }
    }

    pub fn check(self, end: End, theirs: u32) -> Result<(), Mismatch> {
        if theirs == self.version() { Ok(()) } else { Err(Mismatch { link: self, end, theirs: Some(theirs) }) }
    }

    /// For a peer that does not know this link by its name. Release 0.1 is one, and so is another link's port.
    pub fn unknown_to_peer(self, end: End) -> Mismatch {
        Mismatch { link: self, end, theirs: None }
    }

    /// This end, and the other.
    fn parts(self, end: End) -> (Part, Part) {
        let (client, server) = match self {
            Self::Admission => (ATTESTER, BROKER),
            Self::Owner => (OWNER, BROKER),
            Self::Call => (CALLER, ENCLAVE),
            Self::Relay => (ENCLAVE, LAUNCHER),
        };
        match end {
            End::Client => (client, server),
            End::Server => (server, client),
        }
    }
}

/// The two ends of a link cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.explain())]
pub struct Mismatch {
    link: Link,
    end: End,
    theirs: Option<u32>,
}

impl Mismatch {
    /// The mismatch that a connection failed by, if it failed by one.
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }

    fn explain(&self) -> String {
        let (Part(us, upgrade_us), Part(them, upgrade_them)) = self.link.parts(self.end);
        let ours = self.link.version();
        let Some(theirs) = self.theirs else {
            return format!(
                "{them} does not know the protocol of {us}; check that the port is the right one, \
                 and if {them} runs release 0.1, {upgrade_them}"
            );
        };
        let step = if theirs < ours { upgrade_them } else { upgrade_us };
        format!("{us} speaks version {ours} of their link, and {them} version {theirs}; {step}")
    }
}

impl From<Mismatch> for io::Error {
    fn from(mismatch: Mismatch) -> Self {
        Self::other(mismatch)
    }
}

/// It is no verdict on anyone, so a lease that is held stands.
impl From<Mismatch> for Failure {
    fn from(mismatch: Mismatch) -> Self {
        Self::unavailable(Check::Version, mismatch)
    }
}
