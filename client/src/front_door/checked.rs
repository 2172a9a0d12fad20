//! Checks the key that ends an HTTPS connection.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use strongroom_protocol::front_door::{self, Assertion, Introduction, SignIn};
use strongroom_protocol::token::Appraisal;
use strongroom_protocol::{Check, Failure, FormatError, PublicKey, Secret, from_versioned_json};

use super::tls;
use crate::link::{Greeting, Trust};
use crate::reach::{now, unproven, unreachable};
use crate::{Caller, Connection, TrustedEnclave};

const MAX_INTRODUCTION_BYTES: usize = 1 << 20;
/// A pinned enclave is challenged again after this long, as a chain may have been revoked meanwhile.
const PINNED_TIME: Duration = Duration::from_mins(10);
/// Half of the most, so that this machine's clock may be out in either direction.
const ASSERTION_LIFE: Duration = Duration::from_mins(5);

pub(super) type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
pub(super) type Sender = http1::SendRequest<Body>;

/// A connection whose peer has proved `key`, which may be anyone's.
pub(super) struct Unchecked<'a> {
    address: &'a str,
    pub(super) sender: Sender,
    pub(super) key: PublicKey,
}

/// A key that is the expected enclave's. Only [`Unchecked::check`] makes one.
pub(super) struct Checked {
    key: PublicKey,
    trust: Trust,
    at: u64,
    pub(super) issuers: BTreeMap<String, SignIn>,
}

impl<'a> Unchecked<'a> {
    pub(super) async fn connect(address: &'a str) -> Result<Self, Failure> {
        let (stream, key) = tls::connect(address).await.map_err(|error| unreachable(address, error))?;
        let shaken = http1::handshake(TokioIo::new(stream)).await;
        let (sender, traffic) = shaken.map_err(|error| unreachable(address, error))?;
        tokio::spawn(traffic.with_upgrades());
        Ok(Self { address, sender, key })
    }

    pub(super) async fn check(&mut self, expected: &Connection, caller: &Caller) -> Result<Checked, Failure> {
        let Introduction { token, issuers, .. } = self.introduction().await?;
        let trust = match &caller.pin {
            None => Trust::Token(TrustedEnclave::check(&token, expected, self.key, now())?),
            Some(pin) => {
                let mut greeting = Greeting::begin(self.address, caller).await?;
                let enclave = greeting.challenge(pin).await?;
                if greeting.channel.peer != self.key {
                    let message = "HTTPS ends at another key than the one that the evidence vouches for; \
                                   something stands between you and the enclave";
                    return Err(Failure::refused(Check::TokenKey, message));
                }
                Trust::Pinned(enclave)
            }
        };
        Ok(Checked { key: self.key, trust, at: now(), issuers })
    }

    async fn introduction(&mut self) -> Result<Introduction, Failure> {
        #[derive(Deserialize)]
        struct Refusal {
            error: Failure,
        }

        let Self { address, sender, .. } = self;
        let request = Request::get(front_door::WELL_KNOWN).header(HOST, tls::HOST).body(Body::default());
        let response = sender.send_request(request.expect("the request is well formed")).await;
        let (head, body) = response.map_err(|error| unreachable(address, error))?.into_parts();
        let body = Limited::new(body, MAX_INTRODUCTION_BYTES).collect().await;
        let body = body.map_err(|error| unreachable(address, error))?.to_bytes();
        if !head.status.is_success() {
            let failure = serde_json::from_slice(&body).map(|Refusal { error }| unproven(error));
            return Err(failure.unwrap_or_else(|_| unreachable(address, format!("it answers with {}", head.status))));
        }
        from_versioned_json(&body, front_door::VERSION).map_err(|error| match error {
            FormatError::Version { .. } => Failure::unavailable(Check::Version, format!("the front door: {error}")),
            FormatError::Json(_) => unreachable(address, "it did not show a token"),
        })
    }
}

impl Checked {
    pub(super) fn key(&self) -> PublicKey {
        self.key
    }

    pub(super) fn appraisal(&self) -> &Appraisal {
        self.trust.appraisal()
    }

    pub(super) fn is_current(&self) -> bool {
        let is_due = matches!(self.trust, Trust::Pinned(_)) && now().abs_diff(self.at) >= PINNED_TIME.as_secs();
        !is_due && self.trust.check_current().is_ok()
    }

    /// The only way to a caller's credential.
    pub(super) fn authorization(&self, caller: &Caller) -> Result<HeaderValue, Failure> {
        let signed = || Secret::new(Assertion::sign(&caller.key, self.key, now() + ASSERTION_LIFE.as_secs()).into());
        let token = caller.id_token()?.unwrap_or_else(signed);
        let mut value = HeaderValue::from_bytes(&[b"Bearer ", token.expose()].concat())
            .map_err(|_| Failure::usage(Check::Bearer, "the ID token has characters that no JWT has"))?;
        value.set_sensitive(true);
        Ok(value)
    }
}
