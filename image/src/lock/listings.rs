//! What the lock pins of each server.

use serde::{Deserialize, Serialize};
use strongroom_protocol::listing::{self, Definition, Extras, List, Offer, PROMPTS, TEMPLATES, TOOLS};
use strongroom_protocol::{Check, Failure};

use super::{Changes, Lock};
use crate::progress;

/// What a server said it offers when the owner last looked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listing {
    /// The package or command that was asked.
    pub(crate) source: String,
    /// It was told that it may ask for sampling, and may list other tools for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sampling: bool,
    pub(crate) tools: Vec<Definition>,
    /// Absent where a server was asked only for its tools, by a client that declared no capability.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) extras: Option<Extras>,
}

impl Lock {
    /// Only `strongroom lock` replaces a listing from the same `source`, so a server cannot change its tools unseen.
    pub(crate) fn listing(
        &mut self,
        server: &str,
        source: String,
        sampling: bool,
        ask: impl FnOnce() -> Result<Offer, Failure>,
    ) -> Result<Listing, Failure> {
        let standing = if self.changes >= Changes::Review { &self.asked } else { &self.now };
        let is_the_same = |listing: &&Listing| listing.source == source && listing.sampling == sampling;
        let listing = match standing.servers.get(server).filter(is_the_same) {
            Some(listing) => listing.clone(),
            None => {
                self.may_add(&format!("the tools of {server}"))?;
                let Offer { tools, mut extras, warnings } = ask()?;
                warnings.iter().for_each(|warning| progress::warn(&format!("server `{server}`: {warning}")));
                let earlier = self.now.servers.get(server);
                let before = earlier.and_then(|listing| listing.extras.clone()).unwrap_or_default();
                let settled = |list, now, before: &[_]| {
                    settled(list, now, before)
                        .map_err(|fault| Failure::tool(Check::Server, format!("{server}: {fault}")))
                };
                extras.prompts = settled(&PROMPTS, extras.prompts, &before.prompts)?;
                extras.templates = settled(&TEMPLATES, extras.templates, &before.templates)?;
                let tools = settled(&TOOLS, tools, earlier.map_or(&[], |listing| &listing.tools))?;
                Listing { source, sampling, tools, extras: Some(extras) }
            }
        };
        self.now.servers.insert(server.into(), listing.clone());
        self.asked.servers.insert(server.into(), listing.clone());
        Ok(listing)
    }
}

/// The pinned members of each item. One that differs from what is pinned only in order stays as it is pinned.
fn settled(list: &List, now: Vec<Definition>, before: &[Definition]) -> Result<Vec<Definition>, String> {
    let mut now = list.by_name(now)?;
    for old in before {
        let new = list.name_of(old).and_then(|name| now.get_mut(name));
        new.filter(|new| listing::digest(new) == listing::digest(old)).into_iter().for_each(|new| new.clone_from(old));
    }
    Ok(now.into_values().collect())
}
