//! The action that a request to AWS names, and the actions that hand out credentials.

use std::sync::LazyLock;

use super::condition::Reading;
use super::fields::{BodyKind, Fields, ambiguous, pair};
use super::target::Path;
use super::{Denied, Rule};

struct CredentialAction {
    service: &'static str,
    name: &'static str,
    /// For a REST API, whose requests name no action.
    route: Option<Rule>,
    parameter: Option<&'static str>,
}

static CREDENTIAL_ACTIONS: LazyLock<Vec<CredentialAction>> = LazyLock::new(|| {
    let lines = include_str!("aws_credential_actions.txt").lines().filter(|line| !line.starts_with('#'));
    let read = |line: &'static str| {
        let words = Vec::from_iter(line.split(' '));
        let route = words.get(2..4).map(|route| route.join(" ").parse().expect("the list has sound rules"));
        CredentialAction { service: words[0], name: words[1], route, parameter: words.get(4).copied() }
    };
    lines.map(read).collect()
});

/// Whether AWS would look for `Action` in the body.
pub(super) fn may_be_in_body(fields: &Fields<'_>) -> bool {
    fields.request.method.eq_ignore_ascii_case("POST") && matches!(fields.kind, BodyKind::Form | BodyKind::Untyped)
}

/// `X-Amz-Target`, or `Action` in the query or a form, or the end of a path of Smithy's RPC protocol.
pub(super) fn action(fields: &Fields<'_>) -> Result<Option<String>, Denied> {
    let request = fields.request;
    let is_form = request.headers.iter().any(|(name, value)| {
        *name == "content-type" && String::from_utf8_lossy(value).to_ascii_lowercase().contains("urlencoded")
    });
    let is_unread_form = is_form && matches!(fields.kind, BodyKind::Unreadable(_)) && request.method != "PUT";
    let form = if fields.has_body() && (may_be_in_body(fields) || is_unread_form) { fields.body()? } else { &[] };
    let mut named = Vec::from_iter(request.header("x-amz-target")?.map(String::from));
    for place in [request.query(), form] {
        named.extend(pair(place, "Action")?);
        // Older APIs take it for `Action`.
        named.extend(pair(place, "Operation").ok().flatten());
    }
    let path = request.target.split('?').next().unwrap_or_default();
    if let (Some(_), Some((_, operation))) = (request.header("smithy-protocol")?, path.rsplit_once("/operation/")) {
        named.push(percent_encoding::percent_decode_str(operation).decode_utf8_lossy().into());
    }
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match &named[..] {
        [] => Ok(None),
        [only] if is_plain(only) => Ok(named.pop()),
        _ => Err(ambiguous("it names more than one AWS action, or a malformed one")),
    }
}

/// Without the `DynamoDB_20120810.` of `DynamoDB_20120810.GetItem`.
fn bare(action: &str) -> &str {
    action.rsplit('.').next().unwrap_or(action)
}

/// A listed action without a dot matches under any prefix.
pub(super) fn matches(listed: &str, given: &str, reading: Reading) -> bool {
    let (listed, given) = match reading {
        Reading::Lenient => (bare(listed).to_ascii_lowercase(), bare(given).to_ascii_lowercase()),
        Reading::Strict => (listed.into(), if listed.contains('.') { given } else { bare(given) }.into()),
    };
    // What a wildcard stands for has no dot, or `A.Get*` would match `A.Get.Delete`.
    let is_ending = |start| given.strip_prefix(start).is_some_and(|rest| !rest.contains('.'));
    listed.strip_suffix('*').map_or(listed == given, is_ending)
}

/// The action's name, if the answer to this request would hold credentials.
pub(super) fn credential_action(fields: &Fields<'_>, path: &Path) -> Result<Option<&'static str>, Denied> {
    let (request, named) = (fields.request, action(fields)?);
    let is_for = |service| match request.aws_service {
        Some(signed) => signed == service || (service == "s3" && signed == "s3express"),
        None => request.host.split('.').any(|label| label == service),
    };
    let is_asked = |listed: &&CredentialAction| match &listed.route {
        None => named.as_deref().is_some_and(|named| bare(named).eq_ignore_ascii_case(listed.name)),
        Some(route) => {
            let is_selected = listed.parameter.is_none_or(|name| pair(request.query(), name) != Ok(None));
            is_for(listed.service) && is_selected && route.resembles(request.method, path)
        }
    };
    Ok(CREDENTIAL_ACTIONS.iter().find(is_asked).map(|listed| listed.name))
}

/// Whether the rule names the action in full, with no wildcard.
pub(super) fn is_named_by(rule: &Rule, action: &str) -> bool {
    rule.conditions().action.iter().flatten().any(|listed| bare(listed) == action)
}
