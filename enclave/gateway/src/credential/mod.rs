//! Secrets, the forms in which they are sent, and the steps that a request takes to get one.
//!
//! Nothing outside this folder can read a secret's value, except from a recorded request or by `reveal`.

mod certificate;
mod header;
pub(crate) mod keyring;
pub(crate) mod sigv4;
pub(crate) mod steps;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use http::{HeaderName, HeaderValue};
use percent_encoding::percent_encode;
use rustls::sign::CertifiedKey;
use strongroom_protocol::deployment::{AuthScheme, ClientCertificate, Database, HttpAuth, Upstream};
use strongroom_protocol::{Check, Failure, Secret};
use zeroize::Zeroizing;

use certificate::Certificate;
use keyring::{Keyring, LeasedSecret};

use crate::encoding::{RESERVED, RESERVED_IN_PATH};

/// An upstream's secrets, ready to be sent.
pub struct Credential {
    /// By name. There is at least one.
    secrets: BTreeMap<String, Arc<LeasedSecret>>,
    parts: Vec<Part>,
    rds: Option<sigv4::RdsLogin>,
}

/// One credential of an HTTP request, encoded for its place.
pub(crate) enum Part {
    Header(HeaderName, HeaderValue),
    /// `name=value`.
    Query(Zeroizing<String>),
    /// The same.
    Form(Zeroizing<String>),
    /// `"name":"value"`.
    Json(Zeroizing<String>),
    Path {
        prefix: String,
        rest: Zeroizing<String>,
    },
    Certificate(Certificate),
    Aws(sigv4::Keys),
}

/// Tells one credential from another, and whether it is still leased, without keeping it from being wiped.
#[derive(Default)]
pub(crate) struct Identity(Vec<Weak<LeasedSecret>>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(Weak::as_ptr).eq(other.0.iter().map(Weak::as_ptr))
    }
}

impl Identity {
    pub(crate) fn is_retired(&self) -> bool {
        self.0.iter().any(|secret| secret.strong_count() == 0)
    }
}

fn unsendable(name: &str, cause: &str) -> Failure {
    Failure::unavailable(Check::Injection, format!("secret `{name}` cannot be sent: {cause}"))
}

impl Credential {
    /// `None` for an upstream without `auth`.
    fn of(upstream: &Upstream, keyring: &Keyring) -> Result<Option<Self>, Failure> {
        let secrets =
            upstream.service.secrets().into_iter().map(|name| (name.to_owned(), keyring.secret(name).clone()));
        let mut this = Self { secrets: secrets.collect(), parts: Vec::new(), rds: None };
        for auth in upstream.service.http().into_iter().flat_map(|http| &http.auth) {
            // An `optional` login that nobody has made has an empty token, and the request goes without.
            if this.secrets[&auth.secret].value.expose().is_empty() {
                continue;
            }
            this.parts.push(this.part(auth).map_err(|cause| unsendable(&auth.secret, cause))?);
        }
        if let Some(Database { user, secret: Some(name), rds: Some(rds), .. }) = upstream.service.database() {
            let keys = this.aws_keys(name, rds.key_id.as_deref()).map_err(|cause| unsendable(name, cause))?;
            this.rds = Some(sigv4::RdsLogin::new(keys, &rds.region, &upstream.origin, user));
        }
        Ok((!this.secrets.is_empty()).then_some(this))
    }

    fn part(&self, auth: &HttpAuth) -> Result<Part, &'static str> {
        let secret = &self.secrets[&auth.secret];
        let value = secret.value.expose();
        let in_header = |value| {
            let name = auth.header().and_then(|name| name.parse().ok()).ok_or("its header's name is not valid")?;
            Ok(Part::Header(name, value))
        };
        let pair =
            |name: &str| format!("{}={}", percent_encode(name.as_bytes(), RESERVED), percent_encode(value, RESERVED));
        match &auth.scheme {
            AuthScheme::Bearer => in_header(header::value(&[b"Bearer ", value])?),
            AuthScheme::Header { prefix, .. } => in_header(header::value(&[prefix.as_bytes(), value])?),
            AuthScheme::Basic { user } => in_header(header::basic(user.as_bytes(), value)?),
            AuthScheme::BasicUser { password } => in_header(header::basic(value, password.as_bytes())?),
            AuthScheme::Query { name } => Ok(Part::Query(pair(name).into())),
            AuthScheme::Form { name } => Ok(Part::Form(pair(name).into())),
            AuthScheme::Json { name } => {
                let text = str::from_utf8(value).map_err(|_| "it is not UTF-8, so JSON cannot hold it")?;
                let [name, text] = [name.as_str(), text].map(serde_json::Value::from);
                Ok(Part::Json(format!("{name}:{text}").into()))
            }
            AuthScheme::Path { prefix } => Ok(Part::Path {
                prefix: prefix.clone(),
                rest: percent_encode(value, RESERVED_IN_PATH).to_string().into(),
            }),
            AuthScheme::Certificate { chain } => {
                let chain = match chain {
                    ClientCertificate::Der(chain) => certificate::chain_of_der(chain),
                    ClientCertificate::Secret(name) => certificate::chain_of_pem(self.secrets[name].value.expose())?,
                };
                Ok(Part::Certificate(Certificate { name: auth.secret.clone(), key: secret.clone(), chain }))
            }
            AuthScheme::Sigv4 { key_id } => self.aws_keys(&auth.secret, key_id.as_deref()).map(Part::Aws),
        }
    }

    fn aws_keys(&self, secret: &str, key_id: Option<&str>) -> Result<sigv4::Keys, &'static str> {
        let value = |name: &str| self.secrets[name].value.expose();
        match key_id {
            Some(id) => sigv4::Keys::new(value(id), value(secret), None),
            None => sigv4::Keys::federated(value(secret)),
        }
    }

    /// For HTTP.
    pub(crate) fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// For new connections. Checking an RSA key is too slow to do for each request.
    pub(crate) fn certificate(&self) -> Option<Result<Arc<CertifiedKey>, Failure>> {
        self.parts.iter().find_map(|part| match part {
            Part::Certificate(certificate) => {
                Some(certificate.load().map_err(|cause| unsendable(&certificate.name, cause)))
            }
            _ => None,
        })
    }

    /// For a database. `now` is in seconds since 1970.
    pub(crate) fn password(&self, now: u64) -> Secret {
        let stored = || self.secrets.values().next().expect("a credential has a secret").value.expose().to_vec();
        Secret::new(self.rds.as_ref().map_or_else(stored, |rds| rds.token(now).into_bytes()))
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(self.secrets.values().map(Arc::downgrade).collect())
    }
}
