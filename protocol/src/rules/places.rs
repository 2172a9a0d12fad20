//! Where credentials go in a request.

use std::ops::Range;

use super::{BodyKind, Denied, Members, without_field};
use crate::deployment::{AuthScheme, HttpAuth};

/// Where a target has the secret of a `path` credential: from the prefix to the end of its segment.
pub fn secret_in_path(target: &str, prefix: &str) -> Option<Range<usize>> {
    let rest = target.strip_prefix(prefix)?;
    Some(prefix.len()..prefix.len() + rest.find(['/', '?']).unwrap_or(rest.len()))
}

/// The target without what a tool wrote where credentials go. This is what rules match, and what the record shows.
pub fn without_credentials(target: &str, auth: &[HttpAuth]) -> String {
    let mut target = target.to_owned();
    for auth in auth {
        match (&auth.scheme, target.split_once('?')) {
            (AuthScheme::Path { prefix }, _) => {
                if let Some(place) = secret_in_path(&target, prefix) {
                    // A segment cannot be empty.
                    target.replace_range(place, if prefix.ends_with('/') { "-" } else { "" });
                }
            }
            (AuthScheme::Query { name }, Some((path, query))) => {
                target = match &*String::from_utf8_lossy(&without_field(query.as_bytes(), name)) {
                    "" => path.into(),
                    rest => format!("{path}?{rest}"),
                };
            }
            _ => {}
        }
    }
    target
}

/// The names of the credentials' fields in a body of this kind.
pub fn body_fields(auth: &[HttpAuth], kind: BodyKind) -> impl Iterator<Item = &str> + Clone {
    auth.iter().filter_map(move |auth| match (&auth.scheme, kind) {
        (AuthScheme::Json { name }, BodyKind::Json) | (AuthScheme::Form { name }, BodyKind::Form) => Some(&name[..]),
        _ => None,
    })
}

/// Refuses a request that would leave without its credential, as the upstream's answer would not say why. `kind` is `None`
/// if there is no body, and `body` is given if it has not been checked yet.
pub fn check_places(
    auth: &[HttpAuth],
    target: &str,
    kind: Option<BodyKind>,
    body: Option<&[u8]>,
) -> Result<(), Denied> {
    let goes_in_body = |kind| body_fields(auth, kind).next().is_some();
    match (kind, body) {
        (Some(BodyKind::Unreadable(why)), _) if goes_in_body(BodyKind::Json) || goes_in_body(BodyKind::Form) => {
            return Err(Denied::CredentialPlace(format!("the body, and {why}")));
        }
        (Some(BodyKind::Json), Some(body)) if goes_in_body(BodyKind::Json) => _ = Members::of_body(body)?,
        _ => {}
    }
    let missing = |auth: &HttpAuth| match &auth.scheme {
        AuthScheme::Json { .. } if kind != Some(BodyKind::Json) => Some("a body of type application/json".into()),
        AuthScheme::Form { .. } if kind != Some(BodyKind::Form) => {
            Some("a body of type application/x-www-form-urlencoded".into())
        }
        AuthScheme::Path { prefix } if !target.starts_with(prefix) => Some(format!("a path that begins with {prefix}")),
        _ => None,
    };
    let all_missing = auth.iter().map(missing).collect::<Option<Vec<String>>>().filter(|missing| !missing.is_empty());
    all_missing.map_or(Ok(()), |missing| Err(Denied::CredentialPlace(missing.join(", or in "))))
}
