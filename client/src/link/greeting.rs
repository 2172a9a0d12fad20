//! The start of a connection. Nothing but a nonce is sent on it until the enclave has been checked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use strongroom_attestation::Timestamp;
use strongroom_protocol::call::{
    Credentials, FromCaller, MAX_TO_CALLER_BYTES, Outlook, ServerListing, ToCaller, ToolListing,
};
use strongroom_protocol::evidence::Binding;
use strongroom_protocol::link::Mismatch;
use strongroom_protocol::tls::{self, Channel, Peer, Purpose};
use strongroom_protocol::{Failure, random, wire};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::told::Told;
use super::trust::{Trust, is_only_expired};
use crate::reach::{dial, now, unproven, unreachable};
use crate::{Caller, Connection, Pin, PinnedEnclave, TrustedEnclave};

/// After this machine has slept, an enclave gets this long to answer a ping and to show a new token.
pub(super) const WAKING_TIME: Duration = Duration::from_secs(3);
/// The token and the evidence are small. Only a checked enclave may send more.
const MAX_GREETING_BYTES: usize = 1 << 20;
/// Fresh evidence has the TPM's event log too.
const MAX_EVIDENCE_BYTES: usize = 8 << 20;

/// A peer that has shown credentials, which nothing has checked yet.
pub(crate) struct Greeting<'a> {
    address: &'a str,
    pub(crate) channel: Channel<TcpStream>,
    credentials: Arc<Credentials>,
}

/// A checked enclave that serves this caller.
pub(super) struct Greeted {
    pub(super) channel: Channel<TcpStream>,
    pub(super) trust: Trust,
    pub(super) credentials: Arc<Credentials>,
    pub(super) told: Told,
    pub(super) outlook: Outlook,
    pub(super) tools: BTreeMap<String, ToolListing>,
    pub(super) servers: BTreeMap<String, ServerListing>,
}

impl<'a> Greeting<'a> {
    pub(crate) async fn begin(address: &'a str, caller: &Caller) -> Result<Self, Failure> {
        let tls = tls::Client::new(Purpose::Call, &caller.key, Peer::JudgedLater);
        let opened = async { tls.connect(dial(address).await?).await };
        let mut channel = opened.await.map_err(|error| match Mismatch::behind(&error) {
            Some(mismatch) => mismatch.into(),
            None => unreachable(address, error),
        })?;
        let first = wire::receive(&mut channel.stream, MAX_GREETING_BYTES).await;
        match first.map_err(|error| unreachable(address, error))? {
            ToCaller::Credentials(credentials) => Ok(Self { address, channel, credentials: credentials.into() }),
            ToCaller::Refused(failure) => Err(unproven(failure)),
            _ => Err(unreachable(address, "it did not show a token")),
        }
    }

    pub(crate) async fn challenge(&mut self, pin: &Pin) -> Result<PinnedEnclave, Failure> {
        let Channel { peer: enclave_key, exporter, .. } = self.channel;
        let binding = Binding { nonce: random(), exporter, enclave_key, attestation_key: Default::default() };
        self.send(&FromCaller::Challenge { nonce: binding.nonce }).await?;
        loop {
            match self.receive(MAX_EVIDENCE_BYTES).await? {
                ToCaller::Evidence(proof) => {
                    let certificates = &self.credentials.proof.evidence.report.certificates;
                    return pin.check(&proof.evidence, &binding, certificates, Timestamp::now());
                }
                ToCaller::Credentials(renewed) => self.credentials = renewed.into(),
                ToCaller::Refused(failure) => return Err(unproven(failure)),
                _ => return Err(unreachable(self.address, "it did not answer the challenge")),
            }
        }
    }

    async fn check_token(&mut self, expected: &Connection) -> Result<TrustedEnclave, Failure> {
        let check = |this: &Self| TrustedEnclave::check(&this.credentials.token, expected, this.channel.peer, now());
        let expired = match check(self) {
            Err(failure) if is_only_expired(&failure) => failure,
            checked => return checked,
        };
        let Ok(Ok(ToCaller::Credentials(renewed))) = timeout(WAKING_TIME, self.receive(MAX_GREETING_BYTES)).await
        else {
            return Err(expired);
        };
        self.credentials = renewed.into();
        check(self)
    }

    pub(super) async fn finish(mut self, expected: &Connection, caller: &Caller) -> Result<Greeted, Failure> {
        let mut trust = match &caller.pin {
            Some(pin) => Trust::Pinned(self.challenge(pin).await?),
            None => Trust::Token(self.check_token(expected).await?),
        };
        let (told, hello) = Told::hello(caller, &trust)?;
        self.send(&hello).await?;
        let (mut servers, mut outlook) = Default::default();
        let tools = loop {
            match self.receive(MAX_TO_CALLER_BYTES).await? {
                ToCaller::Tools(tools) => break tools,
                ToCaller::Servers(listed) => servers = listed,
                ToCaller::Outlook(now) => outlook = now,
                ToCaller::Labels(labels) => _ = caller.add_labels(labels),
                ToCaller::Refused(failure) => return Err(failure),
                ToCaller::Credentials(renewed) => {
                    if trust.renew(&renewed.token, expected, self.channel.peer)? {
                        self.credentials = renewed.into();
                    }
                }
                _ => return Err(unreachable(self.address, "it did not list its tools")),
            }
        };
        Ok(Greeted { channel: self.channel, trust, credentials: self.credentials, told, outlook, tools, servers })
    }

    async fn send(&mut self, message: &FromCaller) -> Result<(), Failure> {
        wire::send(&mut self.channel.stream, message).await.map_err(|error| unreachable(self.address, error))
    }

    async fn receive(&mut self, limit: usize) -> Result<ToCaller, Failure> {
        wire::receive(&mut self.channel.stream, limit).await.map_err(|error| unreachable(self.address, error))
    }
}
