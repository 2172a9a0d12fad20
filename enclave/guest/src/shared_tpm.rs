use std::sync::{Arc, Mutex};

use strongroom_protocol::evidence::Quote;
use strongroom_protocol::{Blob, Check, Failure};

use crate::tpm::Tpm;

/// A TPM for async code.
pub struct SharedTpm {
    pub attestation_key: Blob,
    tpm: Arc<Mutex<Tpm>>,
}

impl SharedTpm {
    pub fn new(tpm: Tpm) -> Self {
        Self { attestation_key: tpm.attestation_key(), tpm: Arc::new(tpm.into()) }
    }

    pub async fn quote(&self, nonce: [u8; 32]) -> Result<Quote, Failure> {
        let tpm = self.tpm.clone();
        blocking(move || tpm.lock().expect("a quote does not panic").quote(&nonce)).await
    }
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Failure::unavailable(Check::Guest, error))?
}
