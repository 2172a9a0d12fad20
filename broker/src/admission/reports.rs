//! Storing what an enclave reports: writes, receipts, events and the state of its tools.

use std::collections::BTreeMap;

use strongroom_protocol::admission::{self, EventKind, FromBroker, FromEnclave, Write};
use strongroom_protocol::call::{TemplateStatus, ToolStatus};
use strongroom_protocol::receipt::{ChainHead, Denial, VerifiedReceipt};
use strongroom_protocol::{Blob, Check, Digest, PublicKey};

use super::Ending;
use crate::audit::{Event, Origin};
use crate::grants::Edition;
use crate::service::Service;
use crate::store::{Account, EnclaveRecord, StoreError, Transaction};

/// The checks that get a label of their own in the metrics.
const QUOTAS: [Check; 4] = [Check::Concurrency, Check::Rate, Check::CallerConnections, Check::ReceiptsPending];

/// One enclave's reports, on their way into the store.
pub(super) struct Reports {
    key: PublicKey,
    deployment: String,
    digest: Digest,
    batch: Batch,
}

/// The reports that arrived together, to be stored in one commit.
#[derive(Default)]
struct Batch {
    events: Vec<admission::Event>,
    writes: Vec<Write>,
    receipts: Vec<(VerifiedReceipt, Blob)>,
    finished: Option<ChainHead>,
    tools: Option<BTreeMap<String, ToolStatus>>,
    templates: Option<BTreeMap<String, TemplateStatus>>,
    /// The push that the enclave now holds.
    edition: Option<Edition>,
}

#[derive(Default)]
struct Stored {
    newest_receipt: u64,
    new_receipts: u64,
    new_writes: u64,
}

impl Reports {
    pub(super) fn new(key: PublicKey, deployment: &str, digest: Digest) -> Self {
        Self { key, deployment: deployment.into(), digest, batch: Batch::default() }
    }

    pub(super) fn applied(&mut self, edition: Edition) {
        self.batch.edition = Some(edition);
    }

    /// Ignores a message that is no report.
    pub(super) fn take(&mut self, message: FromEnclave) -> Result<(), Ending> {
        match message {
            FromEnclave::Receipts(receipts) => receipts.into_iter().try_for_each(|signed| self.take_receipt(signed))?,
            FromEnclave::Writes(writes) => self.batch.writes.extend(writes),
            FromEnclave::Events(events) => self.batch.events.extend(events),
            FromEnclave::Finished(receipts) => self.batch.finished = Some(receipts),
            FromEnclave::Tools(tools) => self.batch.tools = Some(tools),
            FromEnclave::Templates(templates) => self.batch.templates = Some(templates),
            _ => {}
        }
        Ok(())
    }

    fn take_receipt(&mut self, signed: Blob) -> Result<(), Ending> {
        let verified = VerifiedReceipt::check(&signed, &self.key)?;
        let receipt = verified.receipt();
        if receipt.name != self.deployment || receipt.deployment != self.digest {
            return Err(Ending::Because("it sent a receipt of another deployment"));
        }
        self.batch.receipts.push((verified, signed));
        Ok(())
    }

    /// Gives the answers only once the commit is on disk. A failure ends the connection, and the enclave then sends
    /// again all that was not answered.
    pub(super) async fn store(&mut self, service: &Service) -> Result<Vec<FromBroker>, Ending> {
        if self.batch.is_empty() {
            return Ok(Vec::new());
        }
        let (batch, key, metrics) = (std::mem::take(&mut self.batch), self.key, &service.metrics);
        for event in &batch.events {
            metrics.events.count(kind(&event.what));
            if let EventKind::CallsRefused { check, count } = &event.what {
                metrics.refused_calls.add(if QUOTAS.contains(check) { check.name() } else { "other" }, *count);
            }
        }
        let recorded = batch.writes.last().map(|write| FromBroker::Recorded { sequence: write.sequence });
        let finished = batch.finished.map(|_| FromBroker::Finished);
        let has_receipts = !batch.receipts.is_empty();

        let stored = service.store.write(move |transaction| batch.store(transaction, key)).await?;
        let stored = stored.ok_or(Ending::Because("the store has no record of it"))?;
        metrics.receipts.add(stored.new_receipts);
        metrics.writes.add(stored.new_writes);
        let acknowledged = has_receipts.then_some(FromBroker::Acknowledged { sequence: stored.newest_receipt });
        Ok([recorded, acknowledged, finished].into_iter().flatten().collect())
    }
}

