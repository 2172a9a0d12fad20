//! A deployment's parts, each in a few words.

use strongroom_protocol::deployment::{
    AgentLifetime, AuthScheme, HttpAuth, Kind, Lifetime, Server, Service, Transport, Upstream,
};

/// Its kind, what it runs, and what one of its sandboxes lasts for.
pub(super) fn program(kind: &Kind) -> (&'static str, String, &'static str) {
    let line = |argv: &[String]| {
        shlex::Quoter::new().allow_nul(true).join(argv.iter().map(String::as_str)).expect("any word is allowed")
    };
    match kind {
        Kind::Command { argv, .. } => ("tool", line(argv), "call"),
        Kind::Python { .. } => ("tool", "any Python code that it is given".into(), "call"),
        Kind::Postgres { origin, user, database, .. } => {
            ("tool", format!("any SQL statement that it is given, as {user} in {database} at {origin}"), "call")
        }
        Kind::Wasm { args } => ("tool", format!("a WebAssembly program {}", line(args)).trim_end().into(), "call"),
        Kind::Files => ("files", "the enclave's own tools for a caller's files".into(), "call"),
        Kind::Agent(agent) => {
            let lifetime = if agent.lifetime == AgentLifetime::Caller { "caller" } else { "request" };
            ("agent", line(&agent.argv), lifetime)
        }
        Kind::Server(Server { argv, lifetime, transport, notebook, .. }) => {
            let lifetime = if *lifetime == Lifetime::Call { "call" } else { "session" };
            match transport {
                _ if *notebook => ("tool", "any Python code that it is given".into(), lifetime),
                Transport::Remote { endpoint, .. } => (
                    "remote_server",
                    format!("outside the enclave, at {}{}", endpoint.authority, endpoint.target),
                    lifetime,
                ),
                Transport::Stdio | Transport::Listening { .. } => ("server", line(argv), lifetime),
            }
        }
    }
}

pub(super) fn url(Upstream { origin, service, .. }: &Upstream) -> String {
    let (scheme, login) = match service {
        Service::Https(http) => {
            let (scheme, usual) = if http.plain { ("http", 80) } else { ("https", 443) };
            return format!(
                "{scheme}://{}",
                if origin.port == usual { origin.host.clone() } else { origin.to_string() }
            );
        }
        Service::Postgres(login) => ("postgres", login),
        Service::Mysql(login) => ("mysql", login),
        Service::Redis(login) => ("rediss", login),
    };
    format!("{scheme}://{}@{origin}/{}", login.user, login.database)
}

pub(super) fn credentials(service: &Service) -> Vec<String> {
    match service.http() {
        Some(http) => http.auth.iter().map(credential).collect(),
        None => service.secrets().into_iter().map(|secret| format!("secret `{secret}`, to log in")).collect(),
    }
}

fn credential(auth: &HttpAuth) -> String {
    let place = match &auth.scheme {
        AuthScheme::Bearer => "as a bearer token".into(),
        AuthScheme::Header { name, .. } => format!("in the header {name}"),
        AuthScheme::Basic { user } => format!("as the password of {user}"),
        AuthScheme::BasicUser { .. } => "as the user's name".into(),
        AuthScheme::Query { name } => format!("in the query, as {name}"),
        AuthScheme::Json { name } | AuthScheme::Form { name } => format!("in the body, as {name}"),
        AuthScheme::Path { prefix } => format!("in the path, after {prefix}"),
        AuthScheme::Certificate { .. } => "for a client certificate".into(),
        AuthScheme::Sigv4 { .. } => "to sign for AWS".into(),
    };
    format!("secret `{}`, {place}", Vec::from_iter(auth.secrets()).join("` and `"))
}

pub(super) fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let whole = units.filter(|(bits, _)| bytes > 0 && bytes.trailing_zeros() >= *bits);
    whole.map(|(bits, unit)| format!("{} {unit}", bytes >> bits)).next().unwrap_or_else(|| format!("{bytes} bytes"))
}
