//! Whether a caller's new call belongs in this enclave, or in another of the fleet.

use std::time::Duration;

use strongroom_protocol::call::{CallResult, Declined, Placement};
use strongroom_protocol::{Check, Failure};
use tokio_util::task::TaskTracker;

use crate::lease::stopping;
use crate::needs::Needs;
use crate::roster::Known;
use crate::services::Services;

/// For what a call does outside its time limit, and for the last lease, which ends a little early.
const MARGIN: Duration = Duration::from_secs(5);

/// The answer to a call that is not taken.
pub(crate) struct Decline {
    pub(crate) why: Declined,
    pub(crate) failure: Failure,
    volume_users: Option<TaskTracker>,
}

impl Decline {
    /// `None` if the call is to be taken.
    pub(crate) fn of(
        services: &Services,
        known: &Known,
        needs: Option<Needs>,
        placement: Option<Placement>,
    ) -> Option<Self> {
        let uses_volume = needs.is_some_and(|needs| needs.uses_lasting_volume);
        let volume_users = (uses_volume && !known.volume_users.is_empty()).then(|| known.volume_users.clone());
        let at_once = |why, failure| Some(Self { why, failure, volume_users: None });
        let counted = |failure: Failure| {
            services.outbox.count_refusal(&known.name, &failure);
            failure
        };
        if services.drain.begun.is_cancelled() || services.lease.is_closed() {
            let message = format!("{}, and did not run the call; make it at another", stopping());
            let failure = counted(Failure::unavailable(Check::Stopping, message));
            return Some(Self { why: Declined::Stopping, failure, volume_users });
        }
        if let Err(failure) = services.lease.check_held() {
            return at_once(Declined::Unready, counted(failure));
        }
        let placement = placement?;
        let Some(needs) = needs else {
            let message = "this enclave's build gives the caller no such tool, and another's may";
            return at_once(Declined::Missing, Failure::unavailable(Check::Tool, message));
        };
        if needs.is_stateful && placement == Placement::Spread {
            let message = "the call uses a session or a volume; make it at the caller's home";
            return at_once(Declined::Stateful, Failure::unavailable(Check::Tool, message));
        }
        let left = Duration::from_millis(services.lease.retires_ms()?.saturating_sub(services.clock.now_ms()));
        (left < needs.time.saturating_add(MARGIN)).then(|| {
            let message = format!("this enclave's build retires in {} s; make the call at another", left.as_secs());
            Self { why: Declined::Retiring, failure: Failure::unavailable(Check::Stopping, message), volume_users }
        })
    }

    pub(crate) fn must_wait(&self) -> bool {
        self.volume_users.is_some()
    }

    /// The next enclave would take the caller's lasting volumes over, and so fail the calls that use them here.
    pub(crate) async fn wait(&self) {
        if let Some(users) = &self.volume_users {
            users.wait().await;
        }
    }
}

impl From<Decline> for CallResult {
    fn from(decline: Decline) -> Self {
        Self { declined: Some(decline.why), ..decline.failure.into() }
    }
}
