//! Which HTTP requests and PostgreSQL logins a tool may make. The gateway and `explain` both decide here.

mod login;
mod pattern;
mod target;

pub use login::{Login, decide_login};
pub use pattern::{Rule, RuleError};
pub use target::{MAX_TARGET_BYTES, is_method_parameter};

use crate::deployment::{Deployment, Origin, Program, Service, Upstream};
use target::Path;

/// A request that may go on, at once or after approval.
#[derive(Debug, PartialEq, Eq)]
pub struct Granted<'a> {
    pub upstream: &'a str,
    pub rule: &'a Rule,
    pub needs_approval: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("{0} is not the host of any upstream in this tool's `uses`")]
    Host(String),
    #[error("upstream `{upstream}` is granted on port {granted}, not {asked}")]
    Port { upstream: String, granted: u16, asked: u16 },
    #[error("no rule in `allow` or `ask` of upstream `{upstream}` matches; `allow` is [{allow}]")]
    NoRule { upstream: String, allow: String },
    #[error("the path has {0}, which servers read in different ways")]
    AmbiguousPath(&'static str),
    #[error("the path and query are longer than {MAX_TARGET_BYTES} bytes")]
    TargetTooLong,
    #[error("`{0}` would make the upstream act on another request than the one that was checked")]
    Override(String),
    #[error("{0} would open a tunnel that the gateway cannot check")]
    Tunnel(&'static str),
    #[error("TRACE would echo the credential")]
    Trace,
    #[error("the request names host `{named}` on a connection to {origin}")]
    HostHeader { named: String, origin: Origin },
    #[error("upstream `{upstream}` is granted as user `{granted}`, not `{asked}`")]
    User { upstream: String, granted: String, asked: String },
    #[error("upstream `{upstream}` is granted for database `{granted}`, not `{asked}`")]
    Database { upstream: String, granted: String, asked: String },
    #[error("a replication connection would read past the role's rights on tables")]
    Replication,
}

impl Denied {
    pub fn check(&self) -> &'static str {
        match self {
            Self::Host(_) => "host",
            Self::Port { .. } => "port",
            Self::NoRule { .. } => "allow",
            Self::AmbiguousPath(_) => "ambiguous_path",
            Self::TargetTooLong => "path_length",
            Self::Override(_) => "override",
            Self::Tunnel(_) => "tunnel",
            Self::Trace => "trace",
            Self::HostHeader { .. } => "host_header",
            Self::User { .. } => "user",
            Self::Database { .. } => "database",
            Self::Replication => "replication",
        }
    }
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
