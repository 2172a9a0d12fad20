//! Frees the host's storage. What fails here is found again at the volume's next opening.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::sealed::BlockId;
use strongroom_protocol::sealed::broker::{News, Request};

use super::host::Host;
use crate::services::Services;

const RETRY: Duration = Duration::from_secs(30);

/// No later version can need them: a writer only ever builds on the newest.
pub(super) async fn remove(services: Arc<Services>, host: Host, blocks: Vec<BlockId>) {
    drop(services.volumes.exports.write().await);
    if let Err(failure) = host.remove(blocks).await {
        tracing::debug!(%failure);
    }
}

/// Leaves alone all that this writer, or a later one, has written.
pub(super) async fn sweep(services: Arc<Services>, host: Host, epoch: u64, needed: HashSet<BlockId>) {
    let Ok(mut blocks) = host.list().await else { return };
    blocks.retain(|block| block.epoch() < epoch && !needed.contains(block));
    if !blocks.is_empty() {
        remove(services, host, blocks).await;
    }
}

/// Has the host remove each volume that an owner deletes, and tells the broker.
pub(crate) async fn free_deleted(services: &Services) -> ! {
    loop {
        let volume = services.volumes.next_deleted().await;
        let freeing = async {
            Host { machine: services.machine.clone(), volume }.erase().await?;
            services.volumes.ask(Request::Freed(volume)).await
        };
        if let Err(failure) = freeing.await {
            tracing::debug!(%failure);
            tokio::time::sleep(RETRY).await;
            services.volumes.take_news(News::Deleted(volume));
        }
    }
}
