//! Checked connections to the front door at one address, kept for the next request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Request;
use http::header::HOST;
use strongroom_protocol::front_door::WELL_KNOWN;
use strongroom_protocol::{Failure, PublicKey};

use super::checked::{Body, Checked, Sender, Unchecked};
use super::tls;
use crate::reach::{now, unreachable};
use crate::roster::{Target, Way, locked};

const MAX_IDLE: usize = 32;
/// Half of the enclave's own limit, so that it does not close a connection just as a request leaves.
const IDLE_TIME: Duration = Duration::from_mins(1);

/// A connection that ends at the checked key.
pub(super) struct Line {
    pub(super) sender: Sender,
    pub(super) enclave: Arc<Checked>,
}

#[derive(Default)]
pub(super) struct Lines {
    /// Held during a check, so that requests that come together share one.
    checking: tokio::sync::Mutex<()>,
    newest: Mutex<Option<Arc<Checked>>>,
    /// Each with the time since when.
    idle: Mutex<Vec<(Line, u64)>>,
}

impl Line {
    async fn takes_requests(&mut self) -> bool {
        let request = Request::head(WELL_KNOWN).header(HOST, tls::HOST).body(Body::default());
        let request = request.expect("the request is well formed");
        self.sender.ready().await.is_ok()
            && self.sender.send_request(request).await.is_ok_and(|response| response.status().is_success())
    }
}

impl Way for Lines {
    type Line = Line;

    async fn open(&self, Target { address, expected, caller, must_answer }: Target<'_>) -> Result<Line, Failure> {
        if let Some(mut line) = self.take_idle()
            && (!must_answer || line.takes_requests().await)
        {
            return Ok(line);
        }
        // The enclave soon closes a connection that shows no token, so none is opened while a check is under way.
        drop(self.checking.lock().await);
        let mut peer = Unchecked::connect(address).await?;
        let turn = self.checking.lock().await;
        let known = locked(&self.newest).clone().filter(|known| known.key() == peer.key && known.is_current());
        let Some(enclave) = known else {
            let enclave = Arc::new(peer.check(expected, caller).await?);
            *locked(&self.newest) = Some(enclave.clone());
            return Ok(Line { sender: peer.sender, enclave });
        };
        drop(turn);
        let mut line = Line { sender: peer.sender, enclave };
        if must_answer && !line.takes_requests().await {
            return Err(unreachable(address, "it is stopping, or has no lease"));
        }
        Ok(line)
    }
}

impl Lines {
    /// Of the enclave that was last checked here.
    pub(super) fn key(&self) -> Option<PublicKey> {
        locked(&self.newest).as_ref().map(|enclave| enclave.key())
    }

    fn take_idle(&self) -> Option<Line> {
        let (mut idle, now) = (locked(&self.idle), now());
        idle.retain(|(line, since)| {
            line.sender.is_ready() && line.enclave.is_current() && now.abs_diff(*since) < IDLE_TIME.as_secs()
        });
        idle.pop().map(|(line, _)| line)
    }

    pub(super) fn keep(&self, line: Line) {
        let mut idle = locked(&self.idle);
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((line, now()));
    }

    pub(super) fn close_idle(&self) {
        locked(&self.idle).clear();
    }
}
