//! `[secrets.NAME]`, which is of exactly one kind.

use super::node::{Node, Read};
use super::secret::{SecretSource, place};
use super::{federate, minted};

const KINDS: &[&str] = &["from", "oauth", "github_app", "federate"];

pub(super) fn read(node: &Node) -> Read<SecretSource> {
    let table = node.table(KINDS)?;
    let minted = match table.one_of(KINDS)? {
        ("from", from) => return place(from),
        ("oauth", node) => minted::oauth(node)?,
        ("github_app", node) => minted::github_app(node)?,
        (_, node) => federate::read(node)?,
    };
    Ok(SecretSource::Minted(minted.into()))
}
