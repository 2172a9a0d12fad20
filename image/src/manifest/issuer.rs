//! A caller's `oidc`: the issuer that vouches for people, and the upstream at which the enclave finds its keys.

use std::collections::BTreeMap;

use serde_json::Value;
use strongroom_protocol::deployment::{Http, Issuer, Service, Upstream};
use url::Position;

use super::endpoint::{https, word};
use super::node::{Node, Read};
use super::upstream::{address, certificates, origin_of};

pub(super) fn read(caller: &str, node: &Node) -> Read<(Issuer, Upstream)> {
    let table = node.table(&["url", "audience", "claims", "keys", "ca", "dial"])?;
    let at = table.required("url")?;
    let (url, keys) = (https(at)?, table.optional("keys", https)?);
    if url.query().is_some() {
        return Err(at.error("an issuer's URL has no query; write it exactly as its tokens' `iss`"));
    }
    let upstream = Upstream {
        origin: origin_of(keys.as_ref().unwrap_or(&url)).map_err(|fault| node.error(fault))?,
        dial: table.optional("dial", |dial| address(dial, dial.text()?))?,
        roots: table.optional("ca", certificates)?,
        service: Service::Https(Http::default()),
        record: Default::default(),
        labels: Default::default(),
    };
    let issuer = Issuer {
        url: at.string()?,
        audience: word(table.required("audience")?)?,
        claims: table.optional("claims", claims)?.unwrap_or_default(),
        upstream: format!("issuer:{caller}"),
        keys: keys.map(|keys| keys[Position::BeforePath..].into()),
    };
    Ok((issuer, upstream))
}

fn claims(node: &Node) -> Read<BTreeMap<String, Vec<Value>>> {
    let value = |node: &Node| match node.deserialize()? {
        value @ (Value::String(_) | Value::Bool(_) | Value::Number(_)) => Ok(value),
        _ => Err(node.error("expected text, a number, true or false, or a list of those")),
    };
    let claim = |(name, node): (&str, Node)| match if node.is_list() { node.each(value)? } else { vec![value(&node)?] }
    {
        values if values.is_empty() => Err(node.error("an empty list admits nobody; name the values that do")),
        values => Ok((name.to_owned(), values)),
    };
    node.members()?.into_iter().map(claim).collect()
}
