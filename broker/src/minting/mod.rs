//! Minting short-lived tokens from credentials that never leave the broker.
//!
//! Each secret that an admitted enclave holds has a task of its own, so a slow token service holds up nothing else.

mod answer;
mod callers;
mod claim;
mod discovery;
mod exchange;
mod feed;
mod https;
mod issuer;
mod jwt;
mod local;
mod login;
mod order;
mod reach;
mod refresh;
mod requests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use strongroom_protocol::minting::{Authorization, Recipe};
use strongroom_protocol::owner::{LoggedIn, MintedStatus};
use strongroom_protocol::{Digest, Failure};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::answer::exercise_answers;
use self::claim::{Refreshed, Step};
pub use self::discovery::Provider;
use self::feed::Feed;
pub(crate) use self::feed::Supply;
pub(crate) use self::issuer::Attested;
pub use self::issuer::{Issuer, IssuerKey};
pub use self::local::{Given, LocalLogins};
pub(crate) use self::login::from_refresh_token;
pub use self::order::Minting;
pub(crate) use self::order::Order;
pub use self::reach::{Network, Reach};
use crate::clock;
use crate::store::Store;

/// For an answer that has arrived to be stored, when the broker stops.
const STORING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Minter {
    store: Arc<Store>,
    /// Where logins are, if not in `store`.
    local: Option<(LocalLogins, OnceCell<Store>)>,
    pub(crate) settings: watch::Sender<Arc<Minting>>,
    feeds: Mutex<BTreeMap<FeedKey, Arc<Feed>>>,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

/// A series, and what its tokens say of their holder if they are federated.
type FeedKey = (u64, Option<(String, Digest)>);

impl Minter {
    pub(crate) fn new(store: Arc<Store>, local: Option<LocalLogins>, settings: Arc<Minting>) -> Arc<Self> {
        Arc::new(Self {
            store,
            local: local.map(|local| (local, OnceCell::new())),
            settings: watch::Sender::new(settings),
            feeds: Mutex::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    fn feeds(&self) -> MutexGuard<'_, BTreeMap<FeedKey, Arc<Feed>>> {
        self.feeds.lock().expect("no panic holds the feeds")
    }

    pub(crate) fn settings(&self) -> Arc<Minting> {
        self.settings.borrow().clone()
    }

    /// Whether logins are in a store of their own, and if so whether that has been made.
    pub(crate) fn has_local_logins(&self) -> Option<bool> {
        self.local.as_ref().map(|(local, _)| local.folder.as_ref().is_some_and(|folder| folder.exists()))
    }

    pub(crate) async fn logins(&self) -> Result<&Store, Failure> {
        match &self.local {
            Some((local, opened)) => opened.get_or_try_init(|| local.open()).await,
            None => Ok(&self.store),
        }
    }

    /// Tokens are minted for as long as someone keeps what this returns.
    pub(crate) fn subscribe(self: &Arc<Self>, order: &Order, attested: &Attested) -> watch::Receiver<Supply> {
        let is_federated = matches!(order.source.recipe(), Recipe::Federated(_));
        let key = (order.source.series, is_federated.then(|| (attested.subject(), attested.digest)));
        let mut feeds = self.feeds();
        if let Some(feed) = feeds.get(&key) {
            return feed.supply.subscribe();
        }
        let (supply, receiver) = watch::channel(Supply::default());
        let feed = Arc::new(Feed { key: key.clone(), order: order.clone(), attested: attested.clone(), supply });
        feeds.insert(key, feed.clone());
        self.tasks.spawn(feed.run(self.clone()));
        receiver
    }

    /// Returns whether the feed has ended.
    fn end_if_unwanted(&self, feed: &Feed) -> bool {
        let mut feeds = self.feeds();
        feed.supply.is_closed() && feeds.remove(&feed.key).is_some()
    }

    pub(crate) async fn login(&self, order: &Order, owner: String, given: &Authorization) -> Result<LoggedIn, Failure> {
        login::redeem(order, owner, given, self.logins().await?, &self.settings().reach).await
    }

    /// A login's state is in the store. Of the rest, a broker knows only what it has minted itself.
    pub(crate) async fn status(&self, order: &Order) -> MintedStatus {
        let series = order.source.series;
        let own = self
            .feeds()
            .range((series, None)..)
            .next()
            .filter(|(key, _)| key.0 == series)
            .map(|(_, feed)| feed.clone());
        let Supply { mut token, mut failure } = own.map(|feed| feed.supply.borrow().clone()).unwrap_or_default();
        let mut scopes = Vec::new();
        if let Some(wanted) = Refreshed::of(order) {
            let stored = async {
                let logins = self.logins().await?.read(|transaction| Ok(transaction.logins())).await?;
                scopes = wanted.scopes_in(&logins);
                wanted.next_step(logins.get(&wanted.key), clock::now_ms())
            };
            match stored.await {
                Ok(Step::Serve(newest)) => (token, failure) = (Some(newest), None),
                Ok(_) => {}
                Err(reason) => failure = Some(reason),
            }
        }
        let expires =
            token.filter(|token| !token.value.expose().is_empty()).map(|token| clock::rfc3339(token.expires_ms));
        MintedStatus { kind: order.source.recipe().kind().into(), expires, failure, scopes }
    }

    /// Begins nothing more, and waits for refreshes that are under way, as their answers cannot be had again.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(https::ANSWER_TIME + STORING_TIME, self.tasks.wait()).await;
    }
}
