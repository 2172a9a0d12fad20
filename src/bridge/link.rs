//! The bridge's connections to its enclaves, and what they offer.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use strongroom_client::{Client, Fleet};
use strongroom_project::stack::Visit;
use strongroom_protocol::Failure;
use strongroom_protocol::call::News;
use strongroom_protocol::deployment::Role;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Catalog;
use super::directory::Directory;
use super::exchange::Parked;
use super::subscriptions::Subscriptions;
use super::{locked, news};
use crate::destination::Route;

const QUEUED_EVENTS: usize = 256;

pub(crate) struct Link {
    route: Arc<Route>,
    pub(super) fleet: Arc<Fleet>,
    /// With the connection that it came by.
    latest: Mutex<(Weak<Client>, Arc<Catalog>)>,
    events: broadcast::Sender<Event>,
    directory: Mutex<Directory>,
    pub(super) subscriptions: Arc<Subscriptions>,
    pub(super) parked: Arc<Parked>,
    _upkeep: AbortOnDropHandle<()>,
}

/// What happens outside any request.
#[derive(Clone)]
pub(super) enum Event {
    /// Another build speaks for the fleet.
    ToolsChanged,
    PromptsChanged,
    /// With the server's name.
    News(String, News),
}

/// The fleet, for one request. While that lasts, `up` keeps its enclave through any edit.
pub(super) struct Lent {
    fleet: Arc<Fleet>,
    _visit: Option<Visit>,
}

impl Deref for Lent {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Link {
    /// Connects at once, so that an enclave that fails verification is refused before anything is served.
    pub(crate) async fn open(route: Route) -> Result<Self, Failure> {
        let link = Self::new(route.into(), Arc::default());
        link.connected().await?;
        Ok(link)
    }

    /// A link to the same enclaves, with connections of its own.
    pub(super) fn another(&self) -> Self {
        Self::new(self.route.clone(), self.latest())
    }

    fn new(route: Arc<Route>, latest: Arc<Catalog>) -> Self {
        let (directory, subscriptions, parked): (_, Arc<Subscriptions>, _) = Default::default();
        let (fleet, events) = (Arc::new(route.fleet()), broadcast::Sender::new(QUEUED_EVENTS));
        let (mut heard, told) = (fleet.news(), events.clone());
        let pass_news_on = async move {
            while let Some((server, news)) = news::next(&mut heard).await {
                let _ = told.send(Event::News(server, news));
            }
        };
        let upkeep = futures_util::future::join(pass_news_on, subscriptions.clone().maintain(fleet.clone()));
        let _upkeep = AbortOnDropHandle::new(tokio::spawn(async { _ = upkeep.await }));
        let latest = (Weak::new(), latest).into();
        Self { route, fleet, latest, events, directory, subscriptions, parked, _upkeep }
    }

    /// What the last connection offered.
    pub(super) fn latest(&self) -> Arc<Catalog> {
        locked(&self.latest).1.clone()
    }

    pub(super) fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub(super) fn directory(&self) -> MutexGuard<'_, Directory> {
        locked(&self.directory)
    }

    pub(super) async fn connected(&self) -> Result<(Lent, Arc<Catalog>), Failure> {
        let visit = self.route.visit().await?;
        self.fleet.follow(self.route.newest(visit.as_ref()));
        let catalog = self.adopt(&self.fleet.client().await?);
        self.subscriptions.review();
        Ok((Lent { fleet: self.fleet.clone(), _visit: visit }, catalog))
    }

    /// During an upgrade, a build that does not speak for the fleet may have the tool.
    pub(super) async fn catalog_with(&self, tool: &str, usual: Arc<Catalog>) -> Arc<Catalog> {
        if usual.tool(tool).is_some() {
            return usual;
        }
        let mut others = self.fleet.clients().await.into_iter().map(|client| Catalog::of(&client));
        others.find(|catalog| catalog.tool(tool).is_some()).map_or(usual, Arc::new)
    }

    fn adopt(&self, client: &Arc<Client>) -> Arc<Catalog> {
        let (source, latest) = &mut *locked(&self.latest);
        if source.as_ptr() == Arc::as_ptr(client) {
            return latest.clone();
        }
        *source = Arc::downgrade(client);
        let before = std::mem::replace(latest, Catalog::of(client).into());
        let has_same_resources =
            before.templates == latest.templates && before.servers_with(Role::List) == latest.servers_with(Role::List);
        let changes = [
            (before.tools != latest.tools).then_some(Event::ToolsChanged),
            (before.prompts != latest.prompts).then_some(Event::PromptsChanged),
            (!has_same_resources).then(|| Event::News(String::new(), News::ResourcesChanged)),
        ];
        changes.into_iter().flatten().for_each(|change| _ = self.events.send(change));
        latest.clone()
    }
}
