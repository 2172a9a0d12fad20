//! Connections to one upstream: through the host, which is not trusted, and then TLS to the granted name.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::time_provider::TimeProvider;
use strongroom_protocol::deployment::Upstream;
use strongroom_protocol::{Blob, Check, tls};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::authority::Error;
use crate::stream::Stream;

/// For reaching the upstream, and again for the handshake.
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);

type Connect = dyn Fn(String) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync;

/// The gateway's way out.
pub struct Uplink {
    /// Opens a connection to the upstream of that name.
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
    name: ServerName<'static>,
    connect: Arc<Connect>,
    tls: TlsConnector,
}

pub(crate) fn root_store(certificates: &[Blob]) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().map(|der| CertificateDer::from(&der[..])));
    roots.into()
}

impl Dialer {
    pub(crate) fn new(
        uplink: &Uplink,
        name: &str,
        upstream: &Upstream,
        roots: Arc<RootCertStore>,
    ) -> Result<Self, Error> {
        let mut config = rustls::ClientConfig::builder_with_details(tls::provider(), uplink.clock.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A resumed session would tie together connections that carry different credentials.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            upstream: name.into(),
            name: upstream.origin.host.clone().try_into()?,
            connect: uplink.connect.clone(),
            tls: Arc::new(config).into(),
        })
    }

    /// A connection that anyone may be at the end of. Nothing secret goes on it before [`Self::secure`].
    pub(crate) async fn reach(&self) -> Result<Stream, DialError> {
        in_time((self.connect)(self.upstream.clone())).await.map_err(DialError::Unreachable)
    }

    pub(crate) async fn secure(&self, stream: Stream) -> Result<TlsStream<Stream>, DialError> {
        in_time(self.tls.connect(self.name.clone(), stream)).await.map_err(DialError::Tls)
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(DIAL_TIMEOUT, step).await?
}
