//! `oauth` and `github_app` under `[secrets]`: tokens that the broker mints from a credential which it keeps.

use std::collections::BTreeMap;

use strongroom_protocol::minting::{ClientAuth, GitHubApp, Lasting, OAuth, OAuthGrant, Recipe};
use url::Url;

use super::endpoint::{self, word, words};
use super::node::{Node, Read, Table};
use super::secret::{self, LoginPage, MintedSource, SecretSource};

pub(super) const OAUTH_KEYS: &[&str] = &[
    "token_url",
    "ca",
    "dial",
    "client_id",
    "client_secret",
    "client_auth",
    "scopes",
    "params",
    "refresh_token",
    "key",
    "key_id",
    "subject",
    "authorize_url",
    "authorize_params",
    "redirect_url",
    "issuer",
];
/// The fields that the broker or `login` sets.
const OWN_FIELDS: &[&str] = &[
    "assertion",
    "client_assertion",
    "client_assertion_type",
    "client_id",
    "client_secret",
    "code",
    "code_challenge",
    "code_challenge_method",
    "code_verifier",
    "grant_type",
    "redirect_uri",
    "refresh_token",
    "response_type",
    "scope",
    "state",
];

pub(super) fn oauth(table: &Table) -> Read<MintedSource> {
    let node = &table.node;
    let credentials = credentials(table)?;
    let has = |lasting| credentials.contains_key(&lasting);
    let client_auth = client_auth(table)?;
    let login = table.optional("authorize_url", |url| login_page(table, Some(endpoint::https(url)?)))?;
    if login.is_none() {
        table.without(&["authorize_params", "redirect_url", "issuer"], "this needs `authorize_url`")?;
    }
    let has_grant_key = has(Lasting::Key) && client_auth != ClientAuth::Key;
    let grant = match (has(Lasting::RefreshToken) || login.is_some(), has_grant_key) {
        (true, true) => {
            let message =
                "beside `refresh_token` or `authorize_url`, `key` proves the client; add client_auth = \"key\"";
            return Err(node.error(message));
        }
        (true, false) => OAuthGrant::Refresh,
        (false, true) => OAuthGrant::JwtBearer { subject: table.optional("subject", word)? },
        (false, false) if client_auth != ClientAuth::None => OAuthGrant::ClientCredentials,
        (false, false) => {
            return Err(
                node.error("`client_secret`, `refresh_token`, `key` or, for `login`, `authorize_url` is missing")
            );
        }
    };
    if !has_grant_key {
        table.without(&["subject"], "`subject` belongs to the JWT grant, which `key` selects")?;
    }
    if !has(Lasting::Key) {
        table.without(&["key_id"], "`key_id` needs `key`")?;
    }
    let recipe = Recipe::OAuth(OAuth {
        endpoint: endpoint::read(table, endpoint::https(table.required("token_url")?)?)?,
        grant,
        client_id: word(table.required("client_id")?)?,
        client_auth,
        scopes: scopes(table)?,
        params: params(table, "params")?,
        key_id: table.optional("key_id", word)?,
        issuer: None,
    });
    Ok(MintedSource { recipe, credentials, login })
}

pub(super) fn scopes(table: &Table) -> Read<Vec<String>> {
    let scopes = endpoint::scopes(table)?;
    if scopes.is_empty() {
        let reason = "a provider may take an empty one for all that it allows; fill it, or leave it out";
        table.without(&["scopes"], reason)?;
    }
    Ok(scopes)
}

pub(super) fn credentials(table: &Table) -> Read<BTreeMap<Lasting, SecretSource>> {
    let given = [Lasting::ClientSecret, Lasting::RefreshToken, Lasting::Key].into_iter();
    given.filter_map(|lasting| Some(secret::place(table.get(lasting.name())?).map(|place| (lasting, place)))).collect()
}

pub(super) fn client_auth(table: &Table) -> Read<ClientAuth> {
    let Some(node) = table.get("client_auth") else {
        return Ok(if table.get("client_secret").is_some() { ClientAuth::Basic } else { ClientAuth::None });
    };
    match node.among("way", ["basic", "post", "key"])?.as_str() {
        "key" => {
            table.without(&["client_secret"], "with client_auth = \"key\" there is no use for this")?;
            table.required("key").map(|_| ClientAuth::Key)
        }
        "post" => table.required("client_secret").map(|_| ClientAuth::Post),
        _ => table.required("client_secret").map(|_| ClientAuth::Basic),
    }
}

pub(super) fn params(table: &Table, key: &str) -> Read<BTreeMap<String, String>> {
    let members = table.optional(key, Node::members)?.unwrap_or_default();
    let param = |(name, value): (&str, Node)| match OWN_FIELDS.contains(&name) {
        true => Err(value.error("Strongroom sets this field itself")),
        false => Ok((name.to_owned(), word(&value)?)),
    };
    members.into_iter().map(param).collect()
}

pub(super) fn login_page(table: &Table, url: Option<Url>) -> Read<LoginPage> {
    Ok(LoginPage {
        url: url.map(String::from),
        params: params(table, "authorize_params")?,
        redirect_url: table.optional("redirect_url", redirect_url)?.map(String::from),
        issuer: table.optional("issuer", word)?,
    })
}

fn redirect_url(node: &Node) -> Read<Url> {
    let url: Url = node.parse()?;
    let is_loopback = url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost"));
    if is_loopback && url.query().is_none() && url.fragment().is_none() && url.username().is_empty() {
        return Ok(url);
    }
    Err(node.error("expected an address of this machine, such as \"http://127.0.0.1:8976/callback\""))
}

pub(super) fn github_app(node: &Node) -> Read<MintedSource> {
    let table = node.table(&["id", "installation", "key", "permissions", "repositories", "url", "ca", "dial"])?;
    table.required("key")?;
    let id = table.required("id")?;
    let id = if id.text().is_ok() { word(id)? } else { id.integer(1..=u32::MAX)?.to_string() };
    let installation = table.required("installation")?.integer(1..=u32::MAX)?;
    let mut url = endpoint::url_or(&table, "https://api.github.com")?;
    url.set_path(&format!("{}/app/installations/{installation}/access_tokens", url.path().trim_end_matches('/')));

    let level = |(name, level): (&str, Node)| Ok((name.to_owned(), level.among("level", ["read", "write", "admin"])?));
    let permissions = table.optional("permissions", Node::members)?.unwrap_or_default();
    let permissions: BTreeMap<_, _> = permissions.into_iter().map(level).collect::<Read<_>>()?;
    let repositories = words(&table, "repositories")?;
    for (key, is_empty) in [("permissions", permissions.is_empty()), ("repositories", repositories.is_empty())] {
        if is_empty {
            table.without(&[key], "GitHub takes an empty one for all that the app has; fill it, or leave it out")?;
        }
    }
    let recipe = Recipe::GitHubApp(GitHubApp { endpoint: endpoint::read(&table, url)?, id, permissions, repositories });
    Ok(MintedSource { recipe, credentials: credentials(&table)?, login: None })
}
