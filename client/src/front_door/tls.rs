//! TLS to a front door. Only the key in its certificate counts, and that is judged after the handshake.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use strongroom_protocol::PublicKey;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::reach::dial;

/// No name leads to an enclave, so requests carry one that can lead nowhere else.
pub(super) const HOST: &str = "strongroom.invalid";

static CONNECTOR: LazyLock<TlsConnector> = LazyLock::new(|| {
    let mut config = rustls::ClientConfig::builder_with_provider(strongroom_protocol::tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider supports TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ProvesItsKey))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    config.resumption = rustls::client::Resumption::disabled();
    config.enable_sni = false;
    Arc::new(config).into()
});

/// With the key that the peer has proved to hold.
pub(super) async fn connect(address: &str) -> io::Result<(TlsStream<TcpStream>, PublicKey)> {
    let name = ServerName::try_from(HOST).expect("a valid name");
    let stream = CONNECTOR.connect(name, dial(address).await?).await?;
    let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or(Error::NoCertificatesPresented);
    let key = shown.and_then(key_in).map_err(io::Error::other)?;
    Ok((stream, key))
}

fn key_in(certificate: &CertificateDer<'_>) -> Result<PublicKey, Error> {
    let spki = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    PublicKey::from_spki(&spki).map_err(|_| CertificateError::BadEncoding.into())
}

#[derive(Debug)]
struct ProvesItsKey;

impl ServerCertVerifier for ProvesItsKey {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        key_in(shown).map(|_| ServerCertVerified::assertion())
    }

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
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match signature.scheme == SignatureScheme::ED25519 && key_in(shown)?.signed(message, signature.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
