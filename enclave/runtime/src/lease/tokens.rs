//! Taking in minted tokens. A renewal is no rotation: calls and sandboxes go on, and their next request has the new token.

use std::time::Duration;

use strongroom_protocol::Failure;
use strongroom_protocol::admission::Token;
use tokio::time::{Instant, timeout_at};

use super::Leasehold;
use super::supplies::Lack;

impl Leasehold {
    /// Ignores a token for a secret that the lease does not have, or no longer has.
    pub(crate) fn renew(&self, name: &str, token: Result<Token, Failure>) {
        let mut state = self.state();
        let Ok(held) = state.held() else { return };
        let Some(secret) = held.secrets.get(name).filter(|_| held.supplies.has(name)).cloned() else { return };
        match token {
            Err(failure) => held.supplies.note_failure(name, failure),
            Ok(token) => {
                let (usable_for, valid_for) = (token.usable_for(), token.valid_for());
                held.supplies.note_token(name, usable_for);
                if secret.renew(name, token.value, valid_for) {
                    // A program that was given the token itself cannot be given another.
                    let outdated = held.keyrings.extract_if(.., |program, _| self.reveals(program, name));
                    outdated.for_each(|(_, keyring)| keyring.retired.cancel());
                }
            }
        }
        drop(state);
        // Pools and calls may be waiting for it.
        self.standing.send_modify(|_| {});
    }

    pub(super) fn reveals(&self, program: &str, secret: &str) -> bool {
        self.deployment.programs[program].revealed().any(|(_, revealed)| revealed == secret)
    }

    /// The first of a program's minted secrets that has no usable token.
    pub(super) fn lack(&self, program: &str) -> Option<Lack> {
        let secrets = self.deployment.secrets_of(&self.deployment.programs[program]);
        let mut state = self.state();
        let held = state.held().ok()?;
        secrets.into_iter().filter_map(|name| held.supplies.lack(name)).min_by_key(|lack| lack.patience)
    }

    /// Waits, for a while, until each of a program's minted secrets has a token.
    pub(crate) async fn await_tokens(&self, program: &str) -> Result<(), Failure> {
        let (mut changes, started) = (self.standing(), Instant::now());
        let mut waited = Duration::ZERO;
        while let Some(Lack { failure, patience }) = self.lack(program) {
            if waited >= patience {
                return Err(failure);
            }
            let _ = timeout_at(started + patience, changes.changed()).await;
            waited = started.elapsed();
        }
        Ok(())
    }
}
