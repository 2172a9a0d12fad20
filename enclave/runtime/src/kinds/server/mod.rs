//! An unmodified MCP server. It is started, greeted and held to its pinned listing ahead of a call.

mod client;
mod connection;
mod result;
mod sessions;
pub(crate) mod transport;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::{self, Kind, Lifetime};
use strongroom_protocol::listing::{self, Definition, Offer};
use strongroom_protocol::{Check, Digest, Failure};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use result::ToolResult;
pub(crate) use sessions::Sessions;

use super::produced::Produced;
use crate::call::Call;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::peer::Peer;
use crate::pool::Prepared;
use client::Client;
use strongroom_gateway::Scrubber;
use strongroom_sandbox::Limit;
use transport::Streams;

const QUOTED_LOG_BYTES: usize = 2000;
const MIN_LISTING_TIME: Duration = Duration::from_secs(60);

type Pinned = BTreeMap<String, Digest>;

pub(crate) struct Server {
    instance: Instance,
    client: Client,
    /// Ends a `session` server when something that it depends on is revoked.
    guard: OnceLock<AbortOnDropHandle<()>>,
}

impl Prepared for Server {
    async fn prepare(factory: &InstanceFactory) -> Result<Server, Failure> {
        let keyring = factory.services.lease.keyring(&factory.name)?;
        let (instance, streams) = transport::start(factory, &keyring).await?;
        let mut server = Server { client: Client::new(instance.peer(), streams), instance, guard: OnceLock::new() };
        let started = async {
            server.client.greet(server.instance.peer()).await?;
            server.check_listing(&factory.program().kind).await
        };
        match started.await {
            Ok(()) => Ok(server),
            Err(failure) => Err(with_log(failure, &server.client, &keyring.scrubber)),
        }
    }

    fn instance(&self) -> &Instance {
        &self.instance
    }
}

/// One call's stay with a server, however it ends.
struct Visit<'a> {
    server: &'a Server,
    lifetime: Lifetime,
    produced: &'a mut Produced,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let mut state = self.server.client.connection.state();
        self.produced.diagnostics = state.take_log();
        if self.lifetime == Lifetime::Session {
            // Each call that ends renews the CPU budget, or calls that overlap would use it up between them.
            self.server.instance.rest();
            if !state.is_idle() {
                self.server.instance.wake();
            }
        }
    }
}

impl Server {
    pub(super) async fn run(
        &self,
        call: &Arc<Call>,
        lifetime: Lifetime,
        input: &str,
        produced: &mut Produced,
    ) -> Result<(), Failure> {
        let visit = Visit { server: self, lifetime, produced };
        if self.client.connection.state().listing_changed {
            self.check_listing(&call.actor.grants().kind).await?;
        }
        let name = call.services.deployment.tools[&call.tool].definition.get("name").unwrap_or(&Value::Null);
        let result = self.client.call_tool(self.instance.peer(), name, input, call).await?;
        visit.produced.output = result.json;
        visit.produced.format = OutputFormat::Mcp;
        if result.is_error { Err(Failure::tool(Check::ToolError, "the tool reported an error")) } else { Ok(()) }
    }

    async fn check_listing(&self, kind: &Kind) -> Result<(), Failure> {
        let Kind::Server(deployment::Server { pinned, .. }) = kind else {
            unreachable!("only a server's pool holds servers")
        };
        let listed = self.client.list_tools(self.instance.peer()).await;
        let checked = listed.and_then(|listed| match difference(listed, pinned) {
            None => Ok(()),
            Some(what) => {
                Err(Failure::refused(Check::Listing, format!("{what}; review its tools with `strongroom lock`")))
            }
        });
        self.client.connection.state().listing_changed |= checked.is_err();
        checked
    }
}

/// Names no tool that is not pinned: the agent reads this, and a name can carry instructions too.
fn difference(listed: Vec<Definition>, pinned: &Pinned) -> Option<String> {
    let Ok(listed) = listing::by_name(listed) else { return Some("the server's list of tools is malformed".into()) };
    let changed = pinned.iter().find_map(|(name, digest)| match listed.get(name) {
        None => Some(format!("the server no longer lists `{name}`")),
        Some(tool) if listing::digest(tool) != *digest => {
            Some(format!("the server describes `{name}` otherwise than the lock pins"))
        }
        Some(_) => None,
    });
    changed
        .or_else(|| (listed.len() > pinned.len()).then(|| "the server lists a tool that the lock does not pin".into()))
}

/// A server that cannot start has usually said why.
fn with_log(failure: Failure, client: &Client, scrubber: &Scrubber) -> Failure {
    let log = scrubber.scrub_text(&String::from_utf8_lossy(&client.connection.state().take_log()));
    let last = log[log.ceil_char_boundary(log.len().saturating_sub(QUOTED_LOG_BYTES))..].trim();
    let said =
        if last.is_empty() || failure.check == Check::Listing { String::new() } else { format!("; it wrote:\n{last}") };
    Failure { message: format!("{}{said}", scrubber.scrub_text(&failure.message)), ..failure }
}

/// What a server that has just been started lists.
pub(crate) async fn list_tools(peer: &dyn Peer, streams: Streams) -> Result<Offer, Failure> {
    let mut client = Client::new(peer, streams);
    let listing = async {
        client.greet(peer).await?;
        Ok(Offer { tools: client.list_tools(peer).await? })
    };
    let limits = peer.limits();
    let time_limit = Duration::from_millis(limits.time_ms).max(MIN_LISTING_TIME);
    let listed = tokio::time::timeout(time_limit, listing).await.unwrap_or_else(|_| Err(Limit::Time.failure(limits)));
    listed.map_err(|failure| with_log(failure, &client, &Scrubber::default()))
}
