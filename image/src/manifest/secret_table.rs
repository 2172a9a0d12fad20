//! `[secrets.NAME]`, which is of exactly one kind.

use super::node::{Node, Read};
use super::secret::{SecretSource, place};
use super::{discovered, federate, minted};

const KINDS: &[&str] = &["from", "oauth", "github_app", "federate"];

pub(super) fn read(node: &Node) -> Read<SecretSource> {
    let table = node.table(KINDS)?;
    let minted = match table.one_of(KINDS)? {
        ("from", from) => return place(from),
        ("oauth", node) => {
            let table = node.table(&[minted::OAUTH_KEYS, discovered::KEYS].concat())?;
            match table.get("resource") {
                Some(resource) => discovered::read(&table, resource)?,
                None => {
                    table.without(discovered::KEYS, "this needs `resource`").and_then(|()| minted::oauth(&table))?
                }
            }
        }
        ("github_app", node) => minted::github_app(node)?,
        (_, node) => federate::read(node)?,
    };
    Ok(SecretSource::Minted(minted.into()))
}
