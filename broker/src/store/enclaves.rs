//! What is known of each admitted enclave. No decision to release a secret rests on this table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strongroom_protocol::boot::Mode;
use strongroom_protocol::call::{TemplateStatus, ToolStatus};
use strongroom_protocol::owner::Unfinished;
use strongroom_protocol::receipt::ChainHead;
use strongroom_protocol::{Digest, PublicKey};

use super::leases::MAX_QUIET_MS;
use super::sql::Row;
use super::{StoreError, Transaction};
use crate::audit::{Calls, Event};
use crate::clock::rfc3339;

const UNFINISHED_SHOWN: u64 = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EnclaveRecord {
    pub(crate) key: PublicKey,
    pub(crate) deployment: String,
    pub(crate) workload: Option<String>,
    pub(crate) digest: Digest,
    pub(crate) mode: Mode,
    pub(crate) admitted_ms: u64,
    pub(crate) lease_end_ms: u64,
    /// The broker and the connection that it has now.
    pub(crate) session: Option<(String, u64)>,
    /// The newest push that it is known to hold.
    pub(crate) serial: u64,
    /// Likewise for rollbacks and `secret set`, which take no serial.
    #[serde(default)]
    pub(crate) revision: u64,
    pub(crate) stored: ChainHead,
    /// The newest receipt that it owned to when it last attested.
    pub(crate) anchored: ChainHead,
    pub(crate) tools: BTreeMap<String, ToolStatus>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) templates: BTreeMap<String, TemplateStatus>,
    /// Absent for a workload, which has no calls, and for an enclave that only an earlier release admitted.
    #[serde(default)]
    pub(crate) account: Option<Account>,
}

/// What an enclave has told the log, and what it still owes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) calls: Calls,
    /// The number of its newest write in the log.
    pub(crate) writes: u64,
    /// When it first came with no lease to hand in its record.
    pub(crate) refused_ms: Option<u64>,
}

impl EnclaveRecord {
    /// From when its record counts as unfinished, if it does not become whole.
    fn overdue_ms(&self) -> Option<u64> {
        let calls = &self.account.as_ref()?.calls;
        let is_running = self.session.is_some() && !calls.is_finished();
        (!calls.is_whole()).then_some(if is_running { self.lease_end_ms } else { self.admitted_ms })
    }

    fn unfinished(self, now_ms: u64) -> Option<Unfinished> {
        let mut calls = self.account?.calls;
        calls.reach(self.anchored.sequence);
        Some(Unfinished {
            enclave: self.key.id(),
            deployment: self.deployment,
            ending: calls.ending(self.session.is_some(), self.lease_end_ms > now_ms)?,
            lease_end: rfc3339(self.lease_end_ms),
            calls_without_receipt: calls.without_receipt(),
        })
    }
}

fn record(mut row: Row) -> Result<EnclaveRecord, StoreError> {
    serde_json::from_str(&row.text()?).map_err(|_| StoreError::Unreadable("record of an enclave".into()))
}

impl Transaction<'_> {
    pub(crate) fn enclave(&mut self, key: PublicKey) -> Result<Option<EnclaveRecord>, StoreError> {
        self.enclave_named(key.to_string())
    }

    fn enclave_named(&mut self, key: String) -> Result<Option<EnclaveRecord>, StoreError> {
        let statement = "SELECT record FROM enclaves WHERE public_key = $1";
        self.database.run(statement, &[key.into()])?.pop().map(record).transpose()
    }

    pub(crate) fn put_enclave(&mut self, enclave: &EnclaveRecord) -> Result<(), StoreError> {
        let statement = "INSERT INTO enclaves (public_key, deployment, lease_end, record, overdue) \
                         VALUES ($1, $2, $3, $4, $5) ON CONFLICT (public_key) \
                         DO UPDATE SET deployment = $2, lease_end = $3, record = $4, overdue = $5";
        let text = serde_json::to_string(enclave).expect("a record can be encoded");
        let EnclaveRecord { key, deployment, lease_end_ms, .. } = enclave;
        let (key, overdue) = (key.to_string(), enclave.overdue_ms().unwrap_or(0));
        let values = [key.into(), deployment.as_str().into(), (*lease_end_ms).into(), text.into(), overdue.into()];
        self.database.run(statement, &values).map(drop)
    }

    /// Ends its session, and logs that unless it owes nothing.
    pub(crate) fn cut_off(&mut self, mut record: EnclaveRecord, reason: String) -> Result<(), StoreError> {
        record.session = None;
        self.put_enclave(&record)?;
        if record.account.is_none_or(|account| account.calls.is_finished() || account.calls.is_whole()) {
            return Ok(());
        }
        let (enclave, lease_end) = (record.key.id(), rfc3339(record.lease_end_ms));
        self.record(Some(&record.deployment), Event::EnclaveCutOff { enclave, reason, lease_end })
    }

    /// For sessions that no broker can still have. A lease that has just ended may still run by what the log says.
    pub(super) fn cut_off_all(&mut self, reason: &str) -> Result<(), StoreError> {
        let after_ms = self.now_ms.saturating_sub(MAX_QUIET_MS);
        for (name, _) in self.catalog().iter() {
            for record in self.enclaves(name, after_ms)?.into_iter().filter(|record| record.session.is_some()) {
                self.cut_off(record, reason.into())?;
            }
        }
        Ok(())
    }

    /// The latest of a deployment's enclaves whose record is not whole, and how many more there are.
    pub(crate) fn unfinished_enclaves(&mut self, deployment: &str) -> Result<(Vec<Unfinished>, u64), StoreError> {
        let statement = "SELECT COUNT(*) OVER (), public_key FROM enclaves \
                         WHERE deployment = $1 AND overdue BETWEEN 1 AND $2 ORDER BY lease_end DESC LIMIT $3";
        let (mut latest, mut count) = (Vec::new(), 0);
        for mut row in
            self.database.run(statement, &[deployment.into(), self.now_ms.into(), UNFINISHED_SHOWN.into()])?
        {
            count = row.integer()?;
            latest.extend(self.enclave_named(row.text()?)?.and_then(|enclave| enclave.unfinished(self.now_ms)));
        }
        Ok((latest, count.saturating_sub(UNFINISHED_SHOWN)))
    }

    /// A deployment's enclaves whose leases end after `after_ms`.
    pub(crate) fn enclaves(&mut self, deployment: &str, after_ms: u64) -> Result<Vec<EnclaveRecord>, StoreError> {
        let statement = "SELECT record FROM enclaves WHERE deployment = $1 AND lease_end > $2";
        self.database.run(statement, &[deployment.into(), after_ms.into()])?.into_iter().map(record).collect()
    }

    pub(crate) fn forget_enclaves(&mut self, lease_ended_before_ms: u64) -> Result<(), StoreError> {
        self.database.run("DELETE FROM logged_leases WHERE lease_end < $1", &[lease_ended_before_ms.into()])?;
        self.database.run("DELETE FROM enclaves WHERE lease_end < $1", &[lease_ended_before_ms.into()]).map(drop)
    }
}
