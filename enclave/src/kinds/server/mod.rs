//! An unmodified MCP server. It is started, greeted and held to its pinned listing ahead of a call.

mod client;
mod connection;
mod result;
mod sessions;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::{Lifetime, Program};
use strongroom_protocol::listing::{self, Definition};
use strongroom_protocol::{Digest, Failure};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use sessions::Sessions;

use super::{Prepared, Produced};
use crate::Standalone;
use crate::call::Call;
use crate::pool::Pool;
use crate::room::{Plan, Room};
use crate::sandbox::Limit;
use crate::scrub::Scrubber;
use client::Client;

const QUOTED_LOG_BYTES: usize = 2000;
const MIN_LISTING_TIME: Duration = Duration::from_secs(60);

type Pinned = BTreeMap<String, Digest>;

pub(crate) struct Server {
    pub(super) room: Room,
    client: Client,
    /// Ends a `session` server when something that it depends on is revoked.
    guard: OnceLock<AbortOnDropHandle<()>>,
}

pub(super) async fn prepare(plan: &Plan, pinned: &Pinned) -> Result<Server, Failure> {
    let keyring = plan.services.lease.keyring(&plan.name)?;
    let mut room = plan.open().await?;
    let stdio = room.start(&keyring).await?;
    let mut server = Server { client: Client::new(&room.sandbox, stdio), room, guard: OnceLock::new() };
    let started = async {
        server.client.greet(&server.room.sandbox).await?;
        server.check_listing(pinned).await
    };
    match started.await {
        Ok(()) => Ok(server),
        Err(failure) => Err(with_log(failure, &server.client, &keyring.scrubber)),
    }
}

pub(super) async fn run(
    pool: &Pool,
    call: &Arc<Call>,
    (lifetime, pinned): (Lifetime, &Pinned),
    input: &str,
    produced: &mut Produced,
) -> Result<(), Failure> {
    let server = match lifetime {
        Lifetime::Call => take(pool, call).await?,
        Lifetime::Session => call.session.servers.join(pool, call).await?,
    };
    let visit = Visit { server: &server, lifetime, produced };
    if server.client.connection.state().listing_changed {
        server.check_listing(pinned).await?;
    }
    let name = call.services.deployment.tools[&call.tool].definition.get("name").unwrap_or(&Value::Null);
    let result = server.client.call_tool(&server.room.sandbox, name, input, call).await?;
    (visit.produced.output, visit.produced.format) = (result.json, OutputFormat::Mcp);
    if result.is_error { Err(Failure::tool("tool_error", "the tool reported an error")) } else { Ok(()) }
}

async fn take(pool: &Pool, call: &Arc<Call>) -> Result<Arc<Server>, Failure> {
    match pool.take(call).await? {
        Prepared::Server(server) => Ok(server.into()),
        _ => unreachable!("a server's pool holds servers"),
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
            self.server.room.sandbox.rest();
            if !state.is_idle() {
                self.server.room.sandbox.wake();
            }
        }
    }
}

impl Server {
    async fn check_listing(&self, pinned: &Pinned) -> Result<(), Failure> {
        let listed = self.client.list_tools(&self.room.sandbox).await;
        let checked = listed.and_then(|listed| match difference(listed, pinned) {
            None => Ok(()),
            Some(what) => Err(Failure::refused("listing", format!("{what}; review its tools with `strongroom lock`"))),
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
        if last.is_empty() || failure.check == "listing" { String::new() } else { format!("; it wrote:\n{last}") };
    Failure { message: format!("{}{said}", scrubber.scrub_text(&failure.message)), ..failure }
}

/// Starts a server on the owner's side, with no network and no secrets, and returns what it lists.
pub async fn list_tools(program: &Program, archives: &BTreeMap<Digest, PathBuf>) -> Result<Vec<Definition>, Failure> {
    let (standalone, stdio) = Standalone::start(program, archives).await?;
    let mut client = Client::new(&standalone.sandbox, stdio);
    let listing = async {
        client.greet(&standalone.sandbox).await?;
        client.list_tools(&standalone.sandbox).await
    };
    let patience = Duration::from_millis(program.limits.time_ms).max(MIN_LISTING_TIME);
    let listed =
        tokio::time::timeout(patience, listing).await.unwrap_or_else(|_| Err(Limit::Time.failure(&program.limits)));
    listed.map_err(|failure| with_log(failure, &client, &Scrubber::default()))
}
