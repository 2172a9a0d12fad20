//! The gateway as the server's client: verified TLS first, and then SCRAM, a token or nothing.

use std::io;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use strongroom_protocol::{Check, Secret};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::messages::{self, AUTHENTICATION, CancelKey, ERROR, HEADER_BYTES};
use crate::credential::steps::Recorded;
use crate::database_proxy::{self, LOGIN_TIMEOUT, LoginRequest, Refusal, terminated};
use crate::dial::Dialer;
use crate::stream::Stream;

const MAX_MESSAGE_BYTES: u32 = 64 << 10;

/// What an authentication message can say.
const LOGGED_IN: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;
/// The tag of the answer to one.
const PASSWORD: u8 = b'p';

/// Returns the connection just after the server has accepted the login.
pub(super) async fn log_in(dialer: &Dialer, recorded: Recorded<LoginRequest<'_>>) -> Result<Stream, Refusal> {
    let (granted, login) = (recorded.request().granted(), recorded.request().login());
    let mut stream = connect(dialer).await?;
    let fixed = [("user", granted.user.as_str()), ("database", granted.database.as_str())];
    let settings = login.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let parameters: Vec<_> = settings.chain(fixed).collect();
    send(&mut stream, |buffer| frontend::startup_message(parameters, buffer)).await?;
    if let Some(credential) = recorded.credential() {
        match next_step(&mut stream).await? {
            (SASL, mechanisms) => prove(&mut stream, &mechanisms, &credential.password(dialer.now())).await?,
            (CLEAR_TEXT, _) if granted.token => send_token(&mut stream, &credential.password(dialer.now())).await?,
            (step, _) => return Err(unwanted(step)),
        }
    }
    match next_step(&mut stream).await? {
        (LOGGED_IN, _) => Ok(stream),
        (SASL | CLEAR_TEXT | MD5, _) if recorded.credential().is_none() => Err(Refusal::needs_auth()),
        (step, _) => Err(unwanted(step)),
    }
}

async fn send_token(stream: &mut Stream, token: &Secret) -> Result<(), Refusal> {
    let message = Zeroizing::new(messages::message(PASSWORD, &terminated(token)?));
    Ok(database_proxy::send(stream, &message).await?)
}

pub(super) async fn cancel(dialer: Dialer, key: CancelKey) {
    let attempt = async {
        let mut stream = connect(&dialer).await?;
        let key = i64::from_be_bytes(key);
        send(&mut stream, |buffer| {
            frontend::cancel_request((key >> 32) as i32, key as i32, buffer);
            Ok(())
        })
        .await?;
        // The server closes the connection once it has acted.
        let _ = stream.read_u8().await;
        Ok::<_, Refusal>(())
    };
    if let Ok(Err(error)) = timeout(LOGIN_TIMEOUT, attempt).await {
        tracing::warn!(check = %error.check, "a PostgreSQL statement could not be cancelled");
    }
}

async fn connect(dialer: &Dialer) -> Result<Stream, Refusal> {
    let mut stream = dialer.reach().await?;
    send(&mut stream, |buffer| {
        frontend::ssl_request(buffer);
        Ok(())
    })
    .await?;
    // Anyone may have sent this, so one byte is read, and no error's text is believed.
    if stream.read_u8().await? != b'S' {
        return Err(Refusal::new(Check::UpstreamTls, "it does not offer TLS; set `ssl = on` on the server"));
    }
    Ok(Box::new(dialer.secure(stream).await?))
}

/// The server proves in turn that it knows the password.
async fn prove(stream: &mut Stream, mechanisms: &[u8], password: &Secret) -> Result<(), Refusal> {
    if !mechanisms.split(|byte| *byte == 0).any(|name| name == SCRAM_SHA_256.as_bytes()) {
        return Err(Refusal::login(format!("it does not offer {SCRAM_SHA_256}")));
    }
    let mut scram = ScramSha256::new(password.expose(), ChannelBinding::unsupported());
    send(stream, |buffer| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), buffer)).await?;
    let challenge = expect(stream, SASL_CONTINUE).await?;
    // Thousands of rounds of hashing would hold up other calls.
    let hashed = tokio::task::spawn_blocking(move || scram.update(&challenge).map(|()| scram)).await;
    let mut scram = hashed.map_err(io::Error::from)?.map_err(Refusal::login)?;
    send(stream, |buffer| frontend::sasl_response(scram.message(), buffer)).await?;
    scram.finish(&expect(stream, SASL_FINAL).await?).map_err(Refusal::login)
}

/// The data of the next message, which must be this step of authentication.
async fn expect(stream: &mut Stream, wanted: u32) -> Result<Vec<u8>, Refusal> {
    let (step, data) = next_step(stream).await?;
    if step == wanted { Ok(data) } else { Err(unwanted(step)) }
}

async fn next_step(stream: &mut Stream) -> Result<(u32, Vec<u8>), Refusal> {
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let (tag, length) = messages::parse_header(header)?;
    if length > MAX_MESSAGE_BYTES {
        return Err(Refusal::login(format!("it sent a message larger than the limit of {MAX_MESSAGE_BYTES} bytes")));
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    match (tag, body.split_first_chunk()) {
        (AUTHENTICATION, Some((step, data))) => Ok((u32::from_be_bytes(*step), data.into())),
        (ERROR, _) => Err(Refusal::login(messages::error_text(&body))),
        _ => Err(Refusal::login("it does not follow PostgreSQL's protocol")),
    }
}

fn unwanted(step: u32) -> Refusal {
    let instead = match step {
        CLEAR_TEXT => return Refusal::clear_text("use scram-sha-256 in pg_hba.conf"),
        LOGGED_IN => "lets the user in without proving that it knows the password",
        MD5 => "asks for an MD5 password",
        _ => "asks for another method",
    };
    Refusal::login(format!(
        "it {instead}, and the gateway proves a password only by SCRAM; use scram-sha-256 in pg_hba.conf"
    ))
}

async fn send(stream: &mut Stream, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    write(&mut buffer)?;
    database_proxy::send(stream, &buffer).await
}
