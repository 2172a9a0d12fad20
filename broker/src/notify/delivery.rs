//! Finds the notices that are owed, and sends each until it arrives.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::webhook::Webhook;
use crate::service::Service;
use crate::store::StoreError;

const POLL: Duration = Duration::from_millis(250);
/// Slack takes one message a second.
const PAUSE_MS: u64 = 1000;
/// How long a notice stays with a broker that was killed while sending it. Well above the time that a webhook has to answer.
const CLAIM_MS: u64 = 20_000;
const LONGEST_RETRY_MS: u64 = 60_000;

/// Runs until the broker stops, with one task for each webhook, so that a slow one holds up no other.
pub(crate) async fn run(service: Arc<Service>) {
    let mut settings = service.tls.subscribe();
    while !service.stopping.is_cancelled() {
        let replaced = service.stopping.child_token();
        let webhooks = settings.borrow_and_update().identity.webhooks.clone();
        for webhook in webhooks {
            // A counter must be seen at zero for its first rise to show.
            service.metrics.webhook_deliveries.add(&webhook.name, 0);
            service.metrics.webhook_failures.add(&webhook.name, 0);
            service.tasks.spawn(serve(service.clone(), webhook, replaced.clone()));
        }
        service.stopping.run_until_cancelled(settings.changed()).await;
        replaced.cancel();
    }
}

/// A delivery that has begun is finished and recorded, so that neither a reload nor a stop repeats it.
async fn serve(service: Arc<Service>, webhook: Arc<Webhook>, replaced: CancellationToken) {
    let mut latest_deployment = String::new();
    while replaced.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some() {
        // The store logs its own trouble.
        let _ = send_next(&service, &webhook, &mut latest_deployment).await;
    }
}

async fn send_next(service: &Service, webhook: &Webhook, latest_deployment: &mut String) -> Result<(), StoreError> {
    let name = webhook.name.clone();
    let mut deployments = service.store.read(move |store| store.deployments_with_notices(&name)).await?;
    deployments.retain(|deployment| webhook.covers(deployment));
    let Some(deployment) = next_in_turn(deployments, latest_deployment) else { return Ok(()) };
    latest_deployment.clone_from(&deployment);

    let name = webhook.name.clone();
    let claim = service.store.write(move |store| store.claim_notice(&name, &deployment, CLAIM_MS, PAUSE_MS));
    let Some(claimed) = claim.await? else { return Ok(()) };
    let (name, id, tries) = (webhook.name.clone(), claimed.approval.id(), claimed.tries);
    let Err(setback) = webhook.send(&claimed.approval).await else {
        service.metrics.webhook_deliveries.count(&name);
        tracing::info!(webhook = name, id, tries, "a webhook was told of a request");
        return service.store.write(move |store| store.end_try(&name, &id, None)).await;
    };
    service.metrics.webhook_failures.count(&name);
    tracing::warn!(webhook = name, id, tries, reason = setback.reason, "a webhook failed, and will be tried again");
    let recorded = service.store.write(move |store| {
        if let Some(pause) = setback.pause {
            store.pause_webhook(&name, PAUSE_MS.max(pause.as_millis() as u64))?;
        }
        store.end_try(&name, &id, Some(retry_ms(tries)))
    });
    recorded.await
}

/// Deployments take turns, so that one with many requests does not keep another's from being heard of.
fn next_in_turn(deployments: Vec<String>, latest: &str) -> Option<String> {
    deployments.into_iter().min_by_key(|deployment| (deployment.as_str() <= latest, deployment.clone()))
}

fn retry_ms(tries: u64) -> u64 {
    (PAUSE_MS << tries.saturating_sub(1).min(16)).min(LONGEST_RETRY_MS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deployments_take_turns() {
        let after = |latest| next_in_turn(["shop", "acme", "zoo"].map(String::from).into(), latest).unwrap();
        assert_eq!(["", "acme", "gone", "shop", "zoo"].map(after), ["acme", "shop", "shop", "zoo", "acme"]);
    }

    #[test]
    fn retries_slow_down_to_one_a_minute() {
        assert_eq!([1, 2, 3, 6, 7, u64::MAX].map(retry_ms), [1000, 2000, 4000, 32_000, 60_000, 60_000]);
    }
}
