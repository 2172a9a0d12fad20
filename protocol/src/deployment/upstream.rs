//! What a tool may reach.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::{AuthScheme, HttpAuth, Service, auth, is_default};
use crate::Blob;
use crate::labels::{Label, Labels};
use crate::rules::{Origin, Rule};

/// The first address and the mask of the network in which a sandbox finds its upstreams' names. Only its own loopback
/// interface has it. It is a public one, as many servers refuse a name that resolves to a private address.
pub const NAMES_NETWORK: (Ipv4Addr, Ipv4Addr) = (Ipv4Addr::new(11, 111, 0, 1), Ipv4Addr::new(255, 255, 0, 0));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub origin: Origin,
    /// Where the host connects, as `host:port`, if not to the origin. TLS still checks the origin's name.
    pub dial: Option<String>,
    /// DER certificates to trust in place of the public roots.
    pub roots: Option<Vec<Blob>>,
    pub service: Service,
    #[serde(default, skip_serializing_if = "is_default")]
    pub record: Record,
    /// As the manifest has them. See [`Self::all_labels`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

/// When a request that may write reaches the broker's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The request waits until it is there.
    #[default]
    Before,
    /// The request does not wait, so an enclave that is killed can lose the entry.
    After,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    #[serde(with = "auth")]
    pub auth: Vec<HttpAuth>,
    pub allow: Vec<Rule>,
    pub ask: Vec<Rule>,
    /// What a server may send while it starts, for no caller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup: Vec<Rule>,
    /// `%2F` is part of a name here, and separates nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoded_slashes: bool,
    /// Without TLS, on both sides of the gateway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain: bool,
}

impl Http {
    /// The rules for a server that is starting. `ask` stays, so that no `startup` rule skips an approval.
    pub fn at_start(&self) -> Self {
        let (auth, allow, ask) = (self.auth.clone(), self.startup.clone(), self.ask.clone());
        Self { auth, allow, ask, startup: Vec::new(), ..*self }
    }

    pub fn signs_for_aws(&self) -> bool {
        self.auth.iter().any(|auth| matches!(auth.scheme, AuthScheme::Sigv4 { .. }))
    }
}

/// Where a token service takes requests. The gateway answers a tool's own with an inert token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenEndpoint {
    pub origin: Origin,
    pub path: String,
}

impl Upstream {
    /// Whatever the manifest says, a name under a wildcard is the tool's own text, which the host and name servers see.
    pub fn all_labels(&self) -> Labels {
        let implied = [(self.origin.is_wildcard(), Label::Outward), (self.origin.is_anyones(), Label::Untrusted)];
        self.labels | implied.into_iter().filter_map(|(holds, label)| holds.then_some(label)).collect()
    }

    /// Whether a request waits for approval once its conversation is [restrained](Labels::restrains).
    /// A model's API, where every request is a POST, has `record = "after"`, and the conversation goes there anyway.
    pub fn is_way_out(&self, may_write: bool) -> bool {
        self.all_labels().has(Label::Outward) || may_write && self.record == Record::Before
    }

    /// Where to connect for `host`, as `host:port`. `None` if this upstream does not stand for that host.
    pub fn address_of(&self, host: &str) -> Option<String> {
        let direct = || format!("{host}:{}", self.origin.port);
        self.origin.covers(host).then(|| self.dial.clone().unwrap_or_else(direct))
    }

    /// Whether a stranger could point the host's name at a private address, with no certificate in the way.
    pub fn needs_public_address(&self) -> bool {
        let is_plain = self.service.http().is_some_and(|http| http.plain);
        self.dial.is_none() && (self.origin.is_open_web() || (self.origin.is_wildcard() && is_plain))
    }
}
