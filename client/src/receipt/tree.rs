//! A receipt, and those of the calls that its agent made.

use strongroom_protocol::receipt::{Branch, Child, Receipt, SALT_BYTES, VerifiedReceipt, salted_digest};
use strongroom_protocol::{Blob, Check, Digest, Failure, PublicKey};

/// Levels below the root: a chain has at most 16 agents, and the last may call a tool.
pub const MAX_DEPTH: usize = 16;
/// Receipts below the root. A request makes at most 1,000 calls, and also lists those of others that share its sandbox.
pub const MAX_DESCENDANTS: usize = 20_000;

/// A receipt that the enclave signed, with exactly the children that it lists.
pub struct Call {
    receipt: VerifiedReceipt,
    salt: Blob,
    children: Vec<Call>,
}

impl Call {
    /// `receipt` has been checked against `enclave`.
    pub(super) fn check(
        receipt: VerifiedReceipt,
        salt: Blob,
        branches: Vec<Branch>,
        enclave: &PublicKey,
    ) -> Result<Self, Failure> {
        let children = Walk { enclave, seen: 0 }.children(receipt.receipt(), branches, 1)?;
        Ok(Self { receipt, salt, children })
    }

    pub fn receipt(&self) -> &Receipt {
        self.receipt.receipt()
    }

    /// The calls that an agent made for this request, in the order that they ended.
    pub fn children(&self) -> &[Call] {
        &self.children
    }

    /// This call or one below it, by its [`Receipt::call`].
    pub fn find(&self, number: u64) -> Option<&Call> {
        let below = || self.children.iter().find_map(|child| child.find(number));
        (self.receipt().call == Some(number)).then_some(self).or_else(below)
    }

    /// For a request to an agent, see [`agent_input`].
    pub fn input(&self) -> Salted<'_> {
        Salted { salt: &self.salt, digest: self.receipt().input }
    }

    /// For a request to an agent, the body of its response.
    pub fn output(&self) -> Salted<'_> {
        Salted { salt: &self.salt, digest: self.receipt().output }
    }
}

/// What a receipt signs of a request to an agent. `target` is the path and query as the agent got them.
pub fn agent_input(method: &str, target: &str, body: &[u8]) -> Vec<u8> {
    [format!("{method} {target}\n").as_bytes(), body].concat()
}

/// A digest in a receipt, and the salt that opens it.
pub struct Salted<'a> {
    salt: &'a [u8],
    digest: Digest,
}

impl Salted<'_> {
    /// Whether these are the bytes that the receipt signs.
    pub fn is(&self, data: &[u8]) -> bool {
        // The salt is not signed, so one of another length could move bytes between it and the data.
        self.salt.len() == SALT_BYTES && salted_digest(self.salt, data) == self.digest
    }
}

struct Walk<'a> {
    enclave: &'a PublicKey,
    seen: usize,
}

impl Walk<'_> {
    fn children(&mut self, parent: &Receipt, branches: Vec<Branch>, depth: usize) -> Result<Vec<Call>, Failure> {
        let refused = |fault: String| {
            Failure::refused(Check::ReceiptTree, format!("receipt {} of {:?} {fault}", parent.sequence, parent.tool))
        };
        let (listed, given) = (&parent.activity.children, branches.len());
        if listed.len() != given {
            let remedy = "save the whole receipt, with its `children`";
            return Err(refused(format!("lists {} calls, and {given} came with it; {remedy}", listed.len())));
        }
        self.seen += given;
        if self.seen > MAX_DESCENDANTS || (given > 0 && depth > MAX_DEPTH) {
            return Err(refused(format!("passes the limits of {MAX_DEPTH} levels and {MAX_DESCENDANTS} receipts")));
        }
        let check = |(listed, Branch { signed, salt, children }): (&Child, Branch)| {
            let receipt = self.child(parent, listed, &signed);
            let receipt = receipt.map_err(|fault| refused(format!("lists call {}, and {fault}", listed.call)))?;
            Ok(Call { children: self.children(receipt.receipt(), children, depth + 1)?, receipt, salt })
        };
        listed.iter().zip(branches).map(check).collect()
    }

    fn child(&self, parent: &Receipt, listed: &Child, signed: &[u8]) -> Result<VerifiedReceipt, String> {
        if Digest::of(signed) != listed.digest {
            return Err("another receipt stands in its place; the file was changed".into());
        }
        let verified = VerifiedReceipt::check(signed, self.enclave).map_err(|error| error.to_string())?;
        let child = verified.receipt();
        let agrees = [
            ("call number", child.call == Some(listed.call)),
            ("tool", child.tool == listed.tool),
            ("caller", child.caller == parent.caller),
            ("agent", child.activity.agent.as_ref() == Some(&parent.tool)),
            (
                "deployment",
                (&child.name, child.deployment, child.mode) == (&parent.name, parent.deployment, parent.mode),
            ),
        ];
        match agrees.into_iter().find(|(_, agrees)| !agrees) {
            Some((what, _)) => Err(format!("that call's receipt names another {what}")),
            None => Ok(verified),
        }
    }
}
