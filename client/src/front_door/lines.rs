//! Checked connections to a front door, kept for the next request.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::Failure;

use super::checked::{Checked, Sender, Unchecked};
use crate::reach::{first_of, now};
use crate::{Caller, Connection};

const MAX_IDLE: usize = 32;
/// Half of the enclave's own limit, so that it does not close a connection just as a request leaves.
const IDLE_TIME: Duration = Duration::from_mins(1);

/// A connection that ends at the checked key.
pub(super) struct Line {
    pub(super) sender: Sender,
    pub(super) enclave: Arc<Checked>,
}

pub(super) struct Lines {
    pub(super) expected: Connection,
    pub(super) caller: Caller,
    /// Locked during a check, so that requests that come together share one.
    newest: tokio::sync::Mutex<Option<Arc<Checked>>>,
    /// Each with the time since when.
    idle: Mutex<Vec<(Line, u64)>>,
}

impl Lines {
    pub(super) fn new(expected: Connection, caller: Caller) -> Self {
        Self { expected, caller, newest: None.into(), idle: Mutex::default() }
    }

    pub(super) fn take_idle(&self) -> Option<Line> {
        let (mut idle, now) = (self.idle(), now());
        idle.retain(|(line, since)| {
            line.sender.is_ready() && line.enclave.is_current() && now.abs_diff(*since) < IDLE_TIME.as_secs()
        });
        idle.pop().map(|(line, _)| line)
    }

    pub(super) fn keep(&self, line: Line) {
        let mut idle = self.idle();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((line, now()));
    }

    pub(super) async fn connect(&self) -> Result<Line, Failure> {
        first_of(&self.expected.addresses, self.caller.pin.is_some(), |address| self.connect_to(address)).await
    }

    async fn connect_to(&self, address: &str) -> Result<Line, Failure> {
        // The enclave soon closes a connection that shows no token, so none is opened while a check is under way.
        drop(self.newest.lock().await);
        let mut peer = Unchecked::connect(address).await?;
        let mut newest = self.newest.lock().await;
        let enclave = match newest.clone().filter(|known| known.key() == peer.key && known.is_current()) {
            Some(known) => known,
            None => newest.insert(peer.check(&self.expected, &self.caller).await?.into()).clone(),
        };
        Ok(Line { sender: peer.sender, enclave })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Line, u64)>> {
        self.idle.lock().expect("no panic holds the idle connections")
    }
}
