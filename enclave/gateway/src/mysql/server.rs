//! The gateway as the server's client: verified TLS first, and then the method that the server asks for.

use aws_lc_rs::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use strongroom_protocol::{Check, Secret};
use zeroize::Zeroizing;

use super::handshake::{CACHING_SHA2, Fields, Greeting, NATIVE, Nonce, Terms};
use super::packets::{ERROR, FAST_PATH_ACCEPTED, Link, OK, PASSWORD_WANTED, SWITCH_METHOD};
use crate::credential::steps::Recorded;
use crate::database_proxy::{LoginRequest, Refusal, terminated};
use crate::dial::Dialer;
use crate::stream::Stream;

const CLEAR_TEXT: &[u8] = b"mysql_clear_password";
const ACCESS_DENIED: u16 = 1045;

/// A connection without TLS, on which the gateway has sent nothing.
pub(super) struct Greeted {
    link: Link,
    pub(super) greeting: Greeting,
}

pub(super) async fn listen(dialer: &Dialer) -> Result<Greeted, Refusal> {
    let mut link = Link::new(dialer.reach().await?);
    let payload = link.receive().await?;
    // Anyone may have sent this, so no error's text is believed.
    if let [ERROR, a, b, ..] = payload[..] {
        let number = u16::from_le_bytes([a, b]);
        return Err(Refusal::login(format!("it turned the connection away with MySQL's error {number}")));
    }
    let greeting = Greeting::parse(&payload).ok_or_else(off_protocol)?;
    if !greeting.offers_tls() {
        return Err(Refusal::new(
            Check::UpstreamTls,
            "it does not offer TLS; set `ssl_cert` and `ssl_key` on the server",
        ));
    }
    if !greeting.is_recent() {
        return Err(Refusal::login("it is older than MySQL 5.5"));
    }
    Ok(Greeted { link, greeting })
}

/// Returns the connection just after the server has accepted the login, and the packet that says so.
pub(super) async fn log_in(
    dialer: &Dialer,
    Greeted { mut link, greeting }: Greeted,
    terms: Terms,
    recorded: Recorded<LoginRequest<'_>>,
) -> Result<(Stream, Vec<u8>), Refusal> {
    link.send(&terms.tls_request()).await?;
    link.stream = Box::new(dialer.secure(link.stream).await?);

    let password = recorded.credential().map(|credential| credential.password(dialer.now()));
    let (granted, password) = (recorded.request().granted(), password.as_ref());
    let first = proof(greeting.method, &greeting.nonce, password);
    link.send(&Zeroizing::new(terms.response(&granted.user, &first, &granted.database, greeting.method))).await?;
    let (mut method, mut answer) = (greeting.method.to_vec(), link.receive().await?);

    if let [SWITCH_METHOD, request @ ..] = &answer[..] {
        let mut fields = Fields(request);
        method = fields.text().ok_or_else(off_protocol)?.into();
        let second = match &method[..] {
            NATIVE | CACHING_SHA2 => proof(&method, &fields.array().ok_or_else(off_protocol)?, password),
            CLEAR_TEXT if granted.token || password.is_none() => in_clear_text(password)?,
            CLEAR_TEXT => return Err(Refusal::clear_text("give the user `caching_sha2_password`")),
            other => return Err(unknown_method(other)),
        };
        link.send(&second).await?;
        answer = link.receive().await?;
    }
    if method == CACHING_SHA2 && answer == PASSWORD_WANTED {
        // The server has not cached this user's hash since it started. The method then has no other way.
        link.send(&in_clear_text(password)?).await?;
        answer = link.receive().await?;
    } else if method == CACHING_SHA2 && answer == FAST_PATH_ACCEPTED {
        answer = link.receive().await?;
    }
    match &answer[..] {
        [OK, ..] => Ok((link.stream, answer)),
        [ERROR, a, b, rest @ ..] => Err(rejection(u16::from_le_bytes([*a, *b]), rest, password.is_some())),
        _ => Err(off_protocol()),
    }
}

fn in_clear_text(password: Option<&Secret>) -> Result<Zeroizing<Vec<u8>>, Refusal> {
    terminated(password.ok_or_else(Refusal::needs_auth)?)
}

/// Both methods send the password's hash, hidden under a hash of the nonce and of what the server stores.
fn proof(method: &[u8], nonce: &Nonce, password: Option<&Secret>) -> Zeroizing<Vec<u8>> {
    let Some(password) = password.map(Secret::expose).filter(|password| !password.is_empty()) else {
        return Zeroizing::default();
    };
    let algorithm = if method == NATIVE { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
    let once = hash(algorithm, &[password]);
    let twice = hash(algorithm, &[&once]);
    let cover = if method == NATIVE { hash(algorithm, &[nonce, &twice]) } else { hash(algorithm, &[&twice, nonce]) };
    Zeroizing::new(once.iter().zip(cover.iter()).map(|(a, b)| a ^ b).collect())
}

fn hash(algorithm: &'static Algorithm, parts: &[&[u8]]) -> Zeroizing<Vec<u8>> {
    let mut context = digest::Context::new(algorithm);
    parts.iter().for_each(|part| context.update(part));
    Zeroizing::new(context.finish().as_ref().into())
}

fn rejection(number: u16, rest: &[u8], has_password: bool) -> Refusal {
    let text = String::from_utf8_lossy(rest.strip_prefix(b"#").and_then(|state| state.get(5..)).unwrap_or(rest));
    let remedy = if number == ACCESS_DENIED && !has_password { "; give the upstream an `auth`" } else { "" };
    Refusal::login(format!("{text}{remedy}"))
}

fn unknown_method(name: &[u8]) -> Refusal {
    Refusal::login(format!(
        "it asks for the method `{}`; give the user `caching_sha2_password` or `mysql_native_password`",
        String::from_utf8_lossy(name)
    ))
}

fn off_protocol() -> Refusal {
    Refusal::login("it does not follow MySQL's protocol")
}
