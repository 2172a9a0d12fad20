//! Whether each minted secret has a token that a new call can use.

use std::collections::BTreeMap;
use std::time::Duration;

use strongroom_client::lease::Term;
use strongroom_protocol::{Check, Failure};
use tokio::time::Instant;

/// Long enough for one broker to take over a refresh from another that died.
const WAIT: Duration = Duration::from_secs(20);
/// The broker's last word was a failure, and its next may be on the way: after a `login`, or a single lost request.
const WAIT_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// By the secret's name.
#[derive(Default)]
pub(super) struct Supplies(BTreeMap<String, Supply>);

struct Supply {
    /// See [`strongroom_protocol::admission::Lease::minted`].
    series: u64,
    usable: Option<Term>,
    /// Why there has been no newer token.
    failure: Option<Failure>,
}

/// A secret that has no usable token.
pub(super) struct Lack {
    pub(super) failure: Failure,
    /// How long a call waits for that to change.
    pub(super) patience: Duration,
}

impl Supplies {
    /// What is left under a new lease. A push that changed a recipe leaves new calls nothing of the earlier one.
    pub(super) fn under(mut self, minted: &BTreeMap<String, u64>) -> Self {
        let carry_over = |(name, &series): (&String, &u64)| {
            let same = self.0.remove(name).filter(|supply| supply.series == series);
            (name.clone(), same.unwrap_or(Supply { series, usable: None, failure: None }))
        };
        Self(minted.iter().map(carry_over).collect())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub(super) fn note_token(&mut self, name: &str, usable_for: Duration) {
        if let Some(supply) = self.0.get_mut(name) {
            (supply.usable, supply.failure) = (Some(Term::until(Instant::now() + usable_for)), None);
        }
    }

    pub(super) fn note_failure(&mut self, name: &str, failure: Failure) {
        if let Some(supply) = self.0.get_mut(name) {
            supply.failure = Some(failure);
        }
    }

    /// `None` for a secret that is not minted, too.
    pub(super) fn lack(&self, name: &str) -> Option<Lack> {
        let supply = self.0.get(name).filter(|supply| supply.usable.is_none_or(|term| term.has_ended()))?;
        Some(match &supply.failure {
            Some(failure) => Lack { failure: failure.clone(), patience: WAIT_AFTER_FAILURE },
            None => {
                let message =
                    format!("secret `{name}` has no token yet, or none that is still good; see `strongroom status`");
                Lack { failure: Failure::unavailable(Check::Mint, message), patience: WAIT }
            }
        })
    }
}
