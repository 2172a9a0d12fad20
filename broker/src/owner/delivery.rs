//! Waiting for connected enclaves to have what an owner has just changed.

use std::time::{Duration, Instant};

use crate::grants::Edition;
use crate::service::Service;
use crate::store::{EnclaveRecord, StoreError, Transaction};

const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// Made in the commit of the change.
pub(super) struct Delivery {
    deployment: String,
    edition: Edition,
    behind: Vec<String>,
}

impl Delivery {
    pub(super) fn begin(transaction: &mut Transaction<'_>, deployment: &str) -> Result<Self, StoreError> {
        let edition = transaction.catalog().get(deployment).map(|grants| grants.edition()).unwrap_or_default();
        Ok(Self { deployment: deployment.into(), edition, behind: behind(transaction, deployment, edition)? })
    }

    /// Gives those that do not have it yet when the broker stops waiting.
    pub(super) async fn finish(self, service: &Service) -> Vec<String> {
        let (Self { deployment, edition, behind: mut late }, started) = (self, Instant::now());
        while !late.is_empty() && started.elapsed() < TIMEOUT && !service.stopping.is_cancelled() {
            tokio::time::sleep(POLL).await;
            let name = deployment.clone();
            // The change is stored, so trouble from here on must not read as its failure.
            if let Ok(still) = service.store.read(move |transaction| behind(transaction, &name, edition)).await {
                late = still;
            }
        }
        late
    }
}

fn behind(transaction: &mut Transaction<'_>, name: &str, edition: Edition) -> Result<Vec<String>, StoreError> {
    let grants = transaction.catalog().get(name).cloned().unwrap_or_default();
    let is_behind = |enclave: &&EnclaveRecord| {
        let held = Edition { serial: enclave.serial, revision: enclave.revision };
        enclave.session.is_some() && held < edition && grants.barring(name, enclave.key).is_none()
    };
    let enclaves = transaction.enclaves(name, transaction.now_ms)?;
    Ok(enclaves.iter().filter(is_behind).map(|enclave| enclave.key.id()).collect())
}
