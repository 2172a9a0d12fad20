//! `[broker]`: where enclaves ask for their secrets, and whom they believe.

use std::time::Duration;

use strongroom_protocol::PublicKey;

use super::caller::public_key;
use super::endpoint::word;
use super::node::{Node, Read};
use super::upstream::address;

#[derive(Default)]
pub struct Broker {
    /// `urls`, each as `host:port`.
    pub addresses: Vec<String>,
    pub keys: Vec<PublicKey>,
    pub lease: Option<Duration>,
    /// The work after which a lease ends, whatever the guest's clock says.
    pub lease_calls: Option<u32>,
    pub lease_requests: Option<u32>,
    pub approval_timeout: Option<Duration>,
    /// Whom the local stack's federated tokens are from.
    pub local_issuer: Option<String>,
}

pub(super) fn read(node: &Node) -> Read<Broker> {
    let table =
        node.table(&["urls", "keys", "lease", "lease_calls", "lease_requests", "approval_timeout", "local_issuer"])?;
    let time = |node: &Node| node.duration(Duration::from_secs(1)..=Duration::from_hours(24));
    let count = |node: &Node| node.integer(1..=u32::MAX);
    let broker = Broker {
        addresses: table.list("urls", url)?,
        keys: table.list("keys", public_key)?,
        lease: table.optional("lease", time)?,
        lease_calls: table.optional("lease_calls", count)?,
        lease_requests: table.optional("lease_requests", count)?,
        approval_timeout: table.optional("approval_timeout", time)?,
        local_issuer: table.optional("local_issuer", word)?,
    };
    if broker.keys.is_empty() && (table.get("keys").is_some() || !broker.addresses.is_empty()) {
        return Err(node.error("`keys` must name the broker's public key, which `strongroom broker init` prints"));
    }
    Ok(broker)
}

fn url(node: &Node) -> Read<String> {
    let text = node.text()?;
    address(node, text.strip_prefix("https://").or(text.strip_prefix("tls://")).unwrap_or(text).trim_end_matches('/'))
}