impl Batch {
    fn is_empty(&self) -> bool {
        self.events.is_empty()
            && self.writes.is_empty()
            && self.finished.is_none()
            && self.receipts.is_empty()
            && self.tools.is_none()
            && self.templates.is_none()
            && self.edition.is_none()
    }

    fn store(self, transaction: &mut Transaction<'_>, key: PublicKey) -> Result<Option<Stored>, StoreError> {
        let Some(mut record) = transaction.enclave(key)? else { return Ok(None) };
        let mut no_account = Account::default();
        let mut own_account = record.account.take();
        let account = own_account.as_mut().unwrap_or(&mut no_account);
        let mut stored = Stored::default();
        for event in self.events {
            if let (Some(call), EventKind::SandboxStarted | EventKind::CallStarted) = (event.call, &event.what) {
                account.calls.began(call, &event.caller, &event.tool);
            }
            transaction.record(Some(&record.deployment), entry(key, event))?;
        }
        for write in self.writes {
            // A write is sent again when its answer was lost.
            if write.sequence > account.writes {
                account.writes = write.sequence;
                for call in call_of(&write).iter().chain(&write.shared_with) {
                    account.calls.wrote(*call, &write.caller, &write.tool);
                }
                transaction.record(Some(&record.deployment), write_entry(key, write))?;
                stored.new_writes += 1;
            }
        }
        for (receipt, signed) in self.receipts {
            if store_receipt(transaction, &mut record, &receipt, signed)? {
                account.calls.ended(receipt.receipt().call);
                stored.new_receipts += 1;
            }
        }
        if let Some(receipts) = self.finished.filter(|_| !account.calls.is_finished()) {
            account.calls.reach(receipts.sequence);
            account.calls.set_finished(true);
            transaction.record(Some(&record.deployment), Event::EnclaveFinished { enclave: key.id(), receipts })?;
        }
        record.account = own_account;
        record.tools = self.tools.unwrap_or(record.tools);
        record.templates = self.templates.unwrap_or(record.templates);
        if let Some(Edition { serial, revision }) = self.edition {
            (record.serial, record.revision) = (serial, revision);
        }
        transaction.put_enclave(&record)?;
        Ok(Some(Stored { newest_receipt: record.stored.sequence, ..stored }))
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

fn kind(what: &EventKind) -> &'static str {
    match what {
        EventKind::SandboxStarted => "sandbox_started",
        EventKind::CallStarted => "call_started",
        EventKind::CallsRefused { .. } => "calls_refused",
        EventKind::Denied(_) => "denial",
        EventKind::LimitHit(_) => "limit",
        EventKind::Drift(_) => "drift",
    }
}

fn entry(key: PublicKey, admission::Event { call, caller, tool, what }: admission::Event) -> Event {
    let origin = Origin { enclave: key.id(), call, caller, tool };
    match what {
        EventKind::SandboxStarted => Event::SandboxStarted(origin),
        EventKind::CallStarted => Event::CallStarted(origin),
        EventKind::CallsRefused { check, count } => Event::CallsRefused { origin, check: check.to_string(), count },
        EventKind::Denied(Denial { check, subject, message }) => Event::Denial { origin, check, subject, message },
        EventKind::LimitHit(limit) => Event::Limit { origin, limit: limit.to_string() },
        EventKind::Drift(message) => Event::Drift { origin, message },
    }
}

/// Calls are numbered from 1, and a server's own request has none.
fn call_of(write: &Write) -> Option<u64> {
    Some(write.call).filter(|call| *call > 0)
}

fn write_entry(key: PublicKey, write: Write) -> Event {
    let call = call_of(&write);
    let Write { sequence: number, shared_with, caller, tool, upstream, method, host, path, secrets, .. } = write;
    let mut secrets = secrets.into_iter();
    let (secret, other_secrets) = (secrets.next(), secrets.collect());
    let origin = Origin { enclave: key.id(), call, caller, tool };
    let startup = call.is_none();
    Event::Write { origin, number, startup, shared_with, upstream, method, host, path, secret, other_secrets }
}
