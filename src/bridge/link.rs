//! The bridge's connection to the enclave, which is made and verified again when it has broken.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use rmcp::model::Tool;
use serde_json::json;
use strongroom_client::{Answer, Client, Connection};
use strongroom_project::stack::Visit;
use strongroom_protocol::Failure;
use strongroom_protocol::call::ToolListing;
use tokio::sync::{Mutex, mpsc};

use super::news::Audience;
use crate::destination::Route;

const QUEUED_NOTICES: usize = 1024;

pub(super) type Tools = BTreeMap<String, Tool>;
type Connected = (Arc<Client>, Arc<Tools>);

pub(crate) struct Link {
    route: Arc<Route>,
    /// Locked while connecting, so that calls that come together share one connection.
    current: Mutex<Current>,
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
        let link = Self { route: route.into(), current: Mutex::default() };
        link.connected().await?;
        Ok(link)
    }

    /// A link to the same enclave, with a connection of its own.
    pub(super) fn another(&self) -> Self {
        Self { route: self.route.clone(), current: Mutex::default() }
    }

    pub(super) async fn connected(&self) -> Result<(Lent, Arc<Tools>), Failure> {
        let Current { connected, visited } = &mut *self.current.lock().await;
        let visit = self.route.visit().await?;
        let now = visit.as_ref().map(|visit| visit.connection.clone());
        if *visited != now {
            (*connected, *visited) = (None, now);
        }
        let (client, tools) = self.reuse_or_connect(connected, visit.as_ref()).await?;
        Ok((Lent { client, _visit: visit }, tools))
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
        Ok(current.insert(listed(self.route.connect(visit).await?)).clone())
    }
}

fn listed(client: Client) -> Connected {
    let tool = |(name, ToolListing { definition }): (&String, &ToolListing)| {
        let mut tool: Tool = serde_json::from_str(definition)
            .inspect_err(|error| {
                tracing::warn!(tool = name, "left out, as it is not described as MCP defines: {error}")
            })
            .ok()?;
        // Clients reject a whole list over one schema that leaves this unsaid.
        Arc::make_mut(&mut tool.input_schema).entry("type").or_insert(json!("object"));
        Some((name.clone(), tool))
    };
    let tools = client.tools.iter().filter_map(tool).collect();
    (client.into(), Arc::new(tools))
}

/// Returns after the last of the call's news, as the channel closes when the call ends.
pub(super) async fn call(
    client: &Client,
    tool: &str,
    input: String,
    audience: &Audience<'_>,
) -> Result<Answer, Failure> {
    let (sender, mut notices) = mpsc::channel(QUEUED_NOTICES);
    let news = async {
        while let Some(notice) = notices.recv().await {
            audience.tell(notice).await;
        }
    };
    let (answer, ()) = tokio::join!(client.call(tool, input, Some(sender)), news);
    answer
}
