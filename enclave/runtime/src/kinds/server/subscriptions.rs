//! Tells each of a server's sandboxes which resources its caller follows.

use std::collections::BTreeSet;

use serde_json::json;
use strongroom_protocol::Failure;
use strongroom_protocol::deployment::Role;

use super::client::Client;
use super::message::ServerError;
use crate::call::Call;
use crate::peer::Peer;

/// The URIs that one server has been told of.
#[derive(Default)]
pub(super) struct Followed(tokio::sync::Mutex<BTreeSet<String>>);

impl Followed {
    /// Returns the server's refusal of `newest`. Any other has been given to the caller before, or cannot be.
    pub(super) async fn renew(
        &self,
        (client, peer): (&Client, &dyn Peer),
        call: &Call,
        newest: Option<&str>,
    ) -> Result<Option<ServerError>, Failure> {
        let mut told = self.0.lock().await;
        let mut wanted = call.session.dialogue.subscriptions(&call.actor.program);
        if call.lacks(&Role::Subscribe.name(&call.actor.program, "")) {
            wanted.clear();
        }
        let mut refusal = None;
        if client.has_handshake() {
            for uri in told.difference(&wanted) {
                let _ = client.request(peer, "resources/unsubscribe", json!({ "uri": uri })).await?;
            }
            for uri in wanted.iter().filter(|uri| !told.contains(*uri) || Some(uri.as_str()) == newest) {
                let reply = client.request(peer, "resources/subscribe", json!({ "uri": uri })).await?;
                refusal = refusal.or(reply.err().filter(|_| Some(uri.as_str()) == newest));
            }
        } else if *told != wanted || client.connection.state().listening.is_none() {
            let earlier = client.connection.state().listening.take();
            if !wanted.is_empty() {
                let kinds =
                    json!({ "resourceSubscriptions": wanted, "resourcesListChanged": true, "toolsListChanged": true });
                let reply = client.request(peer, "subscriptions/listen", json!({ "notifications": kinds })).await?;
                refusal = reply.err().filter(|_| newest.is_some());
            }
            earlier.inspect(|request| client.connection.shared.cancel(*request));
        }
        *told = wanted;
        Ok(refusal)
    }

    pub(super) async fn forget(&self) {
        self.0.lock().await.clear();
    }
}
