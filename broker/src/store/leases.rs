//! Logging leases. The renewals of an idle enclave all say the same, so the log gets few of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strongroom_protocol::Digest;

use super::uses::Use;
use super::{StoreError, Transaction};
use crate::audit::Event;
use crate::clock::rfc3339;
use crate::grants::Edition;

/// How long one entry stands for further renewals like it: this many leases, and at most a day.
const QUIET_LEASES: u64 = 24;
pub(super) const MAX_QUIET_MS: u64 = 24 * 3_600_000;

/// What the log last said of an enclave's lease. It is sealed, so that the database cannot keep a lease out of the log.
#[derive(Serialize, Deserialize)]
struct Logged {
    /// Of both entries, without their times.
    content: Digest,
    /// The log tells of no lease that ends later.
    until_ms: u64,
}

fn place(enclave: &str) -> String {
    format!("logged lease {enclave}")
}

impl Transaction<'_> {
    /// Logs `admission` and its `release`, unless both only repeat the last ones within the time that those announced.
    /// So the log always bounds who holds which secret until when.
    pub(crate) fn record_lease(
        &mut self,
        deployment: &str,
        admission: Event,
        edition: Edition,
        secrets: BTreeSet<String>,
        lease_end_ms: u64,
    ) -> Result<(), StoreError> {
        let Event::Admission { enclave, renewal, workload, .. } = &admission else {
            unreachable!("a lease begins with an admission")
        };
        // What a workload does with its secrets is not seen, so holding one counts as using it.
        for secret in secrets.iter().filter(|_| workload.is_some()) {
            self.put_use(Use { deployment: deployment.into(), secret: secret.clone(), time_ms: self.now_ms })?;
        }
        let content =
            serde_json::to_vec(&(deployment, &admission, edition, &secrets)).expect("an entry can be encoded");
        let (enclave, content) = (enclave.clone(), Digest::of(&content));
        let repeated = self.logged_lease(&enclave)?.filter(|logged| *renewal && logged.content == content);
        if repeated.as_ref().is_some_and(|logged| lease_end_ms <= logged.until_ms) {
            return Ok(());
        }
        // Only an enclave that has shown itself idle gets the longer bound. A busy one's stays exact.
        let quiet_ms = lease_end_ms.saturating_sub(self.now_ms).saturating_mul(QUIET_LEASES).min(MAX_QUIET_MS);
        let renewable_until_ms = repeated.map(|_| lease_end_ms + quiet_ms);
        let until_ms = renewable_until_ms.unwrap_or(lease_end_ms);
        let sealed = self.keys.seal(&place(&enclave), &Logged { content, until_ms });
        let statement = "INSERT INTO logged_leases (enclave, lease_end, sealed) VALUES ($1, $2, $3) \
                         ON CONFLICT (enclave) DO UPDATE SET lease_end = $2, sealed = $3";
        self.database.run(statement, &[enclave.as_str().into(), until_ms.into(), sealed.into()])?;

        self.record(Some(deployment), admission)?;
        let serial = edition.serial;
        let (lease_end, renewable_until) = (rfc3339(lease_end_ms), renewable_until_ms.map(rfc3339));
        self.record(Some(deployment), Event::Release { enclave, serial, secrets, lease_end, renewable_until })
    }

    /// A row that no storage key opens any more counts as absent, which only costs an entry.
    fn logged_lease(&mut self, enclave: &str) -> Result<Option<Logged>, StoreError> {
        let row = self.database.run("SELECT sealed FROM logged_leases WHERE enclave = $1", &[enclave.into()])?.pop();
        let sealed = row.map(|mut row| row.bytes()).transpose()?;
        Ok(sealed.and_then(|sealed| self.keys.open(&place(enclave), &sealed).ok()))
    }
}
