//! What the lock pins of each server.

use serde::{Deserialize, Serialize};
use strongroom_protocol::listing::{self, Definition};
use strongroom_protocol::{Check, Failure};

use super::{Changes, Lock};

/// What a server said of its tools when the owner last looked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    /// The package or command that was asked.
    pub(crate) source: String,
    pub(crate) tools: Vec<Definition>,
}

impl Lock {
    /// Only `strongroom lock` replaces a listing from the same `source`, so a server cannot change its tools unseen.
    pub(crate) fn listing(
        &mut self,
        server: &str,
        source: String,
        list: impl FnOnce() -> Result<Vec<Definition>, Failure>,
    ) -> Result<Vec<Definition>, Failure> {
        let standing = if self.changes >= Changes::Review { &self.asked } else { &self.now };
        let listing = match standing.servers.get(server).filter(|listing| listing.source == source) {
            Some(listing) => listing.clone(),
            None => {
                self.may_add(&format!("the tools of {server}"))?;
                let tools = listing::by_name(list()?)
                    .map_err(|fault| Failure::tool(Check::Server, format!("{server}: {fault}")))?;
                Listing { source, tools: tools.into_values().collect() }
            }
        };
        self.now.servers.insert(server.into(), listing.clone());
        self.asked.servers.insert(server.into(), listing.clone());
        Ok(listing.tools)
    }
}
