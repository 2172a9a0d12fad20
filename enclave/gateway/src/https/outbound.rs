//! Puts a recorded request's credentials in their places.

use bytes::Bytes;
use http::request::Parts;
use strongroom_protocol::rules::{BodyKind, secret_in_path};
use zeroize::Zeroizing;

use super::error::HttpError;
use super::message::Body;
use super::request::HttpRequest;
use super::{held, places};
use crate::account::Entry;
use crate::credential::Part;
use crate::credential::steps::Recorded;

/// A request as it leaves. It may be signed, so its target and its headers must stay as they are.
pub(super) struct Outbound {
    pub(super) head: Parts,
    pub(super) body: Body,
    pub(super) set_status: Entry,
}

impl Outbound {
    /// `now` is in seconds since 1970.
    pub(super) fn new(recorded: Recorded<HttpRequest<'_>>, now: u64) -> Result<Self, HttpError> {
        let requester = recorded.requester().clone();
        let (request, credential, set_status) = recorded.into_parts();
        let HttpRequest { mut head, body, mut held, kind, signing, .. } = request;
        let mut aws_keys = None;
        for part in credential.iter().flat_map(|credential| credential.parts()) {
            match (part, &mut held, kind) {
                (Part::Header(name, value), ..) => _ = head.headers.insert(name, value.clone()),
                (Part::Query(pair), ..) => add_to_query(&mut head, pair)?,
                (Part::Path { prefix, rest }, ..) => add_to_path(&mut head, prefix, rest)?,
                (Part::Form(pair), Some(held), Some(BodyKind::Form)) => {
                    add_to_body(&mut head, held, pair, ["", "&", ""])
                }
                (Part::Json(member), Some(held), Some(BodyKind::Json)) => {
                    add_to_body(&mut head, held, member, ["{", ",", "}"])
                }
                (Part::Aws(keys), ..) => aws_keys = Some(keys),
                (Part::Form(_) | Part::Json(_) | Part::Certificate(_), ..) => {}
            }
        }
        let mut body = held.clone().map_or(body, |bytes| held::release(bytes, &requester));
        if let (Some(keys), Some(signing)) = (aws_keys, signing) {
            let held = held.unwrap_or_default();
            body = held::work_on(&held, || signing.sign(keys, &mut head, body, &held, now));
        }
        Ok(Self { head, body, set_status })
    }
}

fn add_to_query(head: &mut Parts, pair: &str) -> Result<(), HttpError> {
    let separator = if head.uri.query().is_some() { '&' } else { '?' };
    let target = format!("{}{separator}{pair}", places::target(head));
    Ok(places::set_target(head, target)?)
}

fn add_to_path(head: &mut Parts, prefix: &str, rest: &str) -> Result<(), HttpError> {
    let mut target = places::target(head).to_owned();
    let Some(place) = secret_in_path(&target, prefix) else { return Ok(()) };
    target.replace_range(place, rest);
    Ok(places::set_target(head, target)?)
}

/// The field comes first, so that nothing that the tool left open, such as a `%`, can run into it.
fn add_to_body(head: &mut Parts, held: &mut Bytes, field: &str, [open, between, close]: [&str; 3]) {
    let rest = &held[open.len()..];
    let between = if rest == close.as_bytes() { "" } else { between };
    let changed = Zeroizing::new([open.as_bytes(), field.as_bytes(), between.as_bytes(), rest].concat());
    places::set_length(head, changed.len());
    *held = held::counted(changed, std::mem::take(held));
}
