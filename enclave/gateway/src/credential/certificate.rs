//! A client certificate and its key.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use strongroom_protocol::{Blob, tls};

use super::keyring::LeasedSecret;

pub(crate) struct Certificate {
    /// The name of the secret that is the key.
    pub(super) name: String,
    pub(super) key: Arc<LeasedSecret>,
    pub(super) chain: Vec<CertificateDer<'static>>,
}

pub(super) fn chain_of_der(chain: &[Blob]) -> Vec<CertificateDer<'static>> {
    chain.iter().map(|der| der.to_vec().into()).collect()
}

pub(super) fn chain_of_pem(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or("its `certificate` is not PEM with a CERTIFICATE")
}

impl Certificate {
    pub(super) fn load(&self) -> Result<Arc<CertifiedKey>, &'static str> {
        let key = PrivateKeyDer::from_pem_slice(self.key.value.expose())
            .map_err(|_| "it is not a private key as PEM, or it has a passphrase")?;
        match CertifiedKey::from_der(self.chain.clone(), key, &tls::provider()) {
            Ok(loaded) => Ok(loaded.into()),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err("it is not the key of the first certificate in `certificate`")
            }
            Err(_) => Err("TLS cannot use its kind of key, or its certificate is not X.509 version 3"),
        }
    }
}
