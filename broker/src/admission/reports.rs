//! Storing what an admitted enclave reports: receipts, events and the state of its tools.

use std::collections::BTreeMap;

use strongroom_protocol::admission::{self, Happening, Write};
use strongroom_protocol::call::ToolStatus;
use strongroom_protocol::receipt::{ChainHead, Denial, VerifiedReceipt};
use strongroom_protocol::{Blob, PublicKey};

use crate::audit::{Event, Origin};
use crate::store::{EnclaveRecord, StoreError, Transaction};

/// The reports that arrived together, to be stored in one commit.
#[derive(Default)]
pub(super) struct Reports {
    pub(super) events: Vec<admission::Event>,
    pub(super) writes: Vec<Write>,
    pub(super) finished: Option<ChainHead>,
    pub(super) receipts: Vec<(VerifiedReceipt, Blob)>,
    pub(super) tools: Option<BTreeMap<String, ToolStatus>>,
    /// The push that the enclave now holds.
    pub(super) serial: Option<u64>,
}

pub(super) struct Stored {
    pub(super) newest_receipt: u64,
    pub(super) new_receipts: u64,
}

impl Reports {
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
            && self.writes.is_empty()
            && self.finished.is_none()
            && self.receipts.is_empty()
            && self.tools.is_none()
            && self.serial.is_none()
    }

    pub(super) fn store(self, transaction: &mut Transaction<'_>, key: PublicKey) -> Result<Option<Stored>, StoreError> {
        let Some(mut record) = transaction.enclave(key)? else { return Ok(None) };
        for event in self.events {
            transaction.record(Some(&record.deployment), entry(key, event))?;
        }
        for write in self.writes {
            transaction.record(Some(&record.deployment), Event::Write { enclave: key.id(), write })?;
        }
        let mut new_receipts = 0;
        for (receipt, signed) in self.receipts {
            new_receipts += u64::from(store_receipt(transaction, &mut record, &receipt, signed)?);
        }
        if let Some(receipts) = self.finished {
            transaction.record(Some(&record.deployment), Event::EnclaveFinished { enclave: key.id(), receipts })?;
        }
        record.tools = self.tools.unwrap_or(record.tools);
        record.serial = self.serial.unwrap_or(record.serial);
        transaction.put_enclave(&record)?;
        Ok(Some(Stored { newest_receipt: record.stored.sequence, new_receipts }))
    }
}

/// Returns whether the receipt is new. One that does not fit the chain is kept, and marked: that is what an enclave
/// sends after the store was restored from a backup, and refusing it would stop the enclave for good.
fn store_receipt(
    transaction: &mut Transaction<'_>,
    record: &mut EnclaveRecord,
    receipt: &VerifiedReceipt,
    signed: Blob,
) -> Result<bool, StoreError> {
    let (enclave, found) = (record.key.id(), receipt.head());
    let is_new = found.sequence > record.stored.sequence;
    let mut contradicted =
        [record.stored, record.anchored].into_iter().find(|h| h.sequence == found.sequence && *h != found);
    if is_new && !receipt.follows(&record.stored) {
        contradicted = Some(record.stored);
    }
    if let Some(expected) = contradicted {
        tracing::warn!(enclave, sequence = found.sequence, "a receipt does not fit its chain");
        transaction
            .record(Some(&record.deployment), Event::ReceiptGap { enclave: enclave.clone(), expected, found })?;
    }
    if is_new {
        record.stored = found;
        let receipt = Box::new(receipt.receipt().clone());
        transaction.record(Some(&record.deployment), Event::Receipt { enclave, receipt, signed })?;
    }
    Ok(is_new)
}

pub(super) fn kind(happening: &Happening) -> &'static str {
    match happening {
        Happening::SandboxStarted => "sandbox_started",
        Happening::CallStarted => "call_started",
        Happening::CallsRefused { .. } => "calls_refused",
        Happening::Denied(_) => "denial",
        Happening::LimitHit(_) => "limit",
        Happening::Drift(_) => "drift",
    }
}

fn entry(key: PublicKey, admission::Event { call, caller, tool, what }: admission::Event) -> Event {
    let origin = Origin { enclave: key.id(), call, caller, tool };
    match what {
        Happening::SandboxStarted => Event::SandboxStarted(origin),
        Happening::CallStarted => Event::CallStarted(origin),
        Happening::CallsRefused { check, count } => Event::CallsRefused { origin, check, count },
        Happening::Denied(Denial { check, subject, message }) => Event::Denial { origin, check, subject, message },
        Happening::LimitHit(limit) => Event::Limit { origin, limit },
        Happening::Drift(message) => Event::Drift { origin, message },
    }
}
