//! What is posted to each kind of token service.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use strongroom_protocol::minting::{Authorization, ClientAuth, GitHubApp, Lasting, OAuth};
use strongroom_protocol::{Check, Failure, Secret, random};
use zeroize::Zeroizing;

use super::https::Post;
use super::jwt::{self, Key};
use crate::clock;
use crate::grants::Source;

const JSON: &str = "application/json";
const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const JWT_CLIENT: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// Signed in the past, for a service whose clock is behind.
const BACKDATED_SECONDS: u64 = 30;
const MAX_SESSION_NAME_BYTES: usize = 64;

struct Form(Zeroizing<String>);

impl Form {
    /// Large enough that no copy of a credential is left behind by its growing.
    fn new() -> Self {
        Self(Zeroizing::new(String::with_capacity(32 << 10)))
    }

    /// Leaves out a field that is empty.
    fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        if !value.as_ref().is_empty() {
            let separator = if self.0.is_empty() { "" } else { "&" };
            self.0.extend(
                [separator].into_iter().chain(encoded(name.as_bytes())).chain(["="]).chain(encoded(value.as_ref())),
            );
        }
        self
    }

    fn post(self) -> Post {
        Post { content_type: "application/x-www-form-urlencoded", accept: JSON, authorization: None, body: self.0 }
    }
}

fn encoded(bytes: &[u8]) -> impl Iterator<Item = &str> {
    form_urlencoded::byte_serialize(bytes)
}

fn json_post(bearer: &[u8], body: Value) -> Post {
    let authorization = Some(format!("Bearer {}", String::from_utf8_lossy(bearer)).into());
    Post { content_type: JSON, accept: JSON, authorization, body: body.to_string().into() }
}

fn credential(source: &Source, kind: Lasting) -> Result<&Secret, Failure> {
    let missing = || Failure::usage(Check::Push, format!("`{}` is missing", kind.name()));
    source.credential(kind).map(AsRef::as_ref).ok_or_else(missing)
}

pub(super) fn key(source: &Source) -> Result<Key, Failure> {
    let unreadable = || Failure::usage(Check::Secret, format!("`key`: {}", jwt::UNREADABLE));
    Key::read(credential(source, Lasting::Key)?.expose()).ok_or_else(unreadable)
}

/// Adds the times to `claims`.
fn signed(
    source: &Source,
    key_id: Option<&String>,
    mut claims: Value,
    seconds: u64,
) -> Result<Zeroizing<String>, Failure> {
    let issued = (clock::now_ms() / 1000).saturating_sub(BACKDATED_SECONDS);
    (claims["iat"], claims["exp"]) = (issued.into(), (issued + seconds).into());
    Ok(key(source)?.sign(key_id, &claims))
}

/// Completes a grant's form with the owner's own fields, and the client's proof.
fn of_client(source: &Source, oauth: &OAuth, form: Form) -> Result<Post, Failure> {
    let form = oauth.params.iter().fold(form, |form, (name, value)| form.with(name, value));
    let id = &oauth.client_id;
    let secret = || credential(source, Lasting::ClientSecret).map(Secret::expose);
    Ok(match oauth.client_auth {
        ClientAuth::None => form.post(),
        ClientAuth::Post => form.with("client_id", id).with("client_secret", secret()?).post(),
        ClientAuth::Basic => {
            let pair = Zeroizing::new(String::from_iter(encoded(id.as_bytes()).chain([":"]).chain(encoded(secret()?))));
            let pair = Zeroizing::new(STANDARD.encode(&*pair));
            Post { authorization: Some(format!("Basic {}", *pair).into()), ..form.post() }
        }
        ClientAuth::Key => {
            // A provider that was discovered could give another's token URL as its own, but not another's name.
            let audience = oauth.issuer.as_ref().unwrap_or(&oauth.endpoint.url);
            let claims = json!({ "iss": id, "sub": id, "aud": audience, "jti": hex::encode(random::<16>()) });
            let assertion = signed(source, oauth.key_id.as_ref(), claims, 300)?;
            form.with("client_id", id)
                .with("client_assertion_type", JWT_CLIENT)
                .with("client_assertion", assertion)
                .post()
        }
    })
}

