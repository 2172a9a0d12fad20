//! The resources that agents follow. Several may share a connection, and a subscription outlives the connection.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rmcp::ErrorData;
use rmcp::service::SubscriptionContext;
use serde_json::{Value, json};
use strongroom_client::{Answer, Client, Fleet};
use strongroom_protocol::Failure;
use strongroom_protocol::call::News;
use strongroom_protocol::deployment::Role;
use tokio::sync::Notify;

use super::directory::Address;
use super::link::{Event, Link};
use super::{Bridge, locked, news, results};

pub(super) const MAX_FOR_A_STREAM: usize = 256;
/// How long one server's subscriptions may hold up calls to any.
const STARTING_TIME: Duration = Duration::from_secs(5);

/// How soon subscriptions follow the caller to a new home, if no request comes first.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// A server's name, and a URI.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Subscriptions {
    followers: Mutex<BTreeMap<Key, usize>>,
    /// Held while the enclave is told, so that the end of one subscription cannot overtake the start of the next.
    /// It holds the connection that has them all.
    telling: tokio::sync::Mutex<Weak<Client>>,
    review: Notify,
    /// Read-locked while a stream's subscriptions are made. The agent has been told by then that they stand.
    starting: tokio::sync::RwLock<()>,
}

/// Ends when it is dropped.
pub(super) struct Subscription {
    link: Weak<Link>,
    pub(super) address: Address,
}

impl Subscription {
    fn key(&self) -> Key {
        (self.address.server.clone(), self.address.uri.clone())
    }

    /// An update may name a part of the resource.
    pub(super) fn covers(&self, server: &str, uri: &str) -> bool {
        self.address.server == server && uri.starts_with(&self.address.uri)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some((link, runtime)) = self.link.upgrade().zip(tokio::runtime::Handle::try_current().ok()) else { return };
        let key = self.key();
        locked(&link.subscriptions.followers).entry(key.clone()).and_modify(|followers| *followers -= 1);
        runtime.spawn(async move {
            let _turn = link.subscriptions.telling.lock().await;
            let is_last = {
                let mut followers = locked(&link.subscriptions.followers);
                followers.get(&key) == Some(&0) && followers.remove(&key).is_some()
            };
            if is_last && let Some(client) = link.fleet.home() {
                let (name, input) = request(Role::Unsubscribe, &key);
                let _ = client.call(&name, input, None).await;
            }
        });
    }
}

impl Subscriptions {
    /// A call waits for this, so that the agent hears of what the call changes.
    pub(super) async fn started(&self) {
        let _ = tokio::time::timeout(STARTING_TIME, self.starting.write()).await;
    }

    pub(super) fn review(&self) {
        self.review.notify_one();
    }

    /// Makes them all again whenever the caller's home has a new connection.
    pub(super) async fn maintain(self: Arc<Self>, fleet: Arc<Fleet>) {
        loop {
            let _ = tokio::time::timeout(REVIEW_INTERVAL, self.review.notified()).await;
            let mut told = self.telling.lock().await;
            if told.strong_count() == 0 || !told.ptr_eq(&home_of(&fleet)) {
                *told = self.renew(&fleet).await.unwrap_or_default();
            }
        }
    }

    /// Gives the connection that has the first. If another has the rest, the next review finds that.
    async fn renew(&self, fleet: &Fleet) -> Option<Weak<Client>> {
        let (followed, mut home) = (locked(&self.followers).clone(), None);
        for (key, _) in followed.into_iter().filter(|(_, followers)| *followers > 0) {
            let answer = subscribe(fleet, &key).await.ok().filter(|answer| answer.result.declined.is_none())?;
            home.get_or_insert_with(|| home_of(fleet));
            if let Err(error) = results::of_request::<Value>(&answer) {
                let why = strongroom_local::printable(&error.message);
                tracing::warn!(server = key.0, "a subscription was lost: {why}");
            }
        }
        home
    }
}

fn home_of(fleet: &Fleet) -> Weak<Client> {
    fleet.home().as_ref().map(Arc::downgrade).unwrap_or_default()
}

fn request(role: Role, (server, uri): &Key) -> (String, String) {
    (role.name(server, ""), json!({ "uri": uri }).to_string())
}

async fn subscribe(fleet: &Fleet, key: &Key) -> Result<Answer, Failure> {
    let (name, input) = request(Role::Subscribe, key);
    fleet.call(&name, input, None).await
}

impl Bridge {
    /// `None` if the resource's server tells of no changes.
    pub(super) async fn follow(&self, uri: &str) -> Result<Option<Subscription>, ErrorData> {
        let (link, (client, catalog)) = (self.link(), self.connected().await?);
        let address = self.locate(uri, &client, &catalog).await?;
        if !catalog.has(&address.server, Role::Subscribe) {
            return Ok(None);
        }
        let mut told = link.subscriptions.telling.lock().await;
        let is_first = locked(&link.subscriptions.followers).is_empty();
        let subscription = Subscription { link: Arc::downgrade(link), address };
        *locked(&link.subscriptions.followers).entry(subscription.key()).or_default() += 1;
        let answer = subscribe(&client, &subscription.key()).await.map_err(|failure| results::as_error(&failure))?;
        results::of_request::<Value>(&answer)?;
        if is_first {
            *told = home_of(&client);
        }
        Ok(Some(subscription))
    }

    /// Serves `subscriptions/listen`, which takes a session's place in revision 2026-07-28.
    pub(super) async fn tell_stream(&self, context: &SubscriptionContext) -> Result<(), ErrorData> {
        let (mut events, sink) = (self.link().events(), context.sink());
        let (starting, mut subscriptions) = (self.link().subscriptions.starting.read().await, Vec::new());
        for uri in context.accepted().resource_subscriptions.iter().flatten() {
            match self.follow(uri).await {
                Ok(subscription) => subscriptions.extend(subscription.map(|subscription| (uri, subscription))),
                Err(error) => tracing::warn!("a subscription failed: {}", strongroom_local::printable(&error.message)),
            }
        }
        drop(starting);
        // The sink refuses what the agent did not ask for.
        while let Some(event) = news::next(&mut events).await {
            match event {
                Event::ToolsChanged => _ = sink.notify_tool_list_changed().await,
                Event::PromptsChanged => _ = sink.notify_prompt_list_changed().await,
                Event::News(_, News::ResourcesChanged) => _ = sink.notify_resource_list_changed().await,
                Event::News(server, News::Updated(changed)) => {
                    for (uri, subscription) in &subscriptions {
                        if subscription.covers(&server, &changed) {
                            let _ = sink.notify_resource_updated(*uri).await;
                        }
                    }
                }
                Event::News(..) => {}
            }
        }
        Ok(())
    }
}
