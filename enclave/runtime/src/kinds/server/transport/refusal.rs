//! What an HTTP status that is no success means, and what its remedy is.

use http::{StatusCode, header};
use serde::Deserialize;
use strongroom_protocol::minting::Challenge;
use strongroom_protocol::{Check, Failure, FailureKind};

use super::route::Response;

const MAX_QUOTED_CHARACTERS: usize = 300;
const MAX_NAMED_SCOPES: usize = 16;

/// What errors say of a server.
pub(super) struct Subject {
    pub(super) name: String,
    /// Without the query. `None` for a server in a sandbox.
    pub(super) remote_url: Option<String>,
    pub(super) secrets: Vec<String>,
    /// The one of them that `login` supplies.
    pub(super) login: Option<String>,
}

#[derive(Deserialize)]
struct FromGateway {
    check: Check,
    message: String,
}

impl Subject {
    /// If the gateway has answered in the server's place.
    pub(super) fn of_gateway(&self, response: &Response, body: &[u8]) -> Option<Failure> {
        let is_its = self.remote_url.is_some() && response.head.headers.contains_key("x-strongroom-check");
        let FromGateway { check, message } = serde_json::from_slice(body).ok().filter(|_| is_its)?;
        let remedy = match check {
            Check::UpstreamUnreachable => "; check the server's `url`, and that it is up",
            Check::AwsSignature => "; give the server aws = { region = \"…\", service = \"…\" }",
            _ => "",
        };
        let is_down = response.head.status == StatusCode::BAD_GATEWAY;
        let kind = if is_down { FailureKind::Unavailable } else { FailureKind::Refused };
        Some(Failure::new(kind, check, format!("{message}{remedy}")))
    }

    /// If the server wants a credential, or a better one.
    pub(super) fn of_credential(&self, response: &Response) -> Option<Failure> {
        let Self { name, remote_url, secrets, login } = self;
        let values = response.head.headers.get_all(header::WWW_AUTHENTICATE);
        let challenge = Challenge::read(values.iter().map(|value| value.as_bytes()));
        let lacks_scope = challenge.error.as_deref() == Some("insufficient_scope");
        let message = match (response.head.status.as_u16(), login, remote_url) {
            (401 | 403, Some(secret), _) if lacks_scope => {
                let scopes = challenge.scopes.iter().filter(|scope| is_shell_word(scope)).take(MAX_NAMED_SCOPES);
                let options = String::from_iter(scopes.map(|scope| format!(" --scope {scope}")));
                format!("server `{name}` needs a wider login for this; run `strongroom login {secret}{options}`")
            }
            (401, Some(secret), _) => format!("server `{name}` asks for a login; run `strongroom login {secret}`"),
            (401, None, Some(_)) if !secrets.is_empty() => {
                let secrets = secrets.join("` and `");
                format!("server `{name}` does not take secret `{secrets}` (HTTP 401); check its value, and `auth`")
            }
            (401, None, Some(url)) => format!(
                "server `{name}` asks for a credential (HTTP 401); give it `auth`. For OAuth, that is \
                 auth = {{ type = \"bearer\", secret = \"{name}\" }}, with oauth = {{ resource = \"{url}\" }} \
                 under [secrets.{name}]; then run `strongroom login {name}`"
            ),
            _ => return None,
        };
        Some(Failure::refused(Check::Login, message))
    }

    pub(super) fn of_status(&self, response: &Response, body: &[u8]) -> Failure {
        let status = response.head.status;
        let key = if self.remote_url.is_some() { "url" } else { "listen" };
        let location = response.head.headers.get(header::LOCATION).map(|location| quoted(location.as_bytes()));
        let said = match location {
            Some(location) => format!(", to {location}"),
            None if body.is_empty() || response.is("text/html") => String::new(),
            // Written afresh, so that no escape hides a secret from masking.
            None => match serde_json::from_slice::<serde_json::Value>(body) {
                Ok(json) => format!(": {}", quoted(json.to_string().as_bytes())),
                Err(_) => format!(": {}", quoted(body)),
            },
        };
        let (kind, remedy) = match status.as_u16() {
            300..400 | 404 | 405 => (FailureKind::Tool, format!("; check `{key}` and `transport`")),
            429 => (FailureKind::Unavailable, "; try again later".into()),
            500.. => (FailureKind::Unavailable, "; it may have acted".into()),
            _ => (FailureKind::Tool, String::new()),
        };
        Failure::new(kind, Check::Server, format!("server `{}` answers HTTP {status}{said}{remedy}", self.name))
    }
}

/// A stranger chooses it, and the user will paste it into a shell.
fn is_shell_word(scope: &str) -> bool {
    !scope.starts_with('-') && scope.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/@+=,".contains(&byte))
}

fn quoted(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    text.chars().map(|next| if next.is_control() { ' ' } else { next }).take(MAX_QUOTED_CHARACTERS).collect()
}
