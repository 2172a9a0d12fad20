//! `[secrets.NAME]`, which is of exactly one kind.

use strongroom_protocol::minting::{Lasting, Recipe};

use super::node::{Node, Read, Table};
use super::secret::{MintedSource, SecretSource, place};
use super::{discovered, federate, minted};

const KINDS: &[&str] = &["from", "oauth", "github_app", "federate"];

pub(super) fn read(node: &Node) -> Read<SecretSource> {
    let table = node.table(&[KINDS, &["per_caller"]].concat())?;
    if table.optional("per_caller", Node::deserialize)? == Some(true) {
        return per_caller(&table);
    }
    let minted = match table.one_of(KINDS)? {
        ("from", from) => return place(from),
        ("oauth", node) => oauth(node)?,
        ("github_app", node) => minted::github_app(node)?,
        (_, node) => federate::read(node)?,
    };
    Ok(SecretSource::Minted(minted.into()))
}

fn oauth(node: &Node) -> Read<MintedSource> {
    let table = node.table(&[minted::OAUTH_KEYS, discovered::KEYS].concat())?;
    match table.get("resource") {
        Some(resource) => discovered::read(&table, resource),
        None => table.without(discovered::KEYS, "this needs `resource`").and_then(|()| minted::oauth(&table)),
    }
}

fn per_caller(table: &Table) -> Read<SecretSource> {
    let reason = "with `per_caller`, each caller gives its own value or logs in by `oauth`; take this out";
    table.without(&["from", "github_app", "federate"], reason)?;
    let login = |node: &Node| match oauth(node)? {
        MintedSource { login: None, .. } => {
            Err(node
                .error("with `per_caller`, callers log in; give an `authorize_url`, or a `resource` and no `grant`"))
        }
        minted if minted.credentials.contains_key(&Lasting::RefreshToken) => {
            Err(node.error("with `per_caller`, each caller has a refresh token of its own; take `refresh_token` out"))
        }
        MintedSource { recipe: Recipe::OAuth(oauth), .. } if !oauth.is_placed() => {
            Err(node.error("with `per_caller`, say which provider the client's credential is for: add `issuer`"))
        }
        minted => Ok(minted.into()),
    };
    table.optional("oauth", login).map(SecretSource::PerCaller)
}
