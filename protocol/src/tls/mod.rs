//! The channels between Strongroom's parts: TLS 1.3 in which both ends prove a raw Ed25519 key (RFC 7250).
//!
//! There is no resumption and no early data, so every connection proves both keys afresh. Each end then
//! sends its [version](crate::link) of the link, as a big-endian 32-bit number.

mod trust;

use std::io;
use std::sync::Arc;

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, ClientHello, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::{StartHandshake, TlsAcceptor, TlsConnector, TlsStream};

pub use trust::Trust;

use crate::link::{End, Link};
use crate::{PublicKey, SigningKey};

const EXPORTER_LABEL: &[u8] = b"EXPORTER-strongroom-binding";

/// What a channel is for. The name is negotiated, so a connection cannot be turned to another purpose.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Enclave to broker.
    Admission,
    /// Owner to broker.
    Owner,
    /// Caller to enclave.
    Call,
}

impl Purpose {
    fn protocols(self) -> Vec<Vec<u8>> {
        let name = match self {
            Self::Admission => "strongroom-admission",
            Self::Owner => "strongroom-owner",
            Self::Call => "strongroom-call",
        };
        vec![name.into()]
    }

    fn link(self) -> Link {
        match self {
            Self::Admission => Link::Admission,
            Self::Owner => Link::Owner,
            Self::Call => Link::Call,
        }
    }

    fn explain(self, end: End, error: io::Error) -> io::Error {
        match tls_error(&error) {
            Some(Error::NoApplicationProtocol | Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => {
                self.link().unknown_to_peer(end).into()
            }
            _ => error,
        }
    }
}

/// An open channel. The peer has proved that it holds `peer`; what that key may do is for the user to decide.
pub struct Channel<S> {
    pub stream: TlsStream<S>,
    pub peer: PublicKey,
    /// Known to both ends of this connection and different for every other one.
    pub exporter: [u8; 32],
}

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    async fn agree_on_version(mut self, link: Link, end: End) -> io::Result<Self> {
        self.stream.write_u32(link.version()).await?;
        self.stream.flush().await?;
        link.check(end, self.stream.read_u32().await?)?;
        Ok(self)
    }

    fn new(stream: TlsStream<S>, exporter: Result<[u8; 32], Error>) -> io::Result<Self> {
        let state = stream.get_ref().1;
        if state.alpn_protocol().is_none() {
            return Err(io::Error::other(Error::NoApplicationProtocol));
        }
        let presented = state.peer_certificates().and_then(<[_]>::first).ok_or(Error::NoCertificatesPresented);
        let peer = presented.and_then(raw_key).map_err(io::Error::other)?;
        Ok(Self { stream, peer, exporter: exporter.map_err(io::Error::other)? })
    }
}

/// Which servers a client will talk to.
#[derive(Clone, Debug)]
pub enum Peer {
    OneOf(Vec<PublicKey>),
    /// The key is judged after the handshake, as an enclave's is against its token.
    JudgedLater,
}

#[derive(Clone)]
pub struct Client(TlsConnector, Purpose);

impl Client {
    pub fn new(purpose: Purpose, key: &SigningKey, server: Peer) -> Self {
        let mut config = rustls::ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider supports TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(server))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified(key))));
        config.alpn_protocols = purpose.protocols();
        config.resumption = rustls::client::Resumption::disabled();
        config.enable_sni = false;
        Self(Arc::new(config).into(), purpose)
    }

    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(&self, transport: S) -> io::Result<Channel<S>> {
        let unused_name = ServerName::try_from("strongroom.invalid").expect("a valid name");
        let Self(connector, purpose) = self;
        let stream = connector.connect(unused_name, transport).await;
        let stream = stream.map_err(|error| purpose.explain(End::Client, error))?;
        let exporter = stream.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None);
        Channel::new(stream.into(), exporter)?.agree_on_version(purpose.link(), End::Client).await
    }
}

