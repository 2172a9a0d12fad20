//! An agent goes on reading after its response's head has left, and only its own enclave knows the labels of that.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request};
use strongroom_protocol::PublicKey;
use strongroom_protocol::front_door::header;
use strongroom_protocol::labels::Labels;
use tokio::time::timeout;

use super::lines::Lines;
use crate::roster::{Member, Roster};

const ASKING_TIME: Duration = Duration::from_secs(5);

/// In the extensions of a response that opens a WebSocket. Keep it while that is open, and then [`Self::finish`] it.
///
/// While it is kept, the conversation sends nothing to another enclave until it has asked this one for its labels.
#[derive(Clone)]
pub struct Unfinished(pub(super) Arc<Source>);

pub(super) struct Source {
    pub(super) roster: Arc<Roster<Lines>>,
    pub(super) member: Arc<Member<Lines>>,
    pub(super) enclave: PublicKey,
    pub(super) conversation: HeaderValue,
    /// All that the enclave's build can give.
    pub(super) at_most: Labels,
}

impl Unfinished {
    /// Learns the labels that the conversation has taken on there.
    pub async fn finish(self) {
        self.0.catch_up().await;
    }
}

impl Source {
    /// If the enclave cannot say, the conversation takes on all that it could have read there.
    pub(super) async fn catch_up(&self) {
        let caller = &self.roster.caller;
        if caller.labels() | self.at_most != caller.labels() && timeout(ASKING_TIME, self.ask()).await != Ok(Some(())) {
            caller.add_labels(self.at_most);
        }
    }

    async fn ask(&self) -> Option<()> {
        let opened = self.roster.open(self.member.clone(), false).await;
        let mut line = opened.ok().filter(|line| line.enclave.key() == self.enclave)?;
        let request = Request::head("/caller").body(Bytes::new()).expect("the request is well formed");
        let response = line.exchange(request, &self.roster.caller, &self.conversation).await.ok()??;
        response.headers().get(header::LABELS)?;
        if line.sender.ready().await.is_ok() {
            self.member.way.keep(line);
        }
        Some(())
    }
}
