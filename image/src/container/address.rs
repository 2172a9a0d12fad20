//! Where a registry is reached.

use strongroom_protocol::{Check, Failure};
use url::{Host, Url};

use super::reference::{DOCKER_HUB, canonical};

pub(super) const MIRROR_VARIABLE: &str = "STRONGROOM_IMAGE_MIRROR";

pub(super) fn is_loopback(address: &Url) -> bool {
    match address.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The variable lists `REGISTRY=ADDRESS`, with commas between. An address alone is Docker Hub's mirror.
pub(super) fn mirror_of(registry: &str) -> Result<Option<Url>, Failure> {
    let listed = std::env::var(MIRROR_VARIABLE).unwrap_or_default();
    let entries = listed.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let mut pairs = entries.map(|entry| entry.split_once('=').unwrap_or((DOCKER_HUB, entry)));
    let Some((_, address)) = pairs.find(|(name, _)| canonical(name) == registry) else { return Ok(None) };
    let is_usable = |address: &Url| {
        (address.scheme() == "https" || address.scheme() == "http" && is_loopback(address))
            && !address.authority().contains('@')
    };
    let fault = "must give an https address, or an http one on loopback, with no login in it; use `docker login`";
    let address = address.parse().ok().filter(is_usable);
    address.map(Some).ok_or_else(|| Failure::unavailable(Check::Mirror, format!("{MIRROR_VARIABLE} {fault}")))
}
