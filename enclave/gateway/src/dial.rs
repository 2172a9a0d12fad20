//! Connections to one upstream: through the host, which is not trusted, and then TLS to the granted name.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use strongroom_protocol::deployment::Upstream;
use strongroom_protocol::tls::Trust;
use strongroom_protocol::{Check, tls};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::authority::Error;
use crate::stream::Stream;

/// For reaching the upstream, and again for the handshake.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);

type Connect = dyn Fn(String, Option<String>) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync;

/// The gateway's way out.
#[derive(Clone)]
pub struct Uplink {
    /// Opens a connection to the upstream of that name. For a wildcard, it is also given the host.
    pub connect: Arc<Connect>,
    /// The time at which upstreams' certificates must be valid.
    pub clock: Arc<dyn TimeProvider>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    #[error("it cannot be reached: {0}")]
    Unreachable(io::Error),
    #[error("TLS to it failed: {0}; if it has a private CA, name that in its `ca`")]
    Tls(io::Error),
}

impl DialError {
    pub(crate) fn check(&self) -> Check {
        match self {
            Self::Unreachable(_) => Check::UpstreamUnreachable,
            Self::Tls(_) => Check::UpstreamTls,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Dialer {
    upstream: String,
    host: String,
    is_wildcard: bool,
    uplink: Uplink,
    tls: Arc<ClientConfig>,
}

impl Dialer {
    pub(crate) fn new(uplink: &Uplink, name: &str, upstream: &Upstream, trust: Arc<Trust>) -> Result<Self, Error> {
        let mut config = ClientConfig::builder_with_details(tls::provider(), uplink.clock.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(trust)
            .with_no_client_auth();
        // A resumed session would tie together connections that carry different credentials.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            upstream: name.into(),
            host: upstream.origin.host.clone(),
            is_wildcard: upstream.origin.is_wildcard(),
            uplink: uplink.clone(),
            tls: config.into(),
        })
    }

    /// For one of the hosts that a wildcard stands for.
    pub(crate) fn to_host(&self, host: &str) -> Self {
        Self { host: host.into(), ..self.clone() }
    }

    pub(crate) fn with_certificate(&self, certificate: Arc<CertifiedKey>) -> Self {
        self.with_tls(|config| config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate)))
    }

    pub(crate) fn with_tls(&self, change: impl FnOnce(&mut ClientConfig)) -> Self {
        let mut config = ClientConfig::clone(&self.tls);
        change(&mut config);
        Self { tls: config.into(), ..self.clone() }
    }

    /// The broker's time, in seconds since 1970.
    pub(crate) fn now(&self) -> u64 {
        self.uplink.clock.current_time().map_or(0, |now| now.as_secs())
    }

    /// A connection that anyone may be at the end of. Nothing secret goes on it before [`Self::secure`].
    pub(crate) async fn reach(&self) -> Result<Stream, DialError> {
        let host = self.is_wildcard.then(|| self.host.clone());
        in_time((self.uplink.connect)(self.upstream.clone(), host)).await.map_err(DialError::Unreachable)
    }

    pub(crate) async fn secure(&self, stream: Stream) -> Result<TlsStream<Stream>, DialError> {
        let name = ServerName::try_from(self.host.clone()).map_err(|error| DialError::Tls(io::Error::other(error)))?;
        in_time(TlsConnector::from(self.tls.clone()).connect(name, stream)).await.map_err(DialError::Tls)
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(DIAL_TIMEOUT, step).await?
}
