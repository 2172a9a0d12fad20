//! Keeps the enclave up to date with a caller's ID token, and with the labels that its other connections have learnt.

use strongroom_protocol::call::FromCaller;
use strongroom_protocol::labels::Labels;
use strongroom_protocol::{Digest, Failure, Secret};

use super::trust::Trust;
use crate::Caller;

/// What one connection has said so far.
pub(super) struct Told {
    id_token: Option<Digest>,
    labels: Labels,
}

fn digest(token: &Secret) -> Digest {
    Digest::of(token.expose())
}

impl Told {
    /// It takes the [`Trust`], so that no token can be sent before the check.
    pub(super) fn hello(caller: &Caller, trust: &Trust) -> Result<(Self, FromCaller), Failure> {
        trust.check_current()?;
        let (id_token, labels) = (caller.id_token()?, caller.labels());
        Ok((Self { id_token: id_token.as_ref().map(digest), labels }, FromCaller::Hello { id_token, labels }))
    }

    pub(super) fn new_labels(&mut self, caller: &Caller) -> Option<FromCaller> {
        let labels = caller.labels();
        (std::mem::replace(&mut self.labels, labels) != labels).then_some(FromCaller::Labels(labels))
    }

    /// If there is none just now, the enclave goes on with the last until that expires.
    pub(super) fn new_id_token(&mut self, caller: &Caller) -> Option<FromCaller> {
        let token = caller.id_token().ok()??;
        (self.id_token.replace(digest(&token)) != self.id_token).then_some(FromCaller::IdToken(token))
    }
}