/// Whether a handshake failed because the server's key is not one of those expected.
pub fn is_unexpected_key(error: &io::Error) -> bool {
    matches!(tls_error(error), Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)))
}

fn tls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

#[derive(Clone)]
pub struct Server(TlsAcceptor, Purpose);

impl Server {
    pub fn new(purpose: Purpose, key: &SigningKey) -> Self {
        let mut config = rustls::ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("the provider supports TLS 1.3")
            .with_client_cert_verifier(Arc::new(Peer::JudgedLater))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified(key))));
        config.alpn_protocols = purpose.protocols();
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Self(Arc::new(config).into(), purpose)
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, transport: S) -> io::Result<Channel<S>> {
        self.open(self.0.accept(transport).await).await
    }

    /// For a port that serves more than this link: whether the client asks for any of ours.
    pub fn is_asked_for(hello: &ClientHello<'_>) -> bool {
        hello.alpn().into_iter().flatten().any(|name| name.starts_with(b"strongroom-"))
    }

    /// As [`Self::accept`], once the client's hello has been read.
    pub async fn finish<S: AsyncRead + AsyncWrite + Unpin>(&self, start: StartHandshake<S>) -> io::Result<Channel<S>> {
        self.open(start.into_stream(self.0.config().clone()).await).await
    }

    async fn open<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        shaken: io::Result<tokio_rustls::server::TlsStream<S>>,
    ) -> io::Result<Channel<S>> {
        let stream = shaken.map_err(|error| self.1.explain(End::Server, error))?;
        let exporter = stream.get_ref().1.export_keying_material([0; 32], EXPORTER_LABEL, None);
        Channel::new(stream.into(), exporter)?.agree_on_version(self.1.link(), End::Server).await
    }
}

/// For ordinary HTTPS clients, under a certificate for this key.
pub fn https_server(key: &SigningKey, certificate: CertificateDer<'static>) -> rustls::ServerConfig {
    let key = CertifiedKey::new(vec![certificate], certified(key).key.clone());
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider supports TLS 1.3")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![b"http/1.1".into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certified(key: &SigningKey) -> Arc<CertifiedKey> {
    let pkcs8 = key.expose_pkcs8();
    let signer = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(&pkcs8[..])).expect("the key is Ed25519");
    Arc::new(CertifiedKey::new(vec![key.public().to_spki().into()], signer))
}

fn raw_key(presented: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    PublicKey::from_spki(presented).map_err(|_| CertificateError::BadEncoding.into())
}

impl Peer {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        let key = raw_key(presented)?;
        match self {
            Self::OneOf(keys) if !keys.contains(&key) => Err(CertificateError::UnknownIssuer.into()),
            _ => Ok(()),
        }
    }
}

/// The methods that rustls's client and server verifiers have in common.
macro_rules! raw_ed25519_handshake {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            presented: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            if signature.scheme == SignatureScheme::ED25519
                && raw_key(presented)?.signed(message, signature.signature())
            {
                Ok(HandshakeSignatureValid::assertion())
            } else {
                Err(CertificateError::BadSignature.into())
            }
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Peer {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    raw_ed25519_handshake!();
}

impl ClientCertVerifier for Peer {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    raw_ed25519_handshake!();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Mismatch;

    #[tokio::test]
    async fn a_peer_that_states_another_version_is_not_talked_to() {
        let key = SigningKey::generate();
        let client = Client::new(Purpose::Owner, &key, Peer::OneOf(vec![key.public()]));
        let server = Server::new(Purpose::Owner, &key);
        let (near, far) = tokio::io::duplex(1 << 16);
        let (near, far) = tokio::join!(client.connect(near), server.accept(far));
        let mut broker = far.unwrap();
        broker.stream.write_u32(Link::Owner.version() - 1).await.unwrap();
        let error = near.unwrap().agree_on_version(Link::Owner, End::Client).await.err().unwrap();
        assert!(Mismatch::behind(&error).unwrap().to_string().ends_with("upgrade the broker"));
    }
}
