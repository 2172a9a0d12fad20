//! Matches an HTTP request against a program's upstreams.

use super::target::Path;
use super::{Denied, Origin, Rule};
use crate::deployment::{Deployment, Program, Service, Upstream};

/// A request that may go on, at once or after approval.
#[derive(Debug, PartialEq, Eq)]
pub struct Granted<'a> {
    pub upstream: &'a str,
    pub rule: &'a Rule,
    pub needs_approval: bool,
}

/// `target` is the path and query exactly as they would be sent.
pub fn decide<'a>(
    deployment: &'a Deployment,
    program: &'a Program,
    origin: &Origin,
    method: &str,
    target: &str,
) -> Result<Granted<'a>, Denied> {
    decide_among(deployment.upstreams_of(program), origin, method, target)
}

/// [`decide`], for a program's upstreams before they are built into a deployment.
pub fn decide_among<'a>(
    upstreams: impl Iterator<Item = (&'a str, &'a Upstream)>,
    origin: &Origin,
    method: &str,
    target: &str,
) -> Result<Granted<'a>, Denied> {
    let mut denied = Denied::Host(origin.host.clone());
    for (name, upstream) in upstreams {
        let Service::Https { allow, ask, .. } = &upstream.service else { continue };
        if upstream.origin == *origin {
            return match_rules(name, allow, ask, method, target);
        }
        if upstream.origin.host == origin.host {
            denied = Denied::Port { upstream: name.into(), granted: upstream.origin.port, asked: origin.port };
        }
    }
    Err(denied)
}

fn match_rules<'a>(
    upstream: &'a str,
    allow: &'a [Rule],
    ask: &'a [Rule],
    method: &str,
    target: &str,
) -> Result<Granted<'a>, Denied> {
    if method.eq_ignore_ascii_case("CONNECT") {
        return Err(Denied::Tunnel("CONNECT"));
    }
    if method.eq_ignore_ascii_case("TRACE") {
        return Err(Denied::Trace);
    }
    let path = Path::parse(target)?;
    let asked = |rule| Granted { upstream, rule, needs_approval: true };
    if let Some(rule) = ask.iter().find(|rule| rule.matches(method, &path)) {
        return Ok(asked(rule));
    }
    let Some(rule) = allow.iter().find(|rule| rule.matches(method, &path)) else {
        let allow = allow.iter().map(|rule| format!("\"{rule}\"")).collect::<Vec<_>>().join(", ");
        return Err(Denied::NoRule { upstream: upstream.into(), allow });
    };
    // A wide `allow` must not let another spelling of an `ask` request skip its approval.
    let respelt = ask.iter().find(|rule| rule.resembles(method, &path));
    Ok(respelt.map_or(Granted { upstream, rule, needs_approval: false }, asked))
}
