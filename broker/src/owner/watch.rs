//! Waiting for a change in an owner's deployments, without any view of the log.

use std::time::Duration;

use strongroom_protocol::owner::{Action, Activity, Watched};
use strongroom_protocol::{Digest, wire};
use tokio::time::{Instant, sleep, timeout_at};

use super::Authority;
use crate::service::Service;
use crate::store::{StoreError, Transaction};

const HELD: Duration = Duration::from_secs(20);
/// Every call moves the log's head, so a busy broker is not asked each time.
const SPACING: Duration = Duration::from_millis(200);

pub(super) async fn answer(
    service: &Service,
    authority: Authority,
    seen: Option<Digest>,
) -> Result<Watched, StoreError> {
    let (deadline, mut head) = (Instant::now() + HELD, service.store.head.clone());
    loop {
        head.mark_unchanged();
        let authority = authority.clone();
        let watched = service.store.read(move |transaction| look(transaction, &authority)).await?;
        if Some(watched.mark) != seen {
            return Ok(watched);
        }
        let moved = timeout_at(deadline, async { tokio::join!(head.changed(), sleep(SPACING)).0 });
        if !matches!(service.stopping.run_until_cancelled(moved).await, Some(Ok(Ok(())))) {
            return Ok(watched);
        }
    }
}

fn look(transaction: &mut Transaction<'_>, authority: &Authority) -> Result<Watched, StoreError> {
    let (catalog, mut waiting) = (transaction.catalog(), transaction.waiting_ids()?);
    let deployments = authority.deployments(Action::Read, &catalog).map(|(name, grants)| {
        let ids = waiting.remove(name).unwrap_or_default();
        let state = (grants.edition(), grants.restored, grants.revocations(), &ids);
        (name.clone(), Activity { mark: Digest::of(&wire::encode(&state)), waiting: ids.len() })
    });
    let deployments = deployments.collect();
    Ok(Watched { mark: Digest::of(&wire::encode(&deployments)), deployments })
}
