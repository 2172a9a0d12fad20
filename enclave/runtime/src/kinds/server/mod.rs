//! An unmodified MCP server. It is started, greeted and held to its pinned listing ahead of a call.

mod client;
mod connection;
mod greeting;
mod listing;
mod message;
mod news;
pub(crate) mod node;
mod questions;
mod request;
mod result;
mod roots;
mod sessions;
mod subscriptions;
pub(crate) mod transport;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use strongroom_protocol::call::OutputFormat;
use strongroom_protocol::deployment::{self, Kind, Lifetime, Role};
use strongroom_protocol::{Check, Failure};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use result::ToolResult;
pub(crate) use sessions::Sessions;

use super::produced::Produced;
use crate::call::Call;
use crate::dialogue::MAX_SUBSCRIPTIONS;
use crate::factory::InstanceFactory;
use crate::instance::Instance;
use crate::pool::Prepared;
use client::Client;
use message::{Reply, ServerError};
use news::Audience;
use strongroom_gateway::Scrubber;
use subscriptions::Followed;

const QUOTED_LOG_BYTES: usize = 2000;

pub(crate) struct Server {
    instance: Instance,
    client: Client,
    followed: Followed,
    /// Whether the caller has yet to hear that a session was replaced. Locked while the tools are checked, so that no
    /// other call runs before the verdict.
    catching_up: tokio::sync::Mutex<bool>,
    /// What a server that is on trial offers, as JSON.
    offer: Option<Vec<u8>>,
    /// Ends a `session` server when something that it depends on is revoked.
    guard: OnceLock<AbortOnDropHandle<()>>,
}

impl Prepared for Server {
    async fn prepare(factory: &InstanceFactory) -> Result<Server, Failure> {
        let keyring = factory.keyring().await?;
        let (instance, streams) = transport::start(factory, &keyring).await?;
        let client = Client::new(instance.peer(), streams, factory.program());
        let (followed, catching_up, offer, guard) = Default::default();
        let mut server = Server { client, instance, followed, catching_up, offer, guard };
        let started = async {
            if settings(&factory.program().kind).trial {
                let offer = server.client.offer(server.instance.peer()).await?;
                server.offer = Some(serde_json::to_vec(&offer).expect("an offer can be encoded"));
                return Ok(());
            }
            let _ = server.client.greet(server.instance.peer()).await?;
            server.client.check_tools(server.instance.peer(), &settings(&factory.program().kind).pinned).await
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
        if let Some(offer) = &self.offer {
            visit.produced.output.clone_from(offer);
            return Ok(());
        }
        self.client.connection.state().audience = Some(Audience::of(call, self.instance.outdated()).into());
        let reply = match call.role() {
            Role::Subscribe | Role::Unsubscribe => self.follow(call, &request::uri(call, input)?).await?.map(Err),
            _ => Some(self.request(call, &request::members(call, input)?).await?),
        };
        visit.produced.output = match (call.role(), reply) {
            (_, None) => "{}".into(),
            (Role::Tool, Some(reply)) => {
                let result = ToolResult::parse(&reply?)?;
                (visit.produced.output, visit.produced.format) = (result.json, OutputFormat::Mcp);
                let failure = result.is_error.then(|| Failure::tool(Check::ToolError, "the tool reported an error"));
                return failure.map_or(Ok(()), Err);
            }
            (role, Some(Ok(result))) => result::of_role(role, &result)?,
            // Clients act on the code, which a failure has no place for.
            (_, Some(Err(error))) => {
                visit.produced.output = serde_json::to_vec(&error).expect("an error can be encoded");
                return Err(error.into());
            }
        };
        Ok(())
    }

    async fn request(&self, call: &Arc<Call>, members: &str) -> Result<Reply, Failure> {
        let is_renewed = || self.client.connection.renewed.load(Ordering::SeqCst);
        for _ in 0..2 {
            self.catch_up(call).await?;
            // One of those requests may have found the session forgotten.
            if is_renewed() {
                self.catch_up(call).await?;
            }
            if let Some(reply) = self.client.exchange(self.instance.peer(), call, members).await? {
                // Any request but a tool's is sent again by itself, and subscriptions must not wait for the next call.
                if call.role() != Role::Tool && is_renewed() {
                    let _ = self.catch_up(call).await;
                }
                return Ok(reply);
            }
        }
        Err(client::forgetful())
    }

    /// Holds the server to the lock, and tells it what it should know of its caller.
    async fn catch_up(&self, call: &Arc<Call>) -> Result<(), Failure> {
        let (client, peer) = (&self.client, self.instance.peer());
        let mut has_lost_state = self.catching_up.lock().await;
        let is_renewed = client.connection.renewed.swap(false, Ordering::SeqCst);
        if is_renewed {
            // It may be a new release of the server.
            (client.connection.state().listing_changed, *has_lost_state) = (true, true);
            self.followed.forget().await;
        }
        if call.role().is_deliberate() && std::mem::take(&mut *has_lost_state) {
            sessions::tell_of_fresh_start(call);
        }
        if client.connection.state().listing_changed {
            client.check_tools(peer, &settings(&call.actor.grants().kind).pinned).await?;
        }
        drop(has_lost_state);
        if call.role() == Role::Prompt {
            client.check_prompt(peer, &call.services.deployment.tools[&call.tool].definition).await?;
        }
        if call.role().is_deliberate() {
            client.renew_roots(peer, call).await;
        }
        if call.role().is_deliberate() || is_renewed {
            self.followed.renew((client, peer), call, None).await?;
        }
        Ok(())
    }

    /// Begins or ends a subscription, and returns the server's refusal.
    async fn follow(&self, call: &Call, uri: &str) -> Result<Option<ServerError>, Failure> {
        let (dialogue, server) = (&call.session.dialogue, &call.actor.program);
        let newest = (call.role() == Role::Subscribe).then_some(uri);
        if newest.is_none() {
            dialogue.unsubscribe(server, uri);
        } else if !dialogue.subscribe(server, uri) {
            let message = format!("a connection may follow {MAX_SUBSCRIPTIONS} resources of a server; give one up");
            return Err(Failure::usage(Check::Input, message));
        }
        let renewed = self.followed.renew((&self.client, self.instance.peer()), call, newest).await;
        if !matches!(renewed, Ok(None)) {
            dialogue.unsubscribe(server, uri);
        }
        renewed
    }
}

fn settings(kind: &Kind) -> &deployment::Server {
    let Kind::Server(server) = kind else { unreachable!("only a server's pool holds servers") };
    server
}

/// A server that cannot start has usually said why.
fn with_log(failure: Failure, client: &Client, scrubber: &Scrubber) -> Failure {
    let log = scrubber.scrub_text(&String::from_utf8_lossy(&client.connection.state().take_log()));
    let last = log[log.ceil_char_boundary(log.len().saturating_sub(QUOTED_LOG_BYTES))..].trim();
    let said =
        if last.is_empty() || failure.check == Check::Listing { String::new() } else { format!("; it wrote:\n{last}") };
    Failure { message: format!("{}{said}", scrubber.scrub_text(&failure.message)), ..failure }
}
