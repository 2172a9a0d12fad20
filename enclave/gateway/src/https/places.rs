//! Clears the places in a request where credentials go. What a tool wrote there is never sent.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, Uri, header};
use strongroom_protocol::deployment::HttpAuth;
use strongroom_protocol::rules::{self, BodyKind, Denied, Members};

use super::error::HttpError;
use super::held;

pub(super) fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("", |target| target.as_str())
}

pub(super) fn set_target(head: &mut Parts, target: String) -> Result<(), Denied> {
    head.uri = Uri::try_from(target).map_err(|_| Denied::TargetTooLong)?;
    Ok(())
}

pub(super) fn clear_target(head: &mut Parts, auth: &[HttpAuth]) -> Result<(), Denied> {
    let cleared = rules::without_credentials(target(head), auth);
    if cleared == target(head) { Ok(()) } else { set_target(head, cleared) }
}

pub(super) fn clear_headers(head: &mut Parts, auth: &[HttpAuth]) {
    for name in auth.iter().filter_map(HttpAuth::header) {
        // Servers that turn headers into variables read `_` as `-`.
        let dashed = |name: &str| name.replace('_', "-");
        let is_same =
            |other: &&HeaderName| other.as_str().len() == name.len() && dashed(other.as_str()) == dashed(name);
        for other in Vec::from_iter(head.headers.keys().filter(is_same).cloned()) {
            head.headers.remove(other);
        }
    }
}

/// The body without the credentials' fields. JSON is left as `{…}`, with nothing around it.
pub(super) fn clear_body(body: Bytes, auth: &[HttpAuth], kind: BodyKind) -> Result<Bytes, HttpError> {
    let names = rules::body_fields(auth, kind);
    let cleared = if kind == BodyKind::Form {
        names.fold(body.to_vec(), |form, name| rules::without_field(&form, name))
    } else {
        let Members(mut members) = Members::of_body(&body)?;
        members.retain(|(key, _)| !names.clone().any(|name| rules::is_same_name(key, name)));
        let written = members.into_iter().map(|(key, value)| format!("{}:{value}", serde_json::Value::from(key)));
        format!("{{{}}}", Vec::from_iter(written).join(",")).into_bytes()
    };
    Ok(held::counted(cleared, body))
}

pub(super) fn set_length(head: &mut Parts, length: usize) {
    head.headers.remove(header::TRANSFER_ENCODING);
    head.headers.insert(header::CONTENT_LENGTH, length.into());
}
