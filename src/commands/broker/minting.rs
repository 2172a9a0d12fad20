//! `[minting]` and `[federation]` in `broker.toml`.

use std::path::PathBuf;

use serde::Deserialize;
use strongroom_broker::minting::{Network, Reach};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MintingEntry {
    networks: Option<Vec<String>>,
    hosts: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FederationEntry {
    pub(super) issuer: String,
    pub(super) keys: Vec<PathBuf>,
}

impl MintingEntry {
    /// An emulated broker is for tests, whose mocks are on loopback.
    pub(super) fn reach(&self, emulated: bool) -> Result<Reach, String> {
        let networks = match &self.networks {
            Some(listed) => listed.iter().map(|text| text.parse()).collect::<Result<_, _>>()?,
            None if emulated => vec![Network::Public, Network::Loopback],
            None => Reach::default().networks,
        };
        let is_host = |host: &&String| {
            url::Host::parse(host.strip_prefix("*.").unwrap_or(host))
                .is_ok_and(|parsed| !parsed.to_string().contains('*') && host.is_ascii())
        };
        match self.hosts.iter().flatten().find(|host| !is_host(host)) {
            Some(bad) => Err(format!("`{bad}` is not a host like \"login.example.com\" or \"*.example.com\"")),
            None => Ok(Reach { networks, hosts: self.hosts.clone() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn production_dials_only_public_addresses_unless_told_otherwise() {
        let networks = |text: &str, emulated| {
            toml::from_str::<MintingEntry>(text).unwrap().reach(emulated).map(|reach| reach.networks)
        };
        assert_eq!(networks("", false), Ok(vec![Network::Public]));
        assert_eq!(networks("", true), Ok(vec![Network::Public, Network::Loopback]));
        assert_eq!(networks("networks = []\nhosts = ['*.example.com']", true), Ok(Vec::new()));
        for bad in
            ["networks = ['private']", "hosts = ['https://a.example']", "hosts = ['*']", "hosts = ['a.example:443']"]
        {
            assert!(networks(bad, false).is_err(), "{bad}");
        }
    }
}
