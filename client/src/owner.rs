//! An owner's requests to a broker.

mod export;
mod questions;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use strongroom_protocol::Check;
use strongroom_protocol::admission::Subject;
use strongroom_protocol::link::Mismatch;
pub use strongroom_protocol::owner::*;
pub use strongroom_protocol::sealed::owner as volumes;
use strongroom_protocol::tls::{self, Peer, Purpose};
use strongroom_protocol::{Digest, Failure, PublicKey, SigningKey, wire};
use tokio::net::TcpStream;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// The owner's end of a connection to a broker.
pub struct Client {
    channel: tls::Channel<TcpStream>,
    address: String,
}

/// Sends a request, and takes the one kind of response that answers it.
macro_rules! ask {
    ($client:expr, $request:expr, $kind:ident) => {
        match $client.ask(&$request).await? {
            Response::$kind(answer) => answer,
            _ => return Err($client.lost("it answered another question")),
        }
    };
}

impl Client {
    pub async fn connect(address: &str, owner: &SigningKey, brokers: Vec<PublicKey>) -> Result<Self, Failure> {
        let connecting = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            tls::Client::new(Purpose::Owner, owner, Peer::OneOf(brokers)).connect(stream).await
        };
        let connected = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
        let channel = connected.map_err(|error| not_connected(address, &error))?;
        let mut client = Self { channel, address: address.into() };
        client.answer::<()>().await.map(|()| client)
    }

    /// The key that the broker proved.
    pub fn broker_key(&self) -> PublicKey {
        self.channel.peer
    }

    pub async fn ask(&mut self, request: &Request) -> Result<Response, Failure> {
        let sent = timeout(ANSWER_TIMEOUT, wire::send(&mut self.channel.stream, request)).await;
        sent.map_err(|late| self.lost(late))?.map_err(|error| self.lost(error))?;
        self.answer().await
    }

    async fn answer<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        let answer = timeout(ANSWER_TIMEOUT, wire::receive(&mut self.channel.stream, MAX_RESPONSE_BYTES)).await;
        answer.map_err(|late| self.lost(late))?.map_err(|error| self.lost(error))?
    }

    fn lost(&self, cause: impl ToString) -> Failure {
        let (address, cause) = (&self.address, cause.to_string());
        let remedy = "`strongroom status` shows whether a change was made";
        Failure::unavailable(Check::Broker, format!("no answer from the broker at {address}: {cause}; {remedy}"))
    }

    pub async fn whoami(&mut self) -> Result<Whoami, Failure> {
        Ok(ask!(self, Request::Whoami, Whoami))
    }

    pub async fn list(&mut self) -> Result<BTreeMap<String, u64>, Failure> {
        Ok(ask!(self, Request::List, List))
    }

    pub async fn status(&mut self, deployment: &str) -> Result<Status, Failure> {
        Ok(*ask!(self, Request::Status { deployment: deployment.into() }, Status))
    }

    pub async fn granted(&mut self, deployment: &str) -> Result<Vec<Granted>, Failure> {
        Ok(ask!(self, Request::Granted { deployment: deployment.into() }, Granted))
    }

    /// Newest first.
    pub async fn pushes(&mut self, deployment: &str) -> Result<Vec<PastPush>, Failure> {
        Ok(ask!(self, Request::Pushes { deployment: deployment.into() }, Pushes))
    }

    /// Waits up to 20 s for a change since the answer whose mark is `seen`.
    pub async fn watch(&mut self, seen: Option<Digest>) -> Result<Watched, Failure> {
        Ok(ask!(self, Request::Watch { seen }, Watched))
    }

    pub async fn push(&mut self, push: Push) -> Result<Pushed, Failure> {
        Ok(*ask!(self, Request::Push(Box::new(push)), Pushed))
    }

    pub async fn rollback(&mut self, rollback: Rollback) -> Result<RolledBack, Failure> {
        Ok(*ask!(self, Request::Rollback(rollback), RolledBack))
    }

    pub async fn set_secret(&mut self, set: SetSecret) -> Result<SecretSet, Failure> {
        Ok(ask!(self, Request::SetSecret(Box::new(set)), SecretSet))
    }

    pub async fn revoke(&mut self, deployment: &str, subject: Subject, undo: bool) -> Result<bool, Failure> {
        Ok(ask!(self, Request::Revoke { deployment: deployment.into(), subject, undo }, Revoked))
    }

    pub async fn resume(&mut self, deployment: &str) -> Result<bool, Failure> {
        Ok(ask!(self, Request::Resume { deployment: deployment.into() }, Resumed))
    }

    pub async fn settle(&mut self, id: &str, approve: bool) -> Result<Approval, Failure> {
        Ok(*ask!(self, Request::Settle { id: id.into(), approve }, Settled))
    }

    /// Deletes a caller's secrets and volumes, for good.
    pub async fn forget(&mut self, deployment: &str, caller: &str) -> Result<Forgotten, Failure> {
        Ok(ask!(self, Request::Forget { deployment: deployment.into(), caller: caller.into() }, Forgotten))
    }

    pub async fn login(&mut self, login: Login) -> Result<LoggedIn, Failure> {
        Ok(ask!(self, Request::Login(Box::new(login)), LoggedIn))
    }

    pub async fn volumes(
        &mut self,
        deployment: &str,
        request: volumes::Request,
    ) -> Result<Vec<volumes::Listed>, Failure> {
        Ok(ask!(self, Request::Volumes { deployment: deployment.into(), request }, Volumes))
    }

    pub async fn log(&mut self, after: u64, wait: bool) -> Result<Page, Failure> {
        Ok(*ask!(self, Request::Log { after, wait }, Log))
    }
}

fn not_connected(address: &str, error: &std::io::Error) -> Failure {
    if let Some(mismatch) = Mismatch::behind(error) {
        return Failure::unavailable(Check::Version, format!("at {address}, {mismatch}"));
    }
    if tls::is_unexpected_key(error) {
        let remedy = "check the address and [broker] keys";
        let message = format!("the server at {address} does not hold your broker's key; {remedy}");
        return Failure::refused(Check::BrokerKey, message);
    }
    let remedy = "check that it runs and that this is its owner port";
    Failure::unavailable(Check::Broker, format!("cannot reach a broker at {address}: {error}; {remedy}"))
}
