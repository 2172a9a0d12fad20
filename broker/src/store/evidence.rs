//! The evidence of each enclave that has a lease, for `status` and for dry runs. No decision to release a secret rests
//! on this table, and each renewal fills it again.

use std::collections::BTreeMap;

use strongroom_protocol::PublicKey;
use strongroom_protocol::evidence::Proof;
use strongroom_protocol::owner::EnclaveEvidence;

use super::{StoreError, Transaction};

impl Transaction<'_> {
    /// A renewal that shows the same as the one before writes nothing.
    pub(crate) fn put_evidence(&mut self, summary: &EnclaveEvidence, proof: &Proof) -> Result<(), StoreError> {
        let key = proof.binding.enclave_key.to_string();
        let summary = serde_json::to_string(summary).expect("a summary can be encoded");
        let statement = "SELECT public_key FROM evidence WHERE public_key = $1 AND summary = $2";
        if !self.database.run(statement, &[key.as_str().into(), summary.as_str().into()])?.is_empty() {
            return Ok(());
        }
        let statement = "INSERT INTO evidence (public_key, summary, proof) VALUES ($1, $2, $3) \
                         ON CONFLICT (public_key) DO UPDATE SET summary = $2, proof = $3";
        let proof = serde_json::to_string(proof).expect("a proof can be encoded");
        self.database.run(statement, &[key.into(), summary.into(), proof.into()]).map(drop)
    }

    /// Of a deployment's enclaves that have a lease, by their keys as text.
    pub(crate) fn evidence_summaries(
        &mut self,
        deployment: &str,
    ) -> Result<BTreeMap<String, EnclaveEvidence>, StoreError> {
        let statement = "SELECT public_key, summary FROM evidence JOIN enclaves USING (public_key) \
                         WHERE deployment = $1 AND lease_end > $2";
        let mut all = BTreeMap::new();
        for mut row in self.database.run(statement, &[deployment.into(), self.now_ms.into()])? {
            let (key, summary) = (row.text()?, row.text()?);
            all.extend(serde_json::from_str(&summary).ok().map(|summary| (key, summary)));
        }
        Ok(all)
    }

    pub(crate) fn proof_of(&mut self, enclave: PublicKey) -> Result<Option<Proof>, StoreError> {
        let statement = "SELECT proof FROM evidence WHERE public_key = $1";
        let row = self.database.run(statement, &[enclave.to_string().into()])?.pop();
        Ok(row.map(|mut row| row.text()).transpose()?.and_then(|proof| serde_json::from_str(&proof).ok()))
    }

    pub(crate) fn forget_evidence(&mut self) -> Result<(), StoreError> {
        let statement =
            "DELETE FROM evidence WHERE public_key IN (SELECT public_key FROM enclaves WHERE lease_end <= $1)";
        self.database.run(statement, &[self.now_ms.into()]).map(drop)
    }
}
