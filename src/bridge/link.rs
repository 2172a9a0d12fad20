//! The bridge's connection to the enclave, which is made and verified again when it has broken.

use std::ops::Deref;
use std::sync::{Arc, MutexGuard};

use strongroom_client::{Client, Connection};
use strongroom_project::stack::Visit;
use strongroom_protocol::Failure;
use strongroom_protocol::call::News;
use strongroom_protocol::deployment::Role;
use tokio::sync::{Mutex, broadcast};

use super::catalog::Catalog;
use super::directory::Directory;
use super::exchange::Parked;
use super::subscriptions::Subscriptions;
use super::{locked, news};
use crate::destination::Route;

const QUEUED_EVENTS: usize = 256;

type Connected = (Arc<Client>, Arc<Catalog>);

pub(crate) struct Link {
    route: Arc<Route>,
    /// Locked while connecting, so that calls that come together share one connection.
    current: Mutex<Current>,
    latest: std::sync::Mutex<Arc<Catalog>>,
    events: broadcast::Sender<Event>,
    directory: std::sync::Mutex<Directory>,
    pub(super) subscriptions: Arc<Subscriptions>,
    pub(super) parked: Arc<Parked>,
}

/// What happens outside any request.
#[derive(Clone)]
pub(super) enum Event {
    /// A new connection has reached another deployment.
    ToolsChanged,
    PromptsChanged,
    /// With the server's name.
    News(String, News),
}

#[derive(Default)]
struct Current {
    connected: Option<Connected>,
    /// Where `up` last sent us, if it is the stack in use.
    visited: Option<Connection>,
}

/// The client, for one request. While that lasts, `up` keeps its enclave through any edit.
pub(super) struct Lent {
    client: Arc<Client>,
    _visit: Option<Visit>,
}

impl Deref for Lent {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Link {
    /// Connects at once, so that an enclave that fails verification is refused before anything is served.
    pub(crate) async fn open(route: Route) -> Result<Self, Failure> {
        let link = Self::new(route.into(), Arc::default());
        link.connected().await?;
        Ok(link)
    }

    /// A link to the same enclave, with a connection of its own.
    pub(super) fn another(&self) -> Self {
        Self::new(self.route.clone(), self.latest())
    }

    fn new(route: Arc<Route>, latest: Arc<Catalog>) -> Self {
        let (current, directory, subscriptions, parked) = Default::default();
        let (latest, events) = (latest.into(), broadcast::Sender::new(QUEUED_EVENTS));
        Self { route, current, latest, events, directory, subscriptions, parked }
    }

    /// What the last connection offered.
    pub(super) fn latest(&self) -> Arc<Catalog> {
        locked(&self.latest).clone()
    }

    pub(super) fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub(super) fn directory(&self) -> MutexGuard<'_, Directory> {
        locked(&self.directory)
    }

    /// The connection that there is, usable or not.
    pub(super) async fn current(&self) -> Option<Arc<Client>> {
        self.current.lock().await.connected.as_ref().map(|(client, _)| client.clone())
    }

    pub(super) async fn connected(&self) -> Result<(Lent, Arc<Catalog>), Failure> {
        let Current { connected, visited } = &mut *self.current.lock().await;
        let visit = self.route.visit().await?;
        let now = visit.as_ref().map(|visit| visit.connection.clone());
        if *visited != now {
            (*connected, *visited) = (None, now);
        }
        let (client, catalog) = self.reuse_or_connect(connected, visit.as_ref()).await?;
        Ok((Lent { client, _visit: visit }, catalog))
    }

    async fn reuse_or_connect(
        &self,
        current: &mut Option<Connected>,
        visit: Option<&Visit>,
    ) -> Result<Connected, Failure> {
        if let Some((client, _)) = &*current
            && !client.becomes_usable().await
        {
            *current = None;
        }
        if let Some(connected) = &*current {
            return Ok(connected.clone());
        }
        Ok(current.insert(self.adopt(self.route.connect(visit).await?)).clone())
    }

    fn adopt(&self, client: Client) -> Connected {
        let (catalog, client) = (Arc::new(Catalog::of(&client)), Arc::new(client));
        let before = std::mem::replace(&mut *locked(&self.latest), catalog.clone());
        let has_same_resources = before.templates == catalog.templates
            && before.servers_with(Role::List) == catalog.servers_with(Role::List);
        let changes = [
            (before.tools != catalog.tools).then_some(Event::ToolsChanged),
            (before.prompts != catalog.prompts).then_some(Event::PromptsChanged),
            (!has_same_resources).then(|| Event::News(String::new(), News::ResourcesChanged)),
        ];
        changes.into_iter().flatten().for_each(|change| _ = self.events.send(change));
        let (mut heard, events) = (client.news(), self.events.clone());
        // It ends with the connection.
        tokio::spawn(async move {
            while let Some((server, news)) = news::next(&mut heard).await {
                let _ = events.send(Event::News(server, news));
            }
        });
        tokio::spawn(self.subscriptions.clone().renew(client.clone()));
        (client, catalog)
    }
}
