//! The gateway as the server's client: verified TLS first, and then `AUTH` and `SELECT`.

use strongroom_protocol::Secret;
use strongroom_protocol::deployment::Database;
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use super::command::encode;
use crate::credential::steps::Recorded;
use crate::database_proxy::{LoginRequest, Refusal, send};
use crate::dial::Dialer;
use crate::stream::Stream;

const MAX_REPLY_BYTES: usize = 4 << 10;

/// Returns the connection with the granted database selected, and no reply outstanding.
pub(super) async fn log_in(dialer: &Dialer, recorded: Recorded<LoginRequest<'_>>) -> Result<Stream, Refusal> {
    let Database { user, database, .. } = recorded.request().granted();
    let mut stream: Stream = Box::new(dialer.secure(dialer.reach().await?).await?);
    let password = recorded.credential().map(|credential| credential.password(dialer.now()));
    let password = password.as_ref().map(Secret::expose);
    let words: &[&[u8]] = match (user.as_str(), password) {
        // Servers from before Redis 6 know only this form.
        (Database::DEFAULT_REDIS_USER, Some(password)) => &[b"AUTH", password],
        (Database::DEFAULT_REDIS_USER, None) => &[b"PING"],
        // A user with `nopass` takes any password.
        (user, password) => &[b"AUTH", user.as_bytes(), password.unwrap_or_default()],
    };
    match (ask(&mut stream, words).await?, password) {
        (None, _) => {}
        (Some(error), None) if error.starts_with("NOPERM") => {}
        (Some(error), None) if error.starts_with("NOAUTH") || error.starts_with("WRONGPASS") => {
            return Err(Refusal::needs_auth());
        }
        (Some(error), _) => return Err(Refusal::login(error)),
    }
    if database != "0"
        && let Some(error) = ask(&mut stream, &[b"SELECT", database.as_bytes()]).await?
    {
        return Err(Refusal::login(format!("it refuses SELECT {database}: {error}")));
    }
    Ok(stream)
}

/// Returns the server's error, if it gives one.
async fn ask(stream: &mut Stream, words: &[&[u8]]) -> Result<Option<String>, Refusal> {
    send(stream, &Zeroizing::new(encode(words))).await?;
    let mut line = Zeroizing::new(Vec::with_capacity(MAX_REPLY_BYTES));
    while !line.ends_with(b"\r\n") && line.len() < MAX_REPLY_BYTES {
        line.push(stream.read_u8().await?);
    }
    match &line[..] {
        [b'+', .., b'\r', b'\n'] => Ok(None),
        [b'-', text @ .., b'\r', b'\n'] => {
            // A server without `AUTH` quotes the start of each argument, and the scrubber finds only a whole secret.
            let unquoted = text.split(|byte| b"'`\"".contains(byte)).next().unwrap_or_default();
            Ok(Some(String::from_utf8_lossy(unquoted).trim_end().into()))
        }
        _ => Err(Refusal::login("it does not follow Redis's protocol")),
    }
}
