//! Keeps one minted secret supplied, for as long as an admitted enclave holds it.

use std::sync::Arc;
use std::time::Duration;

use strongroom_protocol::minting::Recipe;
use strongroom_protocol::{Digest, Failure};
use tokio::sync::watch;

use super::claim::Refreshed;
use super::issuer::Attested;
use super::order::Order;
use super::refresh::{self, Progress};
use super::{FeedKey, Minter, exchange};
use crate::audit::Event;
use crate::clock;
use crate::store::Logins;
use crate::token::Token;

const FIRST_PAUSE_MS: u64 = 250;
const LONGEST_PAUSE_MS: u64 = 30_000;
const WAITING_MS: u64 = 100;
/// An emulated broker may run on a laptop, and timers stand still while that sleeps.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct Supply {
    pub(crate) token: Option<Arc<Token>>,
    /// Why there is no newer one.
    pub(crate) failure: Option<Failure>,
}

pub(super) struct Feed {
    pub(super) key: FeedKey,
    pub(super) order: Order,
    /// The first that asked. Only a federated token says anything of it.
    pub(super) attested: Attested,
    pub(super) supply: watch::Sender<Supply>,
}

impl Feed {
    pub(super) async fn run(self: Arc<Self>, minter: Arc<Minter>) {
        let refreshed = Refreshed::of(&self.order);
        let mut pause_ms = FIRST_PAUSE_MS;
        while !minter.stopping.is_cancelled() && !minter.end_if_unwanted(&self) {
            let (mut settings, mut logins) = (minter.settings.subscribe(), None);
            let progress = match &refreshed {
                Some(wanted) => self.refresh(wanted, &minter, &mut logins).await,
                None => match minter.stopping.run_until_cancelled(self.exchange(&minter)).await {
                    Some(progress) => progress,
                    None => return,
                },
            };
            let has_failed = progress.is_err();
            let due_ms = match progress {
                Ok(Progress::Minted(token) | Progress::Found(token)) => {
                    pause_ms = FIRST_PAUSE_MS;
                    self.publish(&token);
                    token.renew_ms
                }
                Ok(Progress::Waiting(earlier)) => {
                    earlier.inspect(|token| self.publish(token));
                    clock::now_ms() + WAITING_MS
                }
                Err(failure) => {
                    self.report(failure, &minter).await;
                    let next_ms = (2 * pause_ms).min(LONGEST_PAUSE_MS);
                    clock::now_ms() + std::mem::replace(&mut pause_ms, next_ms)
                }
            };
            tokio::select! {
                () = minter.stopping.cancelled() => {}
                () = sleep_until(due_ms) => {}
                () = new_edition(logins) => {}
                _ = settings.changed(), if has_failed => {}
            }
        }
    }

    async fn exchange(&self, minter: &Minter) -> Result<Progress, Failure> {
        let token = exchange::mint(&self.order, &self.attested, &minter.settings()).await?;
        let is_federated = matches!(self.order.source.recipe(), Recipe::Federated(_));
        self.record(self.order.entry(&token, is_federated.then_some(&self.attested)), minter).await?;
        Ok(Progress::Minted(token.into()))
    }

    /// Leaves in `seen` what tells of a login that has changed since.
    async fn refresh(&self, wanted: &Refreshed, minter: &Minter, seen: &mut Option<Seen>) -> Result<Progress, Failure> {
        let store = minter.logins().await?;
        let edition = store.logins.borrow().get(&wanted.key).map_or(0, |login| login.edition);
        *seen = Some(Seen { logins: store.logins.clone(), key: wanted.key, edition });
        let progress = refresh::advance(wanted, store, &minter.settings().reach, &minter.stopping).await?;
        // The entry is in the store of the logins, whose log no owner reads if that is a local one.
        if let (Progress::Minted(token), Some(_)) = (&progress, &minter.local) {
            self.record(self.order.entry(token, None), minter).await?;
        }
        Ok(progress)
    }

    async fn record(&self, event: Event, minter: &Minter) -> Result<(), Failure> {
        let deployment = self.order.deployment.clone();
        Ok(minter.store.write(move |transaction| transaction.record(Some(&deployment), event)).await?)
    }

    fn publish(&self, token: &Arc<Token>) {
        self.supply.send_if_modified(|supply| {
            let is_news = supply.failure.is_some() || supply.token.as_ref().is_none_or(|known| known.id != token.id);
            *supply = Supply { token: Some(token.clone()), failure: None };
            is_news
        });
    }

    /// Logs a failure once, however often it is met.
    async fn report(&self, failure: Failure, minter: &Minter) {
        if self.supply.borrow().failure.as_ref() == Some(&failure) {
            return;
        }
        let Order { deployment, secret, .. } = &self.order;
        tracing::warn!(deployment, secret, check = %failure.check, reason = failure.message, "cannot mint");
        let (check, message) = (failure.check.to_string(), failure.message.clone());
        let _ = self.record(Event::MintFailure { secret: secret.clone(), check, message }, minter).await;
        self.supply.send_modify(|supply| supply.failure = Some(failure));
    }
}

struct Seen {
    logins: watch::Receiver<Arc<Logins>>,
    key: Digest,
    edition: u64,
}

async fn new_edition(seen: Option<Seen>) {
    if let Some(Seen { mut logins, key, edition }) = seen
        && logins.wait_for(|all| all.get(&key).map_or(0, |login| login.edition) != edition).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

async fn sleep_until(due_ms: u64) {
    while clock::now_ms() < due_ms {
        tokio::time::sleep(clock::until(due_ms).min(CLOCK_CHECK)).await;
    }
}
