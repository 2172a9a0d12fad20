//! Where a stranger's metadata may send a request or a browser. The broker's own [`Reach`] applies on top of this.

use strongroom_protocol::minting::{Endpoint, OAuth};
use strongroom_protocol::rules::is_public;
use strongroom_protocol::{Check, Failure};
use tokio::net::lookup_host;
use url::{Host, Url};

use crate::minting::https::{self, Connection, Route};
use crate::minting::reach::{self, Network, Reach};

const MAX_URL_BYTES: usize = 2048;

/// What the owner declared: the resource, and perhaps its issuer.
pub(super) struct Bounds<'a> {
    declared: &'a OAuth,
    pub(super) resource: Url,
    reach: &'a Reach,
}

impl<'a> Bounds<'a> {
    pub(super) fn new(declared: &'a OAuth, reach: &'a Reach) -> Result<Self, Failure> {
        Ok(Self { declared, resource: reach.target(&declared.endpoint)?.url, reach })
    }

    /// Reads an address from metadata, and refuses it if that takes no look-up.
    pub(super) fn url(&self, text: &str) -> Result<Url, Failure> {
        let is_plain = |url: &Url| url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
        let url = Url::parse(text).ok().filter(|url| text.len() <= MAX_URL_BYTES && url.has_host() && is_plain(url));
        let url = url.ok_or_else(|| self.refusal("an address that is not a usable URL"))?;
        let is_loopback = reach::names_loopback(&url);
        if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback && self.is_local()) {
            return Err(self.refusal(&format!("{url}, which is not https")));
        }
        let is_private = reach::literal(&host_of(&url)).is_some_and(|address| !is_public(address));
        let is_allowed = self.is_declared(&url) || if is_loopback { self.is_local() } else { !is_private };
        if is_allowed { Ok(url) } else { Err(self.not_public(&url)) }
    }

    /// For an address that only the browser will dial.
    pub(super) async fn check_for_browser(&self, url: &Url) -> Result<(), Failure> {
        let networks = self.networks(url);
        if networks.contains(&Network::Any) || self.at_dial(url, "page").await.is_some() {
            return Ok(());
        }
        let addresses = lookup_host((host_of(url).to_string(), 0)).await;
        let is_within = |address| networks.iter().any(|network| network.contains(address));
        match addresses.into_iter().flatten().all(|address| is_within(address.ip())) {
            true => Ok(()),
            false => Err(self.not_public(url)),
        }
    }

    /// `url` is the resource, or comes from [`Self::url`]. `wanted` names what is asked of it, for errors.
    pub(super) async fn open(&self, url: &Url, wanted: &'static str) -> Result<Connection, Failure> {
        let Endpoint { ca, dial, .. } = &self.declared.endpoint;
        if url.origin() == self.resource.origin() {
            let endpoint = Endpoint { url: url.to_string(), ca: ca.clone(), dial: dial.clone() };
            return Connection::follow(Route { wanted, ..Route::to(&endpoint, self.reach)? }, self.reach).await;
        }
        if let Some(connection) = self.at_dial(url, wanted).await {
            return Ok(connection);
        }
        let route = Route { only: self.networks(url), ..self.route(url, None, wanted)? };
        Connection::follow(route, self.reach).await
    }

    /// The server at `dial` stands in for each other name that it has a certificate for.
    async fn at_dial(&self, url: &Url, wanted: &'static str) -> Option<Connection> {
        let is_name = matches!(url.host(), Some(Host::Domain(_))) && !reach::names_loopback(url);
        let dial = self.declared.endpoint.dial.clone().filter(|_| is_name)?;
        Connection::follow(self.route(url, Some(dial), wanted).ok()?, self.reach).await.ok()
    }

    /// A server on a private network often has a public provider, so `ca` adds to Mozilla's roots here.
    fn route(&self, url: &Url, dial: Option<String>, wanted: &'static str) -> Result<Route, Failure> {
        let route = Route::to(&Endpoint { url: url.to_string(), ca: Vec::new(), dial }, self.reach)?;
        Ok(Route { wanted, trust: https::mozilla_and(&self.declared.endpoint.ca), ..route })
    }

    fn networks(&self, url: &Url) -> &'static [Network] {
        match (self.is_declared(url), self.is_local()) {
            (true, _) => &[Network::Any],
            (false, true) => &[Network::Public, Network::Loopback],
            (false, false) => &[Network::Public],
        }
    }

    fn is_local(&self) -> bool {
        reach::names_loopback(&self.resource)
    }

    fn is_declared(&self, url: &Url) -> bool {
        let issuer = self.declared.issuer.as_deref().and_then(|issuer| Url::parse(issuer).ok());
        issuer.iter().chain([&self.resource]).any(|declared| declared.origin() == url.origin())
    }

    fn not_public(&self, url: &Url) -> Failure {
        self.refusal(&format!("{url}, which is not a public address; if that is your provider, name it as `issuer`"))
    }

    fn refusal(&self, named: &str) -> Failure {
        Failure::refused(Check::MintAddress, format!("the metadata of {} leads to {named}", self.resource))
    }
}

fn host_of(url: &Url) -> Host {
    url.host().map_or(Host::Domain(String::new()), |host| host.to_owned())
}

#[cfg(test)]
mod tests {
    use strongroom_protocol::minting::{ClientAuth, OAuthGrant};

    use super::*;

    fn takes(resource: &str, issuer: Option<&str>, named: &str) -> bool {
        let declared = OAuth {
            endpoint: Endpoint { url: resource.into(), ca: Vec::new(), dial: None },
            grant: OAuthGrant::DiscoveredLogin { optional: false },
            client_id: String::new(),
            client_auth: ClientAuth::None,
            scopes: Vec::new(),
            params: Default::default(),
            key_id: None,
            issuer: issuer.map(String::from),
        };
        let reach = Reach { networks: vec![Network::Any], hosts: None };
        let read = Bounds::new(&declared, &reach).unwrap().url(named);
        read.inspect_err(|failure| assert_eq!(failure.check, Check::MintAddress)).is_ok()
    }

    #[test]
    fn metadata_leads_only_to_public_https_and_to_what_the_owner_declared() {
        let (public, local) = ("https://mcp.example/mcp", "http://localhost:1/mcp");
        assert!(takes(public, None, "https://login.example/") && takes(local, None, "https://login.example/"));
        for loopback in ["https://localhost/", "https://0x7f.1/", "https://[::1]/", "http://127.0.0.1:2/"] {
            assert!(!takes(public, None, loopback) && takes(local, None, loopback), "{loopback}");
        }
        for never in ["http://login.example/", "https://10.0.0.1/", "https://[::ffff:10.0.0.1]/", "file:///a", "a:b"] {
            assert!(!takes(public, None, never) && !takes(local, None, never), "{never}");
        }
        assert!(takes(public, Some("https://10.0.0.1/realm"), "https://10.0.0.1/token"));
        assert!(!takes(public, Some("https://10.0.0.1/realm"), "https://10.0.0.1:8443/token"));
        assert!(takes("https://10.0.0.1/mcp", None, "https://10.0.0.1/token"));
        assert!(!takes(public, None, "https://user@login.example/"));
    }
}
