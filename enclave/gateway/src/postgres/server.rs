//! The gateway as the server's client: verified TLS first, and then SCRAM or nothing.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use strongroom_protocol::{Check, Secret};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::error::{CONNECTION_FAILURE, LoginError, NOT_AUTHORISED};
use super::login::LoginRequest;
use super::messages::{self, AUTHENTICATION, CancelKey, ERROR};
use crate::credential::steps::Recorded;
use crate::dial::Dialer;
use crate::stream::Stream;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_MESSAGE_BYTES: u32 = 64 << 10;

/// What an authentication message can say.
const LOGGED_IN: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

fn refused(message: impl ToString) -> LoginError {
    LoginError::new(NOT_AUTHORISED, Check::UpstreamLogin, message)
}

/// Returns the connection just after the server has accepted the login.
pub(super) async fn log_in(dialer: &Dialer, recorded: &Recorded<LoginRequest<'_>>) -> Result<Stream, LoginError> {
    let login = recorded.request().login;
    let attempt = async {
        let mut stream = connect(dialer).await?;
        let fixed = [("user", login.user.as_str()), ("database", login.database.as_str())];
        let settings = login.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let parameters: Vec<_> = settings.chain(fixed).collect();
        send(&mut stream, |buffer| frontend::startup_message(parameters, buffer)).await?;
        if let Some(credential) = recorded.credential() {
            prove(&mut stream, credential.password()).await?;
        }
        expect(&mut stream, LOGGED_IN).await?;
        Ok(stream)
    };
    timeout(LOGIN_TIMEOUT, attempt).await.map_err(io::Error::from)?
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
        Ok::<_, LoginError>(())
    };
    if let Ok(Err(error)) = timeout(LOGIN_TIMEOUT, attempt).await {
        tracing::warn!(check = %error.check, "a PostgreSQL statement could not be cancelled");
    }
}

async fn connect(dialer: &Dialer) -> Result<Stream, LoginError> {
    let mut stream = dialer.reach().await?;
    send(&mut stream, |buffer| {
        frontend::ssl_request(buffer);
        Ok(())
    })
    .await?;
    // Anyone may have sent this, so one byte is read, and no error's text is believed.
    if stream.read_u8().await? != b'S' {
        return Err(LoginError::new(
            CONNECTION_FAILURE,
            Check::UpstreamTls,
            "it does not offer TLS; set `ssl = on` on the server",
        ));
    }
    Ok(Box::new(dialer.secure(stream).await?))
}

/// The server proves in turn that it knows the password.
async fn prove(stream: &mut Stream, password: &Secret) -> Result<(), LoginError> {
    let mechanisms = expect(stream, SASL).await?;
    if !mechanisms.split(|byte| *byte == 0).any(|name| name == SCRAM_SHA_256.as_bytes()) {
        return Err(refused(format!("it does not offer {SCRAM_SHA_256}")));
    }
    let mut scram = ScramSha256::new(password.expose(), ChannelBinding::unsupported());
    send(stream, |buffer| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), buffer)).await?;
    let challenge = expect(stream, SASL_CONTINUE).await?;
    // Thousands of rounds of hashing would hold up other calls.
    let hashed = tokio::task::spawn_blocking(move || scram.update(&challenge).map(|()| scram)).await;
    let mut scram = hashed.map_err(io::Error::from)?.map_err(refused)?;
    send(stream, |buffer| frontend::sasl_response(scram.message(), buffer)).await?;
    scram.finish(&expect(stream, SASL_FINAL).await?).map_err(refused)
}

/// The data of the next message, which must be this step of authentication.
async fn expect(stream: &mut Stream, wanted: u32) -> Result<Vec<u8>, LoginError> {
    let (tag, length) = messages::read_header(stream).await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(refused(format!("it sent a message larger than the limit of {MAX_MESSAGE_BYTES} bytes")));
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    let (step, data) = match (tag, body.split_first_chunk()) {
        (AUTHENTICATION, Some((step, data))) => (u32::from_be_bytes(*step), data),
        (ERROR, _) => return Err(refused(messages::error_text(&body))),
        _ => return Err(refused("it does not follow PostgreSQL's protocol")),
    };
    let instead = match step {
        _ if step == wanted => return Ok(data.into()),
        SASL if wanted == LOGGED_IN => return Err(refused("it asks for a password; give the upstream an `auth`")),
        LOGGED_IN => "lets the user in without proving that it knows the password",
        CLEAR_TEXT => "asks for the password in clear text",
        MD5 => "asks for an MD5 password",
        _ => "asks for another method",
    };
    Err(refused(format!("it {instead}, and the gateway logs in only by SCRAM; use scram-sha-256 in pg_hba.conf")))
}

async fn send(stream: &mut Stream, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    write(&mut buffer)?;
    messages::send(stream, &buffer).await
}
