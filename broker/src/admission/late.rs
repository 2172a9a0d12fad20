//! The connection of an enclave that was admitted once and is refused now. It gets nothing, and hands in its record.

use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use strongroom_protocol::PublicKey;
use strongroom_protocol::admission::{FromEnclave, MAX_FROM_ENCLAVE_BYTES};
use strongroom_protocol::wire::{self, WireError};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use super::reports::Reports;
use super::{Ending, LINGER, MESSAGES_PER_COMMIT, SEND_TIMEOUT, send};
use crate::service::Service;
use crate::store::{Store, StoreError};

/// Counted from its first such connection. The owner no longer trusts it, so it must not write to the log for ever.
const WINDOW_MS: u64 = 600_000;

/// `key` is the one that the handshake proved.
pub(super) async fn permit(store: &Store, key: PublicKey) -> Result<Option<Reports>, StoreError> {
    // Looked up first, so that a stranger costs no write to disk.
    let known = store.read(move |transaction| Ok((transaction.enclave(key)?, transaction.now_ms)));
    let (Some(record), now_ms) = known.await? else { return Ok(None) };
    let Some(account) = record.account else { return Ok(None) };
    match account.refused_ms {
        Some(since) if now_ms > since + WINDOW_MS => return Ok(None),
        Some(_) => {}
        None => open_window(store, key).await?,
    }
    Ok(Some(Reports::new(key, &record.deployment, record.digest)))
}

async fn open_window(store: &Store, key: PublicKey) -> Result<(), StoreError> {
    let opened = store.write(move |transaction| {
        let Some(mut record) = transaction.enclave(key)? else { return Ok(()) };
        record.account.get_or_insert_default().refused_ms.get_or_insert(transaction.now_ms);
        transaction.put_enclave(&record)
    });
    opened.await
}

pub(super) struct Late<'a> {
    service: &'a Service,
    incoming: BoxStream<'static, Result<FromEnclave, WireError>>,
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    reports: Reports,
    _place: SemaphorePermit<'a>,
}

impl<'a> Late<'a> {
    pub(super) fn new(
        service: &'a Service,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        reports: Reports,
        place: SemaphorePermit<'a>,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let incoming = wire::incoming(reader, MAX_FROM_ENCLAVE_BYTES);
        Self { service, incoming, writer: Box::new(writer), reports, _place: place }
    }

    pub(super) async fn run(mut self) {
        let stopping = &self.service.stopping;
        stopping.run_until_cancelled(timeout(LINGER, self.converse())).await;
        let _ = timeout(SEND_TIMEOUT, self.writer.shutdown()).await;
    }

    async fn converse(&mut self) -> Result<Infallible, Ending> {
        let mut batches = (&mut self.incoming).ready_chunks(MESSAGES_PER_COMMIT);
        loop {
            let messages = batches.next().await.ok_or(WireError::Closed)?;
            let taken = messages.into_iter().try_for_each(|message| self.reports.take(message?));
            for answer in self.reports.store(self.service).await? {
                send(&mut self.writer, &answer).await?;
            }
            taken?;
        }
    }
}
