//! Secrets, the forms in which they are sent, and the steps that a request takes to get one.
//!
//! Nothing outside this folder can read a secret's value, except from a recorded request or by `reveal`.

mod basic;
mod bearer;
mod header;
pub(crate) mod keyring;
pub(crate) mod steps;

use std::sync::{Arc, Weak};

use http::{HeaderName, HeaderValue};
use strongroom_protocol::deployment::{AuthScheme, HttpAuth, Service, Upstream};
use strongroom_protocol::{Check, Failure, Secret};

use keyring::{Keyring, LeasedSecret};

/// An upstream's secret, ready to be sent.
pub struct Credential {
    secret: Arc<LeasedSecret>,
    header: Option<(HeaderName, HeaderValue)>,
}

impl Credential {
    /// `None` for an upstream without `auth`.
    fn of(upstream: &Upstream, keyring: &Keyring) -> Result<Option<Self>, Failure> {
        let Some(name) = upstream.secret() else { return Ok(None) };
        let secret = keyring.secret(name).clone();
        let header = match &upstream.service {
            Service::Https { auth, .. } => auth.as_ref().map(|auth| http_header(auth, &secret.value)).transpose(),
            Service::Postgres { .. } => Ok(None),
        };
        let unsendable =
            |cause| Failure::unavailable(Check::Injection, format!("secret `{name}` cannot be sent: {cause}"));
        Ok(Some(Self { header: header.map_err(unsendable)?, secret }))
    }

    /// For HTTP.
    pub(crate) fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        self.header.clone()
    }

    /// For a protocol that proves that it knows the value.
    pub(crate) fn password(&self) -> &Secret {
        &self.secret.value
    }

    /// Tells one value from another, and whether it is still leased, without keeping it from being wiped.
    pub(crate) fn identity(&self) -> Weak<LeasedSecret> {
        Arc::downgrade(&self.secret)
    }
}

/// The header that carries the credential. What the tool wrote there is removed.
pub(crate) fn header_name(auth: &HttpAuth) -> Option<HeaderName> {
    match &auth.scheme {
        AuthScheme::Header { name } => name.parse().ok(),
        AuthScheme::Bearer | AuthScheme::Basic { .. } => Some(http::header::AUTHORIZATION),
    }
}

fn http_header(auth: &HttpAuth, secret: &Secret) -> Result<(HeaderName, HeaderValue), &'static str> {
    let value = match &auth.scheme {
        AuthScheme::Bearer => bearer::value(secret),
        AuthScheme::Basic { user } => basic::value(user, secret),
        AuthScheme::Header { .. } => header::value(&[secret.expose()]),
    };
    let value = value.ok_or("it has a line break or another control character; correct it at its source")?;
    Ok((header_name(auth).ok_or("its header's name is not valid")?, value))
}
