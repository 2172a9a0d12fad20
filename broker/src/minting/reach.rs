//! Which names and addresses an owner may make the broker dial.

use std::net::IpAddr;
use std::str::FromStr;

use strongroom_protocol::minting::Endpoint;
use strongroom_protocol::rules::is_public;
use strongroom_protocol::{Check, Failure};
use url::{Host, Url};

#[derive(Clone, Debug)]
pub struct Reach {
    pub networks: Vec<Network>,
    /// If set, a URL's host and a `dial` must be among these. `*.` stands for one or more labels.
    pub hosts: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Public,
    Loopback,
    Any,
    Prefix(IpAddr, u32),
}

impl Default for Reach {
    fn default() -> Self {
        Self { networks: vec![Network::Public], hosts: None }
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prefix = || {
            let (address, length) = text.split_once('/')?;
            let (address, length): (IpAddr, u32) = (address.parse().ok()?, length.parse().ok()?);
            (length <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self::Prefix(address, length))
        };
        match text {
            "public" => Ok(Self::Public),
            "loopback" => Ok(Self::Loopback),
            _ => prefix()
                .ok_or_else(|| format!("`{text}` is not \"public\", \"loopback\" or a range like \"10.1.0.0/16\"")),
        }
    }
}

impl Network {
    pub(super) fn contains(self, address: IpAddr) -> bool {
        let starts_alike = |one: u128, other: u128, unused: u32| (one ^ other).checked_shr(unused).unwrap_or(0) == 0;
        // An IPv4 address in IPv6's spelling leads to the same place.
        match (self, address.to_canonical()) {
            (Self::Any, _) => true,
            (Self::Public, address) => is_public(address),
            (Self::Loopback, address) => address.is_loopback(),
            (Self::Prefix(IpAddr::V4(start), length), IpAddr::V4(address)) => {
                starts_alike(start.to_bits().into(), address.to_bits().into(), 32 - length)
            }
            (Self::Prefix(IpAddr::V6(start), length), IpAddr::V6(address)) => {
                starts_alike(start.to_bits(), address.to_bits(), 128 - length)
            }
            (Self::Prefix(..), _) => false,
        }
    }
}

/// An endpoint whose names are allowed. What they resolve to is still to be judged.
pub(super) struct Target {
    pub(super) url: Url,
    pub(super) dialled: Host,
    pub(super) port: u16,
}

impl Reach {
    pub(super) fn allows(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(address))
    }

    /// All that can be decided without looking up a name.
    pub(super) fn target(&self, endpoint: &Endpoint) -> Result<Target, Failure> {
        let malformed =
            || Failure::usage(Check::Push, "a token service needs an https:// URL, and `dial` a host and a port");
        let is_safe = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && names_loopback(url));
        let url = Url::parse(&endpoint.url).ok().filter(is_safe).ok_or_else(malformed)?;
        let named = url.host().ok_or_else(malformed)?.to_owned();
        let (dialled, port) = match &endpoint.dial {
            None => (named.clone(), url.port_or_known_default().ok_or_else(malformed)?),
            Some(dial) => {
                let (host, port) = dial.rsplit_once(':').ok_or_else(malformed)?;
                (Host::parse(host).map_err(|_| malformed())?, port.parse().map_err(|_| malformed())?)
            }
        };
        self.check_listed(&named)?;
        self.check_listed(&dialled)?;
        if literal(&dialled).is_some_and(|address| !self.allows(address)) {
            return Err(outside(&dialled));
        }
        Ok(Target { url, dialled, port })
    }

    fn check_listed(&self, host: &Host) -> Result<(), Failure> {
        let name = host.to_string();
        let matches = |pattern: &String| match pattern.to_ascii_lowercase().strip_prefix('*') {
            Some(ending) => ending.starts_with('.') && literal(host).is_none() && name.ends_with(ending),
            None => name.eq_ignore_ascii_case(pattern),
        };
        if self.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(matches)) {
            return Ok(());
        }
        let message = format!("the broker may not ask {host} for tokens; its [minting] hosts would have to list that");
        Err(Failure::refused(Check::MintAddress, message))
    }
}

