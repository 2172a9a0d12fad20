//! Matches an HTTP request against a program's upstreams.

use super::condition::Reading;
use super::fields::{BodyKind, Fields, Request};
use super::target::Path;
use super::{Denied, Origin, Rule, aws};
use crate::deployment::{Http, Upstream};

/// A request that may go on, at once or after approval.
#[derive(Debug, PartialEq, Eq)]
pub struct Granted<'a> {
    pub rule: &'a Rule,
    pub needs_approval: bool,
}

/// The upstream that a connection is for. A host's own upstream comes before any wildcard.
pub fn upstream_for<'a>(
    upstreams: impl Iterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
) -> Result<(&'a str, &'a Upstream), Denied> {
    let covering = upstreams.filter(|(_, upstream)| upstream.origin.covers(&origin.host));
    match covering.max_by_key(|(_, upstream)| (upstream.origin.port == origin.port, upstream.origin.precedence())) {
        None => Err(Denied::Host(origin.host.clone())),
        Some((name, upstream)) if upstream.origin.port != origin.port => {
            Err(Denied::Port { upstream: name.into(), granted: upstream.origin.port, asked: origin.port })
        }
        Some(found) => Ok(found),
    }
}

/// Whether [`decide`] needs a body that has not been read yet. Any other body streams.
pub fn reads_body(http: &Http, request: Request<'_>) -> bool {
    if request.body.is_some() {
        return false;
    }
    let (fields, method) = (Fields::new(request), request.method);
    let Ok(path) = Path::parse(request.target, http.encoded_slashes) else { return false };
    let looks =
        |rule: &Rule| !rule.conditions().is_empty() && (rule.matches(method, &path) || rule.resembles(method, &path));
    let has_fields = !matches!(fields.kind, BodyKind::Opaque | BodyKind::Unreadable(_));
    has_fields
        && ((http.signs_for_aws() && aws::may_be_in_body(&fields)) || http.allow.iter().chain(&http.ask).any(looks))
}

/// `upstream` is the name of the upstream with these rules.
pub fn decide<'a>(upstream: &str, http: &'a Http, request: Request<'_>) -> Result<Granted<'a>, Denied> {
    if request.method.eq_ignore_ascii_case("CONNECT") {
        return Err(Denied::Tunnel("CONNECT"));
    }
    if request.method.eq_ignore_ascii_case("TRACE") {
        return Err(Denied::Trace);
    }
    let path = Path::parse(request.target, http.encoded_slashes)?;
    let fields = Fields::new(request);
    let credential_action = if http.signs_for_aws() { aws::credential_action(&fields, &path)? } else { None };
    let mut matcher = Matcher { fields, path, credential_action, unclear: None };
    if let Some(rule) = matcher.first_granting(&http.ask) {
        return Ok(Granted { rule, needs_approval: true });
    }
    let Some(rule) = matcher.first_granting(&http.allow) else {
        let allow = http.allow.iter().map(|rule| format!("\"{rule}\"")).collect::<Vec<_>>().join(", ");
        let denied = matcher.unclear.or(credential_action.map(Denied::CredentialAction));
        return Err(denied.unwrap_or(Denied::NoRule { upstream: upstream.into(), allow }));
    };
    // A wide `allow` must not let another spelling of an `ask` request skip its approval.
    let asking = matcher.first_resembling(&http.ask)?;
    Ok(Granted { rule: asking.unwrap_or(rule), needs_approval: asking.is_some() })
}

struct Matcher<'r> {
    fields: Fields<'r>,
    path: Path,
    credential_action: Option<&'static str>,
    /// Why a rule for this method and path could not tell.
    unclear: Option<Denied>,
}

impl Matcher<'_> {
    fn first_granting<'a>(&mut self, rules: &'a [Rule]) -> Option<&'a Rule> {
        for rule in rules.iter().filter(|rule| rule.matches(self.fields.request.method, &self.path)) {
            match self.holds(rule, Reading::Strict) {
                Ok(true) => return Some(rule),
                Ok(false) => {}
                Err(denied) => _ = self.unclear.get_or_insert(denied),
            }
        }
        None
    }

    fn first_resembling<'a>(&self, rules: &'a [Rule]) -> Result<Option<&'a Rule>, Denied> {
        let method = self.fields.request.method;
        for rule in rules.iter().filter(|rule| rule.matches(method, &self.path) || rule.resembles(method, &self.path)) {
            if self.holds(rule, Reading::Lenient)? {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    fn holds(&self, rule: &Rule, reading: Reading) -> Result<bool, Denied> {
        let is_unnamed = self.credential_action.is_some_and(|action| !aws::is_named_by(rule, action));
        if is_unnamed && reading == Reading::Strict {
            return Ok(false);
        }
        rule.conditions().hold(&self.fields, reading, self.credential_action)
    }
}
