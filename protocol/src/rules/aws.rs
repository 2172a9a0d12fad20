//! The action that a request to AWS names, and the actions that hand out credentials.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::condition::Reading;
use super::fields::{BodyKind, Fields};
use super::pairs::{ambiguous, only_pair, readings};
use super::target::Path;
use super::{Denied, Rule};

/// Older APIs take the second for the first.
const PARAMETERS: [&str; 2] = ["Action", "Operation"];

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

/// Those that a request names, by their names in lower case.
static BY_NAME: LazyLock<BTreeMap<String, &str>> = LazyLock::new(|| {
    let named = CREDENTIAL_ACTIONS.iter().filter(|listed| listed.route.is_none());
    named.map(|listed| (listed.name.to_ascii_lowercase(), listed.name)).collect()
});

/// Whether AWS would look for `Action` in the body.
pub(super) fn may_be_in_body(fields: &Fields<'_>) -> bool {
    fields.request.method.eq_ignore_ascii_case("POST") && matches!(fields.kind, BodyKind::Form | BodyKind::Untyped)
}

/// The query, and the body if AWS may read it as a form.
fn forms<'a>(fields: &Fields<'a>) -> Result<[&'a [u8]; 2], Denied> {
    let request = fields.request;
    let is_form = request.headers.iter().any(|(name, value)| {
        *name == "content-type" && String::from_utf8_lossy(value).to_ascii_lowercase().contains("urlencoded")
    });
    let is_unread_form = is_form && matches!(fields.kind, BodyKind::Unreadable(_)) && request.method != "PUT";
    let has_form = fields.has_body() && (may_be_in_body(fields) || is_unread_form);
    Ok([request.query(), if has_form { fields.body()? } else { &[] }])
}

/// `X-Amz-Target`, and the end of a path of Smithy's RPC protocol.
fn named_in_head(fields: &Fields<'_>) -> Result<Vec<String>, Denied> {
    let path = fields.request.target.split('?').next().unwrap_or_default();
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let in_path = match Vec::from_iter(path.trim_end_matches('/').rsplit('/').take(2))[..] {
        [name, before] if before.eq_ignore_ascii_case("operation") => Some(name.into()),
        _ => None,
    };
    Ok(fields.request.header("x-amz-target")?.map(String::from).into_iter().chain(in_path).collect())
}

/// The action, if the request names it in exactly one way.
pub(super) fn action(fields: &Fields<'_>) -> Result<Option<String>, Denied> {
    let mut named = named_in_head(fields)?;
    for form in forms(fields)? {
        for name in PARAMETERS {
            named.extend(only_pair(form, name)?);
        }
    }
    let is_plain = |name: &str| {
        name.len() <= 256 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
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
    // Any reading counts here, so a request with several need not be refused for that.
    let in_forms =
        forms(fields)?.into_iter().flat_map(|form| PARAMETERS.into_iter().flat_map(move |name| readings(form, name)));
    let mut named = named_in_head(fields)?.into_iter().chain(in_forms);
    if let Some(name) = named.find_map(|named| BY_NAME.get(&bare(named.trim()).to_ascii_lowercase())) {
        return Ok(Some(name));
    }
    let request = fields.request;
    let is_for = |service| match request.aws_service {
        Some(signed) => signed == service || (service == "s3" && signed == "s3express"),
        None => request.host.split('.').any(|label| label == service),
    };
    let is_asked = |listed: &&CredentialAction| {
        listed.route.as_ref().is_some_and(|route| is_for(listed.service) && route.resembles(request.method, path))
            && listed.parameter.is_none_or(|name| readings(request.query(), name).next().is_some())
    };
    Ok(CREDENTIAL_ACTIONS.iter().find(is_asked).map(|listed| listed.name))
}

/// Whether the rule names the action in full, with no wildcard.
pub(super) fn is_named_by(rule: &Rule, action: &str) -> bool {
    rule.conditions().action.iter().flatten().any(|listed| bare(listed) == action)
}
