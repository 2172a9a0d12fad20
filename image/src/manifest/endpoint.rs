//! What the tables of minted secrets have in common: a token service's address, and the words that are sent to it.

use strongroom_protocol::minting::Endpoint;
use url::Url;

use super::node::{Node, Read, Table};
use super::upstream::{address, certificates};

const MAX_WORD_BYTES: usize = 2048;

/// `url` with the table's `ca` and `dial`.
pub(super) fn read(table: &Table, url: Url) -> Read<Endpoint> {
    Ok(Endpoint {
        url: url.into(),
        ca: table.optional("ca", certificates)?.unwrap_or_default(),
        dial: table.optional("dial", |dial| address(dial, dial.text()?))?,
    })
}

pub(super) fn https(node: &Node) -> Read<Url> {
    let url: Url = word(node)?.parse().map_err(|error| node.error(error))?;
    if url.scheme() != "https" || !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err(node.error("expected an https:// URL with no user, password or fragment"));
    }
    Ok(url)
}

/// The table's `url`, or the service's usual one.
pub(super) fn url_or(table: &Table, usual: &str) -> Read<Url> {
    table.get("url").map_or_else(|| usual.parse().map_err(|error| table.node.error(error)), https)
}

pub(super) fn word(node: &Node) -> Read<String> {
    let text = node.string()?;
    if (1..=MAX_WORD_BYTES).contains(&text.len()) && !text.contains(char::is_control) {
        return Ok(text);
    }
    Err(node.error(format!("expected 1 to {MAX_WORD_BYTES} bytes on one line")))
}

pub(super) fn words(table: &Table, key: &str) -> Read<Vec<String>> {
    table.list(key, word)
}

pub(super) fn scopes(table: &Table) -> Read<Vec<String>> {
    table.list("scopes", |node| match word(node)? {
        scope if scope.contains(' ') => Err(node.error("a scope has no space in it; list each on its own")),
        scope => Ok(scope),
    })
}
