//! Why a request or a login is not granted.

use super::{MAX_TARGET_BYTES, Origin};
use crate::Check;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("{0} is not the host of any upstream in this tool's `uses`")]
    Host(String),
    #[error("upstream `{upstream}` is granted on port {granted}, not {asked}")]
    Port { upstream: String, granted: u16, asked: u16 },
    #[error("no rule in `allow` or `ask` of upstream `{upstream}` matches; `allow` is [{allow}]")]
    NoRule { upstream: String, allow: String },
    #[error("no call is running, and no rule in `startup` of upstream `{upstream}` matches")]
    NoStartupRule { upstream: String },
    #[error("no call is running, and `startup` of upstream `{upstream}` is not true")]
    NoStartupLogin { upstream: String },
    #[error("the path has {0}, which servers read in different ways")]
    AmbiguousPath(&'static str),
    #[error("a rule looks at this request's fields, and {0}")]
    AmbiguousFields(String),
    #[error("{0} would give the tool a credential; to allow that, name it in a rule's `action`")]
    CredentialAction(&'static str),
    #[error("the credential goes in {0}")]
    CredentialPlace(String),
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
    #[error("upstream `{upstream}` has this host and port, but speaks another protocol")]
    Scheme { upstream: String },
}

impl Denied {
    pub fn check(&self) -> Check {
        match self {
            Self::Host(_) => Check::Host,
            Self::Port { .. } => Check::Port,
            Self::NoRule { .. } => Check::Allow,
            Self::NoStartupRule { .. } | Self::NoStartupLogin { .. } => Check::NoCall,
            Self::AmbiguousPath(_) => Check::AmbiguousPath,
            Self::AmbiguousFields(_) => Check::AmbiguousFields,
            Self::CredentialAction(_) => Check::CredentialAction,
            Self::CredentialPlace(_) => Check::CredentialPlace,
            Self::TargetTooLong => Check::PathLength,
            Self::Override(_) => Check::Override,
            Self::Tunnel(_) => Check::Tunnel,
            Self::Trace => Check::Trace,
            Self::HostHeader { .. } => Check::HostHeader,
            Self::User { .. } => Check::User,
            Self::Database { .. } => Check::Database,
            Self::Replication => Check::Replication,
            Self::Scheme { .. } => Check::Scheme,
        }
    }
}
