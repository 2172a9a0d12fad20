//! An `oauth` table with a `resource`, whose provider is found from that resource's metadata.

use strongroom_protocol::minting::{ClientAuth, OAuth, OAuthGrant, Recipe};
use url::{Host, Url};

use super::endpoint::{self, word};
use super::minted;
use super::node::{Node, Read, Table};
use super::secret::MintedSource;

pub(super) const KEYS: &[&str] = &["resource", "grant", "optional"];
const LOGIN_KEYS: &[&str] = &["optional", "authorize_params", "redirect_url"];

pub(super) fn read(table: &Table, resource: &Node) -> Read<MintedSource> {
    table.without(&["token_url", "authorize_url"], "with `resource`, the provider's addresses are found; keep one")?;
    table.without(&["refresh_token", "subject"], "this needs a `token_url` in place of `resource`")?;
    let client_auth = minted::client_auth(table)?;
    if client_auth != ClientAuth::Key {
        table.without(&["key", "key_id"], "beside `resource`, `key` proves the client; add client_auth = \"key\"")?;
    }
    if client_auth != ClientAuth::None {
        table.required("client_id")?;
    }
    let grant = table.optional("grant", |node| node.among("grant", ["login", "client_credentials"]))?;
    let (grant, login) = if grant.as_deref() == Some("client_credentials") {
        table.without(LOGIN_KEYS, "this belongs to a login")?;
        table.one_of(&["client_secret", "key"])?;
        (OAuthGrant::DiscoveredClientCredentials, None)
    } else {
        let optional = table.optional("optional", Node::deserialize)?.unwrap_or(false);
        (OAuthGrant::DiscoveredLogin { optional }, Some(minted::login_page(table, None)?))
    };
    let recipe = Recipe::OAuth(OAuth {
        endpoint: endpoint::read(table, https_or_loopback(resource)?)?,
        grant,
        client_id: table.optional("client_id", word)?.unwrap_or_default(),
        client_auth,
        scopes: minted::scopes(table)?,
        params: minted::params(table, "params")?,
        key_id: table.optional("key_id", word)?,
        issuer: table.optional("issuer", |node| https_or_loopback(node).and_then(|_| word(node)))?,
    });
    Ok(MintedSource { recipe, credentials: minted::credentials(table)?, login })
}

fn https_or_loopback(node: &Node) -> Read<Url> {
    let is_loopback = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let is_bare = |url: &Url| url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
    let plain = word(node)?.parse().ok().filter(|url: &Url| url.scheme() == "http" && is_loopback(url) && is_bare(url));
    plain.map_or_else(|| endpoint::https(node), Ok)
}
