//! One enclave's requests for approval. They wait in the store, so the owner can settle them on any broker.

use std::collections::HashMap;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use strongroom_protocol::PublicKey;
use strongroom_protocol::admission::{ApprovalRequest, FromBroker, MAX_APPROVAL_BODY_BYTES, Verdict};
use strongroom_protocol::owner::{Approval, Settlement};

use crate::audit::Event;
use crate::clock;
use crate::store::{Store, StoreError, Transaction};

const MAX_WAITING: usize = 256;

pub(super) struct Approvals<'a> {
    store: &'a Store,
    /// The store's id for each of the enclave's.
    ids: HashMap<u64, String>,
    answers: FuturesUnordered<BoxFuture<'a, Result<FromBroker, StoreError>>>,
}

impl<'a> Approvals<'a> {
    pub(super) fn new(store: &'a Store) -> Self {
        Self { store, ids: HashMap::new(), answers: FuturesUnordered::new() }
    }

    /// A request that is asked again, after a move to another broker, finds its first self.
    pub(super) async fn ask(
        &mut self,
        deployment: &str,
        enclave: PublicKey,
        request: ApprovalRequest,
    ) -> Result<(), StoreError> {
        let (number, digest) = (request.id, request.digest());
        let answer = move |verdict| FromBroker::Answer { id: number, request: digest, verdict };
        if self.answers.len() >= MAX_WAITING || request.body.len() > MAX_APPROVAL_BODY_BYTES {
            self.answers.push(Box::pin(std::future::ready(Ok(answer(Verdict::Denied)))));
            return Ok(());
        }
        let approval = Approval { deployment: deployment.into(), enclave, request, deadline_ms: 0, settlement: None };
        let id = approval.id();
        let deadline_ms = self.store.write(|transaction| file(transaction, approval)).await?;
        self.ids.insert(number, id.clone());
        let store = self.store;
        self.answers.push(Box::pin(async move { verdict(store, id, deadline_ms).await.map(answer) }));
        Ok(())
    }

    pub(super) async fn withdraw(&mut self, number: u64) -> Result<(), StoreError> {
        match self.ids.remove(&number) {
            Some(id) => {
                self.store.write(move |transaction| end(transaction, &id, Settlement::Withdrawn)).await.map(drop)
            }
            None => Ok(()),
        }
    }

    pub(super) async fn withdraw_all(&mut self) -> Result<(), StoreError> {
        self.answers.clear();
        for number in Vec::from_iter(self.ids.keys().copied()) {
            self.withdraw(number).await?;
        }
        Ok(())
    }

    /// Cancel-safe. Never finishes while nothing waits.
    pub(super) async fn next_answer(&mut self) -> Result<FromBroker, StoreError> {
        let Some(answer) = self.answers.next().await else { return std::future::pending().await };
        if let Ok(FromBroker::Answer { id, .. }) = &answer {
            self.ids.remove(id);
        }
        answer
    }
}

/// Returns the deadline.
fn file(transaction: &mut Transaction<'_>, mut approval: Approval) -> Result<u64, StoreError> {
    let id = approval.id();
    if let Some(first) = transaction.approval(&id)? {
        return Ok(first.deadline_ms);
    }
    let terms = transaction.catalog().get(&approval.deployment).map(|grants| grants.terms).unwrap_or_default();
    approval.deadline_ms = transaction.now_ms + terms.approval_timeout_ms;
    transaction.put_approval(&approval)?;
    let (enclave, request) = (approval.enclave.id(), approval.request.digest());
    tracing::info!(id, enclave, deployment = approval.deployment, "a request waits for approval");
    let ApprovalRequest { caller, tool, rule, method, url, .. } = approval.request;
    let event = Event::ApprovalRequested { id, enclave, caller, tool, rule, method, url, request };
    transaction.record(Some(&approval.deployment), event).map(|()| approval.deadline_ms)
}

/// Settles the request unless the owner was first, and returns the verdict that stands.
fn end(transaction: &mut Transaction<'_>, id: &str, settlement: Settlement) -> Result<Verdict, StoreError> {
    let Some(mut approval) = transaction.approval(id)? else { return Ok(Verdict::TimedOut) };
    if approval.settlement.is_none() {
        transaction.settle(&mut approval, settlement, None)?;
    }
    Ok(approval.verdict().unwrap_or(Verdict::TimedOut))
}

async fn verdict(store: &Store, id: String, deadline_ms: u64) -> Result<Verdict, StoreError> {
    let mut head = store.head.clone();
    loop {
        let looked_up = id.clone();
        let look = store.read(move |transaction| {
            Ok((transaction.approval(&looked_up)?.and_then(|approval| approval.verdict()), transaction.head().settled))
        });
        let seen = match look.await? {
            (Some(verdict), _) => return Ok(verdict),
            (None, seen) => seen,
        };
        let another_settled = head.wait_for(|head| head.settled != seen);
        if tokio::time::timeout(clock::until(deadline_ms), another_settled).await.is_err() {
            return store.write(move |transaction| end(transaction, &id, Settlement::TimedOut)).await;
        }
    }
}
