//! Which certificates an upstream or a token service may show: one from its roots, or the self-signed one that its `ca` names.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::Blob;

#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    /// The certificates that the owner named, each of which may be the server's own.
    named: Vec<Blob>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn public(certificates: &[Blob]) -> Arc<Self> {
        Self::new(certificates, Vec::new())
    }

    pub fn named(certificates: &[Blob]) -> Arc<Self> {
        Self::new(certificates, certificates.into())
    }

    fn new(certificates: &[Blob], named: Vec<Blob>) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().map(|der| CertificateDer::from(&der[..])));
        Arc::new(Self { roots, named, algorithms: super::provider().signature_verification_algorithms })
    }
}

/// `openssl req -x509` marks a server's own certificate as a CA's. webpki says so only after it has checked the dates.
fn is_only_marked_as_ca(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
}

/// It may also write the host in the subject alone, where no verifier looks.
fn has_no_names(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }) if presented.is_empty())
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_named = self.named.iter().any(|named| named[..] == shown[..]);
        let certificate = ParsedCertificate::try_from(shown)?;
        match verify_server_cert_signed_by_trust_anchor(
            &certificate,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            Err(error) if is_named && is_only_marked_as_ca(&error) => {}
            verdict => verdict?,
        }
        match verify_server_name(&certificate, host) {
            Err(error) if is_named && has_no_names(&error) => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