pub(super) fn literal(host: &Host) -> Option<IpAddr> {
    match *host {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub(super) fn names_loopback(url: &Url) -> bool {
    url.host().map(|host| host.to_owned()).is_some_and(|host| match literal(&host) {
        Some(address) => Network::Loopback.contains(address),
        None => host.to_string().trim_end_matches('.') == "localhost",
    })
}

/// Leaves out what a name resolved to, which would tell an owner about the broker's network.
pub(super) fn outside(host: &Host) -> Failure {
    let message = format!("the broker may not dial {host}; its [minting] networks would have to include that address");
    Failure::refused(Check::MintAddress, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(networks: &[&str], hosts: Option<&[&str]>) -> Reach {
        let networks = networks.iter().map(|text| text.parse().unwrap()).collect();
        Reach { networks, hosts: hosts.map(|hosts| hosts.iter().map(|host| host.to_string()).collect()) }
    }

    fn refusal(reach: &Reach, url: &str, dial: Option<&str>) -> Option<Check> {
        let endpoint = Endpoint { url: url.into(), ca: Vec::new(), dial: dial.map(String::from) };
        reach.target(&endpoint).err().map(|failure| failure.check)
    }

    #[test]
    fn by_default_only_public_addresses_pass_however_they_are_spelled() {
        let usual = Reach::default();
        assert_eq!(refusal(&usual, "https://8.8.8.8/token", None), None);
        for host in
            ["127.0.0.1", "2130706433", "0x7f.1", "10.0.0.1", "169.254.0.1", "0.0.0.0", "[::1]", "[::ffff:10.0.0.1]"]
        {
            assert_eq!(refusal(&usual, &format!("https://{host}/token"), None), Some(Check::MintAddress), "{host}");
            let dial = format!("{host}:443");
            assert_eq!(refusal(&usual, "https://login.example/", Some(&dial)), Some(Check::MintAddress), "{dial}");
        }
        assert_eq!(refusal(&usual, "http://8.8.8.8/token", None), Some(Check::Push));
    }

    #[test]
    fn a_range_holds_its_own_addresses_and_an_empty_list_none() {
        let allows = |range: &str, address: &str| reach(&[range], None).allows(address.parse().unwrap());
        assert!(allows("10.1.0.0/16", "10.1.255.255") && allows("10.1.0.0/16", "::ffff:10.1.0.1"));
        assert!(!allows("10.1.0.0/16", "10.2.0.0") && !allows("10.1.0.0/16", "8.8.8.8"));
        assert!(allows("10.1.2.3/32", "10.1.2.3") && !allows("10.1.2.3/32", "10.1.2.2"));
        assert!(allows("fd00::/8", "fd12::1") && !allows("fd00::/8", "fe80::1"));
        assert!(allows("::/0", "fe80::1") && !allows("::/0", "::ffff:10.0.0.1") && !allows("0.0.0.0/0", "::1"));
        assert!(!reach(&[], None).allows("8.8.8.8".parse().unwrap()));
        for bad in ["10.0.0.0", "10.0.0.0/33", "::/129", "any", ""] {
            assert!(bad.parse::<Network>().is_err(), "{bad}");
        }
    }

    #[test]
    fn listed_hosts_bound_the_url_and_the_dial() {
        let listed = reach(&["public"], Some(&["Login.example", "*.cloud.example"]));
        assert_eq!(refusal(&listed, "https://login.example/", None), None);
        assert_eq!(refusal(&listed, "https://login.example/", Some("a.b.cloud.example:443")), None);
        for host in ["cloud.example", "evilcloud.example", "login.example.org", "8.8.8.8"] {
            assert_eq!(
                refusal(&listed, &format!("https://{host}/"), Some("login.example:1")),
                Some(Check::MintAddress)
            );
            assert_eq!(
                refusal(&listed, "https://login.example/", Some(&format!("{host}:1"))),
                Some(Check::MintAddress)
            );
        }
    }
}