/// A client with nothing to prove itself by still says which it is.
fn grant(oauth: &OAuth, kind: &str) -> Form {
    let id = if oauth.client_auth == ClientAuth::None { &oauth.client_id } else { "" };
    Form::new().with("grant_type", kind).with("client_id", id)
}

pub(super) fn client_credentials(source: &Source, oauth: &OAuth) -> Result<Post, Failure> {
    of_client(source, oauth, grant(oauth, "client_credentials").with("scope", oauth.scopes.join(" ")))
}

/// A login has the scopes that its user agreed to, and naming more would be refused. A pushed token is narrowed.
pub(super) fn refresh(source: &Source, oauth: &OAuth, refresh_token: &Secret) -> Result<Post, Failure> {
    let scopes = source.credential(Lasting::RefreshToken).map(|_| oauth.scopes.join(" ")).unwrap_or_default();
    of_client(
        source,
        oauth,
        grant(oauth, "refresh_token").with("refresh_token", refresh_token.expose()).with("scope", scopes),
    )
}

pub(super) fn authorization_code(source: &Source, oauth: &OAuth, given: &Authorization) -> Result<Post, Failure> {
    let form = grant(oauth, "authorization_code")
        .with("code", given.code.expose())
        .with("code_verifier", given.verifier.expose())
        .with("redirect_uri", &given.redirect_url);
    of_client(source, oauth, form)
}

/// The scopes stand in the assertion, where Google reads them.
pub(super) fn jwt_bearer(source: &Source, oauth: &OAuth, subject: Option<&String>) -> Result<Post, Failure> {
    let mut claims = json!({ "iss": oauth.client_id, "aud": oauth.endpoint.url });
    if !oauth.scopes.is_empty() {
        claims["scope"] = oauth.scopes.join(" ").into();
    }
    if let Some(subject) = subject {
        claims["sub"] = json!(subject);
    }
    let assertion = signed(source, oauth.key_id.as_ref(), claims, 3600)?;
    of_client(source, oauth, Form::new().with("grant_type", JWT_GRANT).with("assertion", assertion))
}

pub(super) fn github_app(source: &Source, app: &GitHubApp) -> Result<Post, Failure> {
    let id = app.id.parse::<u64>().map_or_else(|_| json!(app.id), Value::from);
    let mut body = json!({});
    if !app.permissions.is_empty() {
        body["permissions"] = json!(app.permissions);
    }
    if !app.repositories.is_empty() {
        body["repositories"] = json!(app.repositories);
    }
    let assertion = signed(source, None, json!({ "iss": id }), 600)?;
    Ok(Post { accept: "application/vnd.github.v3+json", ..json_post(assertion.as_bytes(), body) })
}

/// `subject` names the session in CloudTrail, in the characters that AWS allows.
pub(super) fn aws(jwt: &str, role: &str, seconds: u64, subject: &str) -> Post {
    let session = subject.replace([':', '/'], ".");
    let form = Form::new()
        .with("Action", "AssumeRoleWithWebIdentity")
        .with("Version", "2011-06-15")
        .with("RoleArn", role)
        .with("RoleSessionName", &session[..session.floor_char_boundary(MAX_SESSION_NAME_BYTES)])
        .with("WebIdentityToken", jwt)
        .with("DurationSeconds", seconds.to_string());
    Post { accept: "application/xml", ..form.post() }
}

/// RFC 8693.
pub(super) fn google(jwt: &str, audience: &str, scopes: &str) -> Post {
    Form::new()
        .with("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
        .with("audience", audience)
        .with("scope", scopes)
        .with("requested_token_type", "urn:ietf:params:oauth:token-type:access_token")
        .with("subject_token", jwt)
        .with("subject_token_type", "urn:ietf:params:oauth:token-type:jwt")
        .post()
}

pub(super) fn google_service_account(federated: &Secret, scopes: &[String]) -> Post {
    json_post(federated.expose(), json!({ "scope": scopes, "lifetime": "3600s" }))
}

pub(super) fn entra(jwt: &str, client_id: &str, scopes: &[String]) -> Post {
    Form::new()
        .with("grant_type", "client_credentials")
        .with("client_id", client_id)
        .with("scope", scopes.join(" "))
        .with("client_assertion_type", JWT_CLIENT)
        .with("client_assertion", jwt)
        .post()
}
