//! Reads a lasting volume from an enclave. The broker only gives the permit, and sees none of it.

use std::time::{Duration, Instant, SystemTime};

use serde::de::DeserializeOwned;
use strongroom_protocol::call::ToCaller;
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::sealed::owner::{Listed, Piece, Request, Which};
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::{Check, Failure, SigningKey, wire};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{CONNECT_TIMEOUT, Client};
use crate::{Connection, TrustedEnclave};

/// How long an enclave may take to hear of the permit.
const NEWS_TIME: Duration = Duration::from_secs(20);
const NEWS_POLL: Duration = Duration::from_millis(50);
/// Longer than an enclave waits for its host.
const PIECE_TIMEOUT: Duration = Duration::from_secs(180);
const MAX_MESSAGE_BYTES: usize = 1 << 20;

type Channel = tls::Channel<TcpStream>;

impl Client {
    /// Writes the committed version as a tar archive, and says which that was. After an error, `out` holds only a part.
    pub async fn export_volume(
        &mut self,
        enclaves: &Connection,
        which: Which,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Listed, Failure> {
        let key = SigningKey::generate();
        let permitted = self.volumes(&enclaves.name, Request::Permit { which, key: key.public() }).await?.pop();
        let listed = permitted.ok_or_else(|| self.lost("it answered another question"))?;
        let mut channel = reach(enclaves, &tls::Client::new(Purpose::Call, &key, Peer::JudgedLater)).await?;
        let unwritten = |error| Failure::unavailable(Check::OutputFile, format!("cannot write the archive: {error}"));
        loop {
            match receive(&mut channel, PIECE_TIMEOUT).await? {
                Piece::Data(bytes) => out.write_all(&bytes).await.map_err(unwritten)?,
                Piece::End(ended) => {
                    out.flush().await.map_err(unwritten)?;
                    return Ok(Listed { version: ended?, ..listed });
                }
            }
        }
    }
}

/// An enclave takes the key for a stranger's until its broker has told it of the permit.
async fn reach(enclaves: &Connection, tls: &tls::Client) -> Result<Channel, Failure> {
    let started = Instant::now();
    loop {
        let mut failures = Vec::new();
        for address in &enclaves.addresses {
            match greet(address, enclaves, tls).await {
                Ok(channel) => return Ok(channel),
                Err(failure) => failures.push(failure),
            }
        }
        if !failures.iter().any(|failure| failure.check == Check::Caller) {
            let none =
                || Failure::usage(Check::Input, "the connection file has no address; give `push` the launcher's");
            return Err(failures.into_iter().min_by_key(|failure| failure.kind as u8).unwrap_or_else(none));
        }
        if started.elapsed() > NEWS_TIME {
            let message = "no enclave has heard of the permit to export; `strongroom status` shows which are connected";
            return Err(Failure::unavailable(Check::Enclave, message));
        }
        sleep(NEWS_POLL).await;
    }
}

async fn greet(address: &str, expected: &Connection, tls: &tls::Client) -> Result<Channel, Failure> {
    let connecting = timeout(CONNECT_TIMEOUT, async { tls.connect(TcpStream::connect(address).await?).await });
    let mut channel = connecting.await.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
        let message =
            format!("no enclave answers at {address}: {error}; an export needs one that is launched and ready");
        Mismatch::behind(&error).map_or_else(|| Failure::unavailable(Check::Connection, message), Failure::from)
    })?;
    match receive(&mut channel, CONNECT_TIMEOUT).await? {
        ToCaller::Credentials(credentials) => {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            TrustedEnclave::check(&credentials.token, expected, channel.peer, now).map(|_| channel)
        }
        // It comes before any token, so anyone could have written it.
        ToCaller::Refused(failure) => Err(Failure::unavailable(failure.check, failure.message)),
        _ => Err(lost("it did not show a token")),
    }
}

async fn receive<T: DeserializeOwned>(channel: &mut Channel, patience: Duration) -> Result<T, Failure> {
    timeout(patience, wire::receive(&mut channel.stream, MAX_MESSAGE_BYTES)).await.map_err(lost)?.map_err(lost)
}

fn lost(cause: impl ToString) -> Failure {
    Failure::unavailable(Check::Connection, format!("the connection to the enclave was lost: {}", cause.to_string()))
}
